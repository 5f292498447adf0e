"""Which rows train, validate and test, and which subfold each training row falls in."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tabray.table.hashing import draw, uniform
from tabray.table.ids import NULL_HASH

N_SUBFOLDS = 32
VALID_SHARE, TEST_SHARE = 0.1, 0.2
# More held-out rows than this barely narrow the interval, and are better spent on training.
MAX_VALID_ROWS, MAX_TEST_ROWS = 500_000, 1_000_000


class Part(IntEnum):
    TRAIN = 0
    VALID = 1
    TEST = 2

    @property
    def noun(self) -> str:
        return ("training", "validation", "test")[self]


_HELD_OUT = ((Part.TEST, TEST_SHARE, MAX_TEST_ROWS), (Part.VALID, VALID_SHARE, MAX_VALID_ROWS))
_MOST_BACKTESTED = 0.5  # of the rows, so that the first fold too has most to train on
UNUSED = -1  # the part of a row that is in none


@dataclass(frozen=True)
class Fold:
    """One of the splits of --cv, no two of which test the same row."""

    index: int
    count: int

    @property
    def is_last(self) -> bool:
        return self.index == self.count - 1

    def borders(
        self, positions: np.ndarray, n_rows: int, is_timed: bool, first: float | None
    ) -> tuple[float, float]:
        """Where its test rows start and end, from a sample's sorted positions.

        The folds test all positions from the `first`: by default all rows, or the later times.
        """
        share = min(1.0, MAX_TEST_ROWS / n_rows)
        if is_timed:
            share = min(share, _MOST_BACKTESTED, self.count * TEST_SHARE)
        else:
            positions = np.unique(positions)  # so that no large group leaves a fold empty
        n_untested = (1 - share) * len(positions) if first is None else np.sum(positions < first)
        ranks = np.linspace(n_untested, len(positions), self.count + 1).round().astype(int)
        borders = np.append(positions, np.inf)[ranks]
        if first is not None or share == 1:  # rows outside the sample may come before its first
            borders[0] = first or 0.0
        return float(borders[self.index]), float(borders[self.index + 1])


@dataclass(frozen=True)
class Split:
    """Cuts rows by position: their time in a split by time, else a hashed row number.

    A group's hash stands in for the numbers of its rows, so that they stay together.
    """

    seed: int
    valid_from: float
    test_from: float
    subfold_borders: tuple[float, ...] = ()
    # Where a fold's test rows end. Later times are unused, and other positions count as the first.
    test_until: float = np.inf

    @classmethod
    def from_sample(
        cls,
        row_numbers: np.ndarray,
        times: np.ndarray | None,
        seed: int,
        n_rows: int,
        held_out: Collection[Part],
        given: Mapping[Part, float],
        fold: Fold | None = None,
    ) -> "Split":
        """Set the borders that are not `given` from a uniform sample of a table of `n_rows`."""
        positions = np.sort(_positions(row_numbers, times, seed))
        borders, until = [np.inf], np.inf
        if fold:
            start, until = fold.borders(positions, n_rows, times is not None, given.get(Part.TEST))
            given = {Part.TEST: start}
            positions = np.sort(_wrapped(positions, until)) if times is None else positions
        for part, share, most in _HELD_OUT:
            border = borders[-1]
            if part in given:
                border = given[part]
            elif part in held_out and len(positions):
                n_held = len(row_numbers) * min(share, most / n_rows)
                if Part.VALID in given:  # the two share what comes after it
                    n_later = np.sum(positions >= given[Part.VALID])
                    n_held = n_later * TEST_SHARE / (TEST_SHARE + VALID_SHARE)
                border = positions[max(0, len(positions) - max(1, round(n_held)))]
            positions = positions[positions < border]
            borders.append(float(border))
        if times is None or not len(positions):
            return cls(seed, borders[2], borders[1], (), until)
        starts = positions[np.arange(1, N_SUBFOLDS) * len(positions) // N_SUBFOLDS]
        return cls(seed, borders[2], borders[1], tuple(starts.tolist()), until)

    def parts(self, row_numbers: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        positions = _positions(row_numbers, times, self.seed)
        positions = _wrapped(positions, self.test_until) if times is None else positions
        parts = np.searchsorted([self.valid_from, self.test_from], positions, "right").astype("i1")
        if self.test_until < np.inf:
            parts[positions >= self.test_until] = UNUSED
        return parts

    def subfolds(self, row_numbers: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """Each row's subfold. Target statistics take whole subfolds, so they need no sort."""
        if times is None:
            return (draw(row_numbers, self.seed, "bucket") % np.uint64(N_SUBFOLDS)).astype("u1")
        positions = _positions(row_numbers, times, self.seed)
        return np.searchsorted(self.subfold_borders, positions, "right").astype("u1")


def stratified_parts(
    row_numbers: np.ndarray,
    strata: np.ndarray,
    seed: int,
    n_rows: int,
    held_out: Collection[Part],
    fold: Fold | None = None,
) -> np.ndarray:
    """Each row's part. A stratum is cut like the table, but leaves no part empty if it can."""
    order = np.lexsort((_positions(row_numbers, None, seed), strata))
    parts = np.full(len(row_numbers), Part.TRAIN, np.int8)
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        if fold:
            parts[rows[fold.index :: fold.count]] = Part.TEST
            rows, held_out = rows[parts[rows] == Part.TRAIN], [Part.VALID]
        n_left = len(rows)
        for part, share, most in _HELD_OUT:
            if part in held_out and len(rows) > len(held_out):
                n_held = max(1, round(len(rows) * min(share, most / n_rows)))
                parts[rows[n_left - n_held : n_left]] = part
                n_left -= n_held
    return parts


def groups_or_rows(groups: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
    return np.where(groups == NULL_HASH, row_numbers, groups)


def _wrapped(positions: np.ndarray, end: float) -> np.ndarray:
    """Random positions, with those from `end` on moved before all others."""
    return positions - (positions >= end)


def _positions(row_numbers: np.ndarray, times: np.ndarray | None, seed: int) -> np.ndarray:
    if times is None:
        return uniform(row_numbers, seed, "split")
    return np.nan_to_num(times, nan=np.finfo(np.float64).min)  # no time counts as the earliest
