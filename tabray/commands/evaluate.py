"""`tabray evaluate`: a run's models on labelled rows, scored as its test rows were."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.pretrained import encode_columns
from tabray.logs import logger
from tabray.models.saved import SavedModel
from tabray.models.unseen import UnseenValues
from tabray.pipeline.score import TargetScores, score_block
from tabray.pipeline.verdict import target_result
from tabray.preprocess.classes import count_labels, label_warnings, require_known_labels
from tabray.report.result import TargetResult
from tabray.table.csv import CsvOptions
from tabray.table.schema import Target
from tabray.table.source import Table, open_table


def evaluate(run: str, data: str, csv: CsvOptions) -> dict[str, TargetResult]:
    saved, results = SavedModel(run), {}
    block = _score(saved, *_open(saved, data, csv), csv)
    for index, spec in enumerate(saved.target_specs):
        name = spec.target.name
        scored = TargetScores.of(block, index, saved.profile, saved.families)
        if not (n_rows := len(scored.targets)):
            raise InputError(f'{data} has no row with a "{name}" that the run knows.')
        note = f"Scored on {n_rows:,} rows"
        if n_rows < len(block):
            note += f"; {len(block) - n_rows:,} without a usable label are left out"
        if saved.is_refitted:
            note += ". The run was refitted, so even its test rows would flatter it"
        results[name] = replace(target_result(scored, spec), notes=(f"{note}.",))
    return results


def _open(saved: SavedModel, data: str, csv: CsvOptions) -> tuple[Table, Fields]:
    """Opens DATA, with the run's weight and group columns if it has them."""
    fields = saved.profile.fields.spelled(csv)
    names = [column.name for column in fields.columns] + [s.target.name for s in saved.target_specs]
    table = open_table(data, names, only_required=True, csv=csv)
    optional = {"group": fields.group, "weight": fields.weight and fields.weight.column}
    for role, column in optional.items():
        if column:
            try:
                names = [*table.schema.names, column.name]
                table = open_table(data, names, only_required=True, csv=csv)
            except InputError:
                lacking = f'the --{role} column "{column.name}"'
                logger.warning(f"{data} lacks {lacking}, so rows count one each.")
                fields = replace(fields, **{role: None})  # type: ignore[arg-type]
    return table, fields


def _score(saved: SavedModel, table: Table, fields: Fields, csv: CsvOptions) -> Block:
    targets, unseen, blocks = saved.targets(csv), UnseenValues(saved.files), []
    labels: dict[Target, Counter[str]] = {t: Counter() for t in targets if t.classes}
    doubts: list[str] = []
    for piece in table.pieces:
        for batch in piece.read():
            with naming(piece.name):
                vectors = encode_columns(fields.columns, batch, piece.folders, logger.warning)
                block = fields.parse(batch, targets, vectors, doubts.append)
            for target, counts in labels.items():
                counts.update(count_labels(target, batch[target.name]))
            unseen.count(block)
            blocks.append(score_block(saved.files, saved.families, block))
    for target, counts in labels.items():
        require_known_labels(target, counts, table.name)
        doubts += label_warnings(target, counts)
    for message in (*dict.fromkeys(doubts), *unseen.warnings()):
        logger.warning(message)
    if not blocks:
        raise InputError(f"{table.name} has no rows. Check the path.")
    whole = Block.concatenate(blocks)
    return replace(whole, row_number=np.arange(len(whole), dtype=np.uint64))
