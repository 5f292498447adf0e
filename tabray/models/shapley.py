"""Shapley values of a table's columns, estimated from a fixed sample of their orders.

A path starts at a background row, and takes the explained row's columns one at a time, in some
order. Each column is credited with the change in the score at its step. The changes along a path
add up to the difference of the two rows' scores, so their means over the paths do too.
"""

from collections.abc import Callable

import numpy as np

from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.table.hashing import draw

Score = Callable[[Block], np.ndarray]  # gives [n, n_outputs]
FEATURE_ARRAYS = ("numbers", "hashes", "bags", "vectors")
_CELLS_AT_ONCE = 1 << 19  # of the rows that are scored together, and of their scores


class ColumnMixer:
    """Makes rows out of two others. All the fields of a column come from the same one."""

    def __init__(self, fields: Fields) -> None:
        position = {column.name: at for at, column in enumerate(fields.columns)}
        self.n_columns = len(position)
        self._owners: dict[str, list[int]] = {name: [] for name in FEATURE_ARRAYS}  # of each cell
        for field in fields.all:
            array, span = fields.spans[field.name]
            self._owners[array] += [position[field.column.name]] * (span.stop - span.start)

    def mixed(self, rows: Block, others: Block, is_taken: np.ndarray) -> Block:
        """`others`, with the columns of `rows` where `is_taken` [n, n_columns]."""
        arrays = {
            name: np.where(is_taken[:, owners], getattr(rows, name), getattr(others, name))
            for name, owners in self._owners.items()
        }
        return Block.of(**arrays)

    def differences(self, rows: Block, other: Block) -> np.ndarray:
        """[n, n_columns]: where each of `rows` differs from the one row `other`."""
        differs = np.zeros((len(rows), self.n_columns), bool)
        for name, owners in self._owners.items():
            ours, theirs = getattr(rows, name), getattr(other, name)
            are_missing = np.isnan(ours) & np.isnan(theirs)
            at, cells = np.nonzero((ours != theirs) & ~are_missing)
            differs[at, np.take(owners, cells).astype(int)] = True
        return differs


class Shapley:
    """The values of one score against one background, with a path from each of its rows."""

    def __init__(self, fields: Fields, score: Score, background: Block) -> None:
        self._mixer, self._score, self._background = ColumnMixer(fields), score, background
        self._orders = _orders(len(background), self._mixer.n_columns)
        self._steps = self._orders.argsort(axis=1)  # at which each path takes each column
        self._first_scores = score(background)
        self.base = self._first_scores.mean(axis=0)  # [n_outputs]
        width = sum(getattr(background, name).shape[1] for name in FEATURE_ARRAYS)
        self._rows_at_once = max(1, _CELLS_AT_ONCE // (width + len(self.base)))

    def values(self, block: Block) -> np.ndarray:
        """[n, n_columns, n_outputs], which with `base` add up to each row's score."""
        values = np.zeros((len(block), self._mixer.n_columns, len(self.base)))
        # A step that changes no cell changes no score, so it is left out.
        changes = [
            self._mixer.differences(block, self._background[path : path + 1])[:, order]
            for path, order in enumerate(self._orders)
        ]
        paths, rows, steps = np.nonzero(changes)
        is_first = np.diff(paths * len(block) + rows, prepend=-1) != 0
        is_last = np.roll(is_first, -1)
        scores = self._score(block)[rows]  # where every path ends
        on_the_way = np.flatnonzero(~is_last)
        for start in range(0, len(on_the_way), self._rows_at_once):
            at = on_the_way[start : start + self._rows_at_once]
            is_taken = self._steps[paths[at]] <= steps[at, None]
            mixed = self._mixer.mixed(block[rows[at]], self._background[paths[at]], is_taken)
            scores[at] = self._score(mixed)
        before = np.where(is_first[:, None], self._first_scores[paths], np.roll(scores, 1, axis=0))
        np.add.at(values, (rows, self._orders[paths, steps]), scores - before)
        return values / len(self._orders)


def _orders(n_paths: int, n_columns: int) -> np.ndarray:
    """[n_paths, n_columns]: random orders, each followed by its reverse.

    So of any two columns, each comes first on half of the paths.
    """
    numbers = np.arange((n_paths + 1) // 2 * n_columns).reshape(-1, n_columns)
    forwards = draw(numbers, 0, "orders").argsort(axis=1)
    return np.stack([forwards, forwards[:, ::-1]], axis=1).reshape(-1, n_columns)[:n_paths]
