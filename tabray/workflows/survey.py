"""Learns what both models need to know of a table, and drops the columns that cannot help."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.census import Census
from tabray.features.fields import Fields
from tabray.features.keys import Factor
from tabray.features.labels import label_from_counts
from tabray.features.numbers import Distribution
from tabray.features.profile import KeyProfile, Profile
from tabray.features.rows import Handle, Rows
from tabray.features.tally import Tally
from tabray.report.findings import Findings
from tabray.table.schema import Target
from tabray.table.split import Part
from tabray.workflows.engine import Engine
from tabray.workflows.ingest import ingest
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources
from tabray.workflows.tallies import gather_tallies


@dataclass(frozen=True)
class Survey:
    findings: Findings
    tallies: tuple[Handle[Tally], ...]  # of the ids
    rows: Rows
    sample: Block
    checksum: int


def survey(job: Job, sources: Sources, engine: Engine) -> Survey:
    engine.say(f"Reading {sources.data.name}")
    table = ingest(job, sources, engine)
    targets, fields = table.schema.targets, table.fields
    origins = [_typical(values) for values in table.sample.targets.T]
    (counted,) = engine.gather(table.rows, lambda b: [Census.of(b, targets, origins)], Census.merge)
    census = counted.get()
    _check_parts(census, targets, sources)
    labels = tuple(map(label_from_counts, targets, census.labels, origins))

    engine.say(f"Counting ids in {census.rows[Part.TRAIN]:,} training rows")
    keys = [(Factor(field.name, "id", position),) for position, field in enumerate(fields.ids)]
    gathered = gather_tallies(table.rows, keys, labels, job.run.max_ids, engine)
    flaws = {field: _flaw(key) for field, (key, _) in zip(fields.ids, gathered, strict=True)}
    for position, field in enumerate(fields.numbers):
        varies = census.lowest[position] < census.highest[position]
        sometimes_missing = 0 < census.missing[position] < census.rows[Part.TRAIN]
        flaws[field] = None if varies or sometimes_missing else _CONSTANT
    ids = [position for position, field in enumerate(fields.ids) if not flaws[field]]
    numbers = [position for position, field in enumerate(fields.numbers) if not flaws[field]]
    kept = Fields(tuple(fields.ids[i] for i in ids), tuple(fields.numbers[i] for i in numbers))
    used = {column.name for column in kept.columns}
    dropped = table.schema.dropped | {
        field.column.name: flaw
        for field, flaw in flaws.items()
        if flaw and field.column.name not in used
    }
    if not used:
        reasons = "; ".join(f'"{name}": {reason}' for name, reason in list(dropped.items())[:5])
        raise InputError(f"{sources.data.name} has no column to learn from. {reasons}.")

    def narrow(blocks: pa.Table) -> pa.Table:
        block = Block.from_arrow(blocks)
        return replace(
            block, hashes=block.hashes[:, ids], numbers=block.numbers[:, numbers]
        ).to_arrow()

    sample = table.sample
    profile = Profile(
        n_rows=int(census.rows[Part.TRAIN]),
        time=job.table.time,
        fields=kept,
        labels=labels,
        distributions=tuple(
            Distribution.of(sample.numbers[:, i], census.missing[i]) for i in numbers
        ),
        keys=tuple(
            replace(gathered[old][0], key=(replace(keys[old][0], position=new),))
            for new, old in enumerate(ids)
        ),
    )
    findings = Findings(
        profile, targets, tuple(census.rows.tolist()), tuple(census.unlabelled.tolist()), dropped
    )
    rows = table.rows if kept == fields else engine.map(table.rows, narrow)
    sample = replace(sample, hashes=sample.hashes[:, ids], numbers=sample.numbers[:, numbers])
    return Survey(findings, tuple(gathered[i][1] for i in ids), rows, sample, census.checksum)


_CONSTANT = "the same in every training row"


def _flaw(key: KeyProfile) -> str | None:
    if key.n_values == 1 and not key.capped:
        return _CONSTANT
    return "different in every training row" if key.most_frequent == 1 else None


def _typical(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else 0.0


def _check_parts(census: Census, targets: tuple[Target, ...], sources: Sources) -> None:
    for part, index in np.argwhere(census.labelled == 0):
        table = sources.held_out.get(Part(part), sources.data)
        which = ("training", "validation", "test")[part]
        raise InputError(
            f'{table.name} leaves no {which} row with a usable "{targets[index].name}". '
            "Add labelled rows, with classes that the training rows have."
        )
    for target, counts in zip(targets, census.labels, strict=True):
        if target.task == "regression" and counts[2] == 0:
            raise InputError(
                f'{sources.data.name}: Target "{target.name}" has one value in all training rows, '
                "so there is nothing to learn. Check --target."
            )
