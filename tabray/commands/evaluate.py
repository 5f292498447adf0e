"""`tabray evaluate`: a run's models on labelled rows, scored as its test rows were."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from tabray.cluster.predicting import joins_a_cluster, predicting_engine
from tabray.cluster.session import refuse_if_temporary
from tabray.config.job import Job, Paths
from tabray.config.prediction import EngineChoice, Prediction
from tabray.engine.pieces import cut_large_files
from tabray.engine.protocol import Engine, run_one
from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.pretrained import encode_columns
from tabray.features.rows import Handle
from tabray.formats.records import as_stored
from tabray.logs import logger
from tabray.machine.hardware import Hardware, using
from tabray.models.saved import SavedModel
from tabray.models.unseen import UnseenValues
from tabray.pipeline.log.evaluate import open_new_events, score_saved_run
from tabray.pipeline.log.score import list_result
from tabray.pipeline.score import TargetScores, score_block
from tabray.pipeline.verdict import target_result
from tabray.preprocess.classes import count_labels, label_warnings, require_known_labels
from tabray.preprocess.log_columns import read_log_again
from tabray.preprocess.sources import TableContext
from tabray.report.result import FORMAT, TargetResult
from tabray.retrieval.data import user_and_item
from tabray.storage import locate, reaching
from tabray.table.csv import CsvOptions
from tabray.table.options import TableOptions
from tabray.table.output import ADVICE, check_new, written_whole
from tabray.table.schema import Target
from tabray.table.source import Data, Piece, Table, open_table


@dataclass(frozen=True)
class _ScoredBatch:
    block: Block  # as `score_block` makes it
    labels: dict[str, Counter[str]]  # of each target with classes
    doubts: list[str]
    unseen: UnseenValues


def evaluate(
    run: str,
    data: Data,
    csv: CsvOptions,
    engine_choice: EngineChoice = "auto",
    hardware: Hardware = Hardware(),  # noqa: B008 (it is frozen)
) -> dict[str, TargetResult]:
    """Actors score the pieces, and one task sums their scores up."""
    with using(hardware, joins_a_cluster(engine_choice)):
        saved, name = SavedModel(run), data if isinstance(data, str) else "the table"
        if saved.manifest.lists:
            with predicting_engine(engine_choice, "Scoring") as engine:
                return _evaluate_log(saved, data, name, csv, engine)
        table, fields = _open(saved, data, name, csv)
        if not table.pieces:
            raise InputError(f"{table.name} has no rows. Check the path.")
        with predicting_engine(engine_choice, "Scoring") as engine:
            pieces, targets = cut_large_files(table, engine).pieces, saved.targets(csv)
            tasks = [partial(_score, piece, fields, targets) for piece in pieces]
            scored = list(engine.stream_on_actors(partial(SavedModel, saved.folder), tasks))
            return run_one(engine, partial(_results, saved, targets, scored, name))


def report_scores(wanted: Prediction, data: Data) -> dict[str, Any]:
    """The scores under the keys of `result.json`. They go to `--out` too, if it is given."""
    if wanted.out:
        refuse_if_temporary(path := locate(wanted.out))
        if not path.name.lower().endswith(".json"):
            raise InputError(f"--out {path} must end in .json.")
        check_new(path, wanted.overwrite)
    hardware = wanted.hardware
    results = as_stored(evaluate(wanted.run, data, wanted.csv, wanted.engine, hardware))
    document = {"format": FORMAT, "targets": results, "version": version("tabray")}
    text = json.dumps(document, indent=2, allow_nan=False) + "\n"
    if wanted.out:
        with written_whole(path, wanted.overwrite) as file, reaching(path, ADVICE, "write"):
            file.write_bytes(text.encode())
        logger.info(f"Wrote {path}")
    return json.loads(text)


def _evaluate_log(
    saved: SavedModel, data: Data, name: str, csv: CsvOptions, engine: Engine
) -> dict[str, TargetResult]:
    """Scores every row of `data` as a test row."""
    user, item = user_and_item(saved.profile)
    job = Job(Paths(), TableOptions(user=user, item=item), csv, in_memory={"data": data})
    run = TableContext(job, open_new_events(job, saved), engine)
    parsed = read_log_again(run, saved.profile, splits=False)
    with naming(name):
        return {item: list_result(score_saved_run(run, parsed, saved), saved.lists)}


def _open(saved: SavedModel, data: Data, name: str, csv: CsvOptions) -> tuple[Table, Fields]:
    """Opens DATA, with the run's weight, exposure and group columns if it has them."""
    fields = saved.profile.fields.spelled(csv)
    names = [column.name for column in fields.columns] + [s.target.name for s in saved.target_specs]
    names += [fields.query.name] if fields.query else []
    table = open_table(data, names, only_required=True, csv=csv)
    optional = {"group": fields.group, "weight": fields.weight and fields.weight.column}
    optional["exposure"] = fields.exposure and fields.exposure.column
    for role, column in optional.items():
        if column:
            try:
                names = [*table.schema.names, column.name]
                table = open_table(data, names, only_required=True, csv=csv)
            except InputError:
                effect = "have an exposure of 1" if role == "exposure" else "count one each"
                logger.warning(
                    f'{name} lacks the --{role} column "{column.name}", so rows {effect}.'
                )
                fields = replace(fields, **{role: None})  # type: ignore[arg-type]
    return table, fields


def _score(
    piece: Piece, fields: Fields, targets: Sequence[Target], saved: SavedModel
) -> Iterator[_ScoredBatch]:
    for batch in piece.read():
        doubts: list[str] = []
        with naming(piece.name):
            vectors = encode_columns(fields.columns, batch, piece.folders, doubts.append)
            block = fields.parse(batch, targets, vectors, doubts.append)
        labels = {t.name: count_labels(t, batch[t.name]) for t in targets if t.classes}
        (unseen := UnseenValues()).count(block, saved.files)
        yield _ScoredBatch(score_block(saved.files, saved.models, block), labels, doubts, unseen)


def _results(
    saved: SavedModel,
    targets: Sequence[Target],
    handles: Sequence[Handle[list[_ScoredBatch]]],
    data: str,
) -> dict[str, TargetResult]:
    if not (batches := [batch for handle in handles for batch in handle.get()]):
        raise InputError(f"{data} has no rows. Check the path.")
    _check_rows(batches, targets, data)
    block, results = Block.concatenate([batch.block for batch in batches]), {}
    block = replace(block, row_number=np.arange(len(block), dtype=np.uint64))
    for index, spec in enumerate(saved.target_specs):
        name = spec.target.name
        scored = TargetScores.of(block, index, saved.profile, saved.models)
        if not (n_rows := len(scored.targets)):
            raise InputError(f'{data} has no row with a "{name}" that the run knows.')
        note = f"Scored on {n_rows:,} rows"
        if n_rows < len(block):
            note += f"; {len(block) - n_rows:,} without a usable label are left out"
        if saved.is_refitted:
            note += ". The run was refitted, so even its test rows would flatter it"
        results[name] = replace(target_result(scored, spec), notes=(f"{note}.",))
    return results


def _check_rows(batches: Sequence[_ScoredBatch], targets: Sequence[Target], data: str) -> None:
    """Refuses labels that are mostly unknown, and warns of what holds for the table as a whole."""
    doubts, unseen = [doubt for batch in batches for doubt in batch.doubts], UnseenValues()
    for target in targets:
        if target.classes:
            counts = sum((batch.labels[target.name] for batch in batches), Counter[str]())
            require_known_labels(target, counts, data)
            doubts += label_warnings(target, counts)
    for batch in batches:
        unseen.add(batch.unseen)
    for message in (*dict.fromkeys(doubts), *unseen.warnings()):
        logger.warning(message)
