"""Applies the job's split to batches of the user's cells."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabray.config.job import Job
from tabray.errors import InputError, naming
from tabray.table.schema import Column
from tabray.table.split import Part, Split, groups_or_rows
from tabray.table.zones import LOCAL, OFFSETS, on_clock

_FLAGS = {Part.VALID: "--valid-from", Part.TEST: "--test-from"}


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
        split = Split.from_sample(units, times, job.run.seed, n_rows, held_out, given)
        for part in {Part.TRAIN, *held_out} - set(np.unique(split.parts(units, times))):
            if given:
                flags = " and ".join(f"{_FLAGS[named]} {written[named]}" for named in given)
                raise InputError(f"With {flags}, no {part.noun} rows are left. Check the times.")
            if part == Part.TRAIN or self.group:
                names = self.column_names
                lacking = f'distinct values in "{names[0]}"' if names else "rows"
                raise InputError(f"There are too few {lacking} to train, validate and test on.")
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
