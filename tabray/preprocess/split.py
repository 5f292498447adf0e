"""Applies the job's split to the user's cells, and gives each part its share of a rare class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabray.config.job import Job
from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.preprocess.sources import TableContext
from tabray.table.schema import Column, Target
from tabray.table.split import (
    MAX_VALID_ROWS,
    VALID_SHARE,
    Part,
    Split,
    groups_or_rows,
    stratified_parts,
)
from tabray.table.zones import LOCAL, OFFSETS, on_clock

_FLAGS = {Part.VALID: "--valid-from", Part.TEST: "--test-from"}
_RARE_ROWS = 100  # with more, chance gives each part enough, until the parts are capped


@dataclass(frozen=True)
class Splitter:
    """Assigns rows to parts and subfolds, by their number, group or time."""

    time: Column | None
    group: Column | None
    split: Split = Split(0, np.inf, np.inf)  # noqa: RUF009 (it is frozen)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in (self.time, self.group) if column]

    def fitted(
        self, job: Job, sample: pa.Table, row_numbers: np.ndarray, n_rows: int, held_out: set[Part]
    ) -> "Splitter":
        """Sets the borders of the `held_out` parts from a uniform sample of the `n_rows`."""
        written = {Part.VALID: job.table.valid_from, Part.TEST: job.table.test_from}
        given = {part: self._instant(part, text, sample) for part, text in written.items() if text}
        if given.get(Part.VALID, -np.inf) >= given.get(Part.TEST, np.inf):
            raise InputError("--valid-from must come before --test-from.")
        units, times = self._units(sample, row_numbers)
        split = Split.from_sample(units, times, job.options.seed, n_rows, held_out, given, job.fold)
        for part in {Part.TRAIN, *held_out} - set(np.unique(split.parts(units, times))):
            if given:
                flags = " and ".join(f"{_FLAGS[named]} {written[named]}" for named in given)
                raise InputError(f"With {flags}, no {part.noun} rows are left. Check the times.")
            if part == Part.TRAIN or self.group or job.fold:
                names = self.column_names
                lacking = f'distinct values in "{names[0]}"' if names else "rows"
                folds = f" in {job.fold.count} folds" if job.fold else ""
                raise InputError(
                    f"There are too few {lacking} to train, validate and test on{folds}."
                )
        return replace(self, split=split)

    def parts(self, batch: pa.Table, row_numbers: np.ndarray) -> np.ndarray:
        return self.split.parts(*self._units(batch, row_numbers))

    def parts_and_subfolds(
        self, batch: pa.Table, row_numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        units = self._units(batch, row_numbers)
        return self.split.parts(*units), self.split.subfolds(*units)

    def _units(
        self, batch: pa.Table, row_numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self.group:
            row_numbers = groups_or_rows(self.group.read(batch[self.group.name]), row_numbers)
        return row_numbers, self.time.read(batch[self.time.name]) if self.time else None

    def _instant(self, part: Part, text: str, sample: pa.Table) -> float:
        assert self.time is not None
        with naming(_FLAGS[part]):
            try:
                instant = float(replace(self.time, clock=None).read(pa.array([text]))[0])
            except InputError:
                instant = np.nan
            if np.isnan(instant):
                like = "a date, such as 2024-06-30" if self.time.kind == "time" else "a number"
                raise InputError(f'"{text}" is no value for "{self.time.name}". Give {like}.')
        clock, zone = self.time.clock, getattr(sample[self.time.name].type, "tz", None)
        if clock == LOCAL:
            return instant
        # An offset that is only written in the cells is no zone of the column's.
        is_named = clock and clock != OFFSETS and clock[0] not in "+-"
        zone = zone or (clock if is_named else None)
        return float(on_clock(np.array([instant]), pa.array([text]), zone, self.time.name)[0])


def stratify(
    run: TableContext, rows: Rows, sample: Block, targets: Sequence[Target]
) -> tuple[Rows, Block]:
    """Returns the rows and their training sample anew. A split by time or group is left alone."""
    job, sources = run.job, run.sources
    held_out = [part for part in (Part.VALID, Part.TEST) if part not in sources.held_out]
    n_classes = [len(target.classes) for target in targets]
    is_random = not job.table.time and not job.table.group
    if job.resumes_format_1 or not (is_random and held_out and any(n_classes)):
        return rows, sample
    firsts = np.cumsum([0, *n_classes])

    def classes(block: Block) -> tuple[Block, np.ndarray]:
        """The rows that were split, and their classes numbered over all targets; -1 for none."""
        block = block[np.isin(block.part, [Part.TRAIN, *held_out])]
        is_class = ~np.isnan(block.targets) & (np.array(n_classes) > 0)
        return block, np.where(is_class, block.targets + firsts[:-1], -1).astype(np.int64)

    def count(block: Block) -> np.ndarray:
        return np.bincount(classes(block)[1].ravel() + 1, minlength=firsts[-1] + 1)[1:]

    counts = run.reduce(rows, count, lambda parts: np.sum(parts, axis=0))
    enough = _RARE_ROWS * max(1, len(rows) * VALID_SHARE / MAX_VALID_ROWS)
    # A class of one or two rows cannot be in every part, and stays where it fell.
    is_rare = (len(held_out) < counts) & (counts < enough)
    sizes = np.append(np.where(is_rare, counts, np.inf), np.inf)
    if not is_rare.any():
        return rows, sample

    def rare_rows(block: Block) -> np.ndarray:
        """[n, 2]: the row's number, and the row's rarest class."""
        block, by_target = classes(block)
        rarest = by_target[np.arange(len(block)), sizes[by_target].argmin(axis=1)]
        pairs = np.column_stack([block.row_number.astype(np.int64), rarest])
        return pairs[np.isfinite(sizes[rarest])]

    row_numbers, strata = run.reduce(rows, rare_rows, np.concatenate).T
    row_numbers, n_rows = row_numbers.astype(np.uint64), len(rows)
    parts = stratified_parts(row_numbers, strata, job.options.seed, n_rows, held_out, job.fold)

    def moved(block: Block) -> Block:
        indices = row_numbers.searchsorted(block.row_number).clip(max=len(row_numbers) - 1)
        is_moved = row_numbers[indices] == block.row_number
        return replace(block, part=np.where(is_moved, parts[indices], block.part))

    stratified = run.map(rows, moved)
    sampled = sample.row_number
    if len(sample) / n_rows > 0.5:  # it held all training rows, and so gets the moved ones too
        sampled = np.concatenate([sampled, row_numbers])

    def resample(block: Block) -> Block:
        return block[np.isin(block.row_number, sampled)].labelled(Part.TRAIN)

    return stratified, run.reduce(stratified, resample, Block.concatenate)
