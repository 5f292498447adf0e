"""Learns what both models need to know of a table, and drops the columns that cannot help."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabray.errors import InputError
from tabray.features.bags import find_items
from tabray.features.block import Block
from tabray.features.census import Census
from tabray.features.keys import Factor
from tabray.features.labels import label_from_counts, made_robust, typical_value
from tabray.features.leaks import find_leaks
from tabray.features.numbers import Distribution
from tabray.features.profile import KeyProfile, Profile
from tabray.features.rows import Handle, Rows
from tabray.features.tally import Tally
from tabray.features.vectors import VectorSpace
from tabray.report.findings import Findings
from tabray.table.ids import NULL_HASH
from tabray.table.schema import Target
from tabray.table.split import Part
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.ingest import Ingested, ingest
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources
from tabray.workflows.stratify import stratify
from tabray.workflows.tallies import gather_tallies


@dataclass(frozen=True)
class Survey:
    findings: Findings
    tallies: tuple[Handle[Tally], ...]  # of the ids
    rows: Rows
    sample: Block
    checksum: int


def survey(job: Job, sources: Sources, engine: Engine) -> Survey:
    table = stratify(ingest(job, sources, engine), job, sources, engine)
    targets, fields = table.layout.targets, table.layout.fields
    census, origins = take_census(table, sources, engine)
    labels = tuple(map(label_from_counts, targets, census.labels, origins))
    if not job.resumes_format_1:
        labels = tuple(map(made_robust, labels, table.sample.targets.T))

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
    spaces = engine.run([partial(VectorSpace.of, own) for own in vectors.values()])
    profile = Profile(
        n_rows=int(census.rows[Part.TRAIN]),
        time=job.table.time,
        fields=kept,
        labels=labels,
        distributions=tuple(map(Distribution.of, sample.numbers.T, census.missing[numbers])),
        keys=tuple(
            replace(gathered[old][0], key=(replace(keys[old][0], position=new),))
            for new, old in enumerate(ids)
        ),
        spaces={name: space.get() for name, space in zip(vectors, spaces, strict=True)},
        items=find_items(kept, sample),
    )
    leaks = run_one(engine, partial(find_leaks, sample, profile))
    if fields.group and sources.held_out and _shares_groups(table, engine):
        leaks[targets[0].name].append(
            f'Some groups of "{fields.group.name}" in --valid or --test are in the training rows '
            "too, so the scores are not those of new groups."
        )
    findings = Findings.of(profile, targets, census, dropped)
    findings = replace(findings, leaks=leaks, warnings=table.layout.warnings)
    rows = table.rows
    if kept != fields:
        rows = engine.map(rows, lambda blocks: narrow(Block.from_arrow(blocks)).to_arrow())
    return Survey(findings, tuple(gathered[i][1] for i in ids), rows, sample, census.checksum)


def take_census(table: Ingested, sources: Sources, engine: Engine) -> tuple[Census, list[float]]:
    """With the value that each target's moments are about. Refuses a part that has no labels."""
    fields, targets = table.layout.fields, table.layout.targets
    origins = [typical_value(values, table.sample.weight) for values in table.sample.targets.T]
    (counted,) = engine.gather(
        table.rows, lambda block: [Census.of(block, fields, targets, origins)], Census.merge
    )
    _check_parts(census := counted.get(), targets, sources)
    return census, origins


def _shares_groups(table: Ingested, engine: Engine) -> bool:
    trained = np.setdiff1d(table.sample.groups, NULL_HASH)

    def look(block: Block) -> list[bool]:
        return [bool(np.isin(block.groups[block.part != Part.TRAIN], trained).any())]

    return engine.gather(table.rows, look, any)[0].get()


_CONSTANT = "the same in every training row"


def _flaw(key: KeyProfile) -> str | None:
    if key.n_values == 1 and not key.capped:
        return _CONSTANT
    return "different in every training row" if key.most_frequent == 1 else None


def _check_parts(census: Census, targets: tuple[Target, ...], sources: Sources) -> None:
    for part, index in np.argwhere(census.labelled == 0):
        table = sources.held_out.get(Part(part), sources.data)
        raise InputError(
            f'{table.name} leaves no {Part(part).noun} row with a usable "{targets[index].name}". '
            "Add labelled rows, with classes that the training rows have."
        )
    for target, counts in zip(targets, census.labels, strict=True):
        if target.task == "regression" and counts[2] == 0:
            raise InputError(
                f'{sources.data.name}: Target "{target.name}" has one value in all training rows, '
                "so there is nothing to learn. Check --target."
            )
