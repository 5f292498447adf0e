"""Learns what all models need to know of a table, and drops the columns that cannot help."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabray.engine.protocol import run_one
from tabray.errors import InputError
from tabray.features.bags import find_items
from tabray.features.block import Block
from tabray.features.counts import TableCounts
from tabray.features.key_stats import KeyStats
from tabray.features.keys import Key, id_keys
from tabray.features.labels import label_from_counts, made_robust, typical_value, with_offsets
from tabray.features.leaks import find_leaks
from tabray.features.numbers import Distribution
from tabray.features.profile import KeyProfile, Profile
from tabray.features.rows import Rows
from tabray.features.vectors import VectorSpace
from tabray.logs import logger
from tabray.preprocess.id_stats import gather_id_stats
from tabray.preprocess.read import ParsedTable
from tabray.preprocess.sources import Sources, TableContext
from tabray.report.table_summary import TableSummary
from tabray.scoring.metrics import with_metric
from tabray.table.ids import NULL_HASH
from tabray.table.schema import Target
from tabray.table.split import Part

_CONSTANT = "the same in every training row"


@dataclass(frozen=True)
class ProfiledTable:
    """A parsed table without its useless columns, and what is known of it."""

    summary: TableSummary
    id_stats: tuple[KeyStats, ...]  # of the id columns
    rows: Rows
    sample: Block
    checksum: int
    combinations: tuple[Key, ...] = ()  # once they are chosen


def profile_table(run: TableContext, table: ParsedTable) -> ProfiledTable:
    """Counts the training rows' ids, labels and missing values, and looks for leaks."""
    job, sources, engine = run.job, run.sources, run.engine
    targets, fields = table.layout.targets, table.layout.fields
    counts, origins = count_rows(run, table)
    labels = tuple(map(label_from_counts, targets, counts.labels, origins))
    if not job.resumes_format_1:
        labels = tuple(map(made_robust, labels, table.sample.targets.T))
    labels = tuple(
        map(partial(with_offsets, weights=table.sample.weight), labels, table.sample.targets.T)
    )
    labels = with_metric(labels, job.options.metric, is_ranked=bool(fields.query))

    logger.info(f"Counting ids in {counts.rows[Part.TRAIN]:,} training rows")
    keys = id_keys(fields)
    key_profiles, id_stats = gather_id_stats(run, table.rows, keys, labels)
    flaws = dict(zip(fields.ids, map(_flaw, key_profiles), strict=True))
    for position, field in enumerate(fields.numbers):
        varies = counts.lowest[position] < counts.highest[position]
        sometimes_missing = 0 < counts.missing[position] < counts.rows[Part.TRAIN]
        flaws[field] = None if varies or sometimes_missing else _CONSTANT
    ids = [position for position, field in enumerate(fields.ids) if not flaws[field]]
    numbers = [position for position, field in enumerate(fields.numbers) if not flaws[field]]
    kept = replace(
        fields,
        ids=tuple(fields.ids[i] for i in ids),
        numbers=tuple(fields.numbers[i] for i in numbers),
    )
    used = {column.name for column in kept.columns}
    dropped = table.layout.dropped | {
        field.column.name: flaw
        for field, flaw in flaws.items()
        if flaw and field.column.name not in used
    }
    if not used:
        reasons = "; ".join(f'"{name}": {reason}' for name, reason in list(dropped.items())[:5])
        raise InputError(f"{sources.data.name} has no column to learn from. {reasons}.")

    def narrow(block: Block) -> Block:
        return replace(block, hashes=block.hashes[:, ids], numbers=block.numbers[:, numbers])

    sample = narrow(table.sample)
    vectors = {name: sample.vectors[:, span] for name, span in kept.vector_spans.items()}
    spaces = engine.run([partial(VectorSpace.of, matrix) for matrix in vectors.values()])
    profile = Profile(
        n_rows=int(counts.rows[Part.TRAIN]),
        time=job.table.time,
        fields=kept,
        labels=labels,
        distributions=tuple(map(Distribution.of, sample.numbers.T, counts.missing[numbers])),
        keys=tuple(
            replace(key_profiles[old], key=(replace(keys[old][0], position=new),))
            for new, old in enumerate(ids)
        ),
        spaces={name: space.get() for name, space in zip(vectors, spaces, strict=True)},
        items=find_items(kept, sample),
    )
    leaks = run_one(engine, partial(find_leaks, sample, profile))
    if fields.group and sources.held_out and _shares_groups(run, table):
        leaks[targets[0].name].append(
            f'Some groups of "{fields.group.name}" in --valid or --test are in the training rows '
            "too, so the scores are not those of new groups."
        )
    summary = TableSummary.of(profile, targets, counts, dropped)
    summary = replace(summary, leaks=leaks, warnings=table.layout.warnings)
    rows = table.rows if kept == fields else run.map(table.rows, narrow)
    return ProfiledTable(summary, tuple(id_stats[i] for i in ids), rows, sample, counts.checksum)


def count_rows(run: TableContext, table: ParsedTable) -> tuple[TableCounts, list[float]]:
    """The counts, and the value that each target's moments are about. Refuses an empty part."""
    fields, targets = table.layout.fields, table.layout.targets
    origins = [typical_value(values, table.sample.weight) for values in table.sample.targets.T]
    counts = run.reduce(
        table.rows, lambda block: TableCounts.of(block, fields, targets, origins), TableCounts.merge
    )
    _check_parts(counts, targets, run.sources)
    return counts, origins


def _shares_groups(run: TableContext, table: ParsedTable) -> bool:
    trained = np.setdiff1d(table.sample.groups, NULL_HASH)

    def look(block: Block) -> bool:
        return bool(np.isin(block.groups[block.part != Part.TRAIN], trained).any())

    return run.reduce(table.rows, look, any)


def _flaw(key: KeyProfile) -> str | None:
    """Why an id column cannot help, if it cannot."""
    if key.n_values == 1 and not key.capped:
        return _CONSTANT
    return "different in every training row" if key.most_frequent == 1 else None


def _check_parts(counts: TableCounts, targets: tuple[Target, ...], sources: Sources) -> None:
    for part, index in np.argwhere(counts.labelled == 0):
        table = sources.held_out.get(Part(part), sources.data)
        raise InputError(
            f'{table.name} leaves no {Part(part).noun} row with a usable "{targets[index].name}". '
            "Add labelled rows, with classes that the training rows have."
        )
    for target, moments in zip(targets, counts.labels, strict=True):
        if target.task == "regression" and moments[2] == 0:
            raise InputError(
                f'{sources.data.name}: Target "{target.name}" has one value in all training rows, '
                "so there is nothing to learn. Check --target."
            )
