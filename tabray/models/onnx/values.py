"""Finds each row's value of some keys, and looks up what was computed for every value."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tabray.features.id_stats import Totals, value_hashes
from tabray.features.keys import Key
from tabray.models.onnx.graph import Value, traced, where
from tabray.models.onnx.keys import KeyHashes
from tabray.models.onnx.search import Found, HashSearch, offsets

Lookup = tuple[Key, int]  # what a row is looked up by, and the position of the totals to look in
Part = tuple[Value, Sequence[int] | np.ndarray]  # float32 [n, d], and where each input belongs


def value_search(
    lookups: Sequence[Lookup], totals: Sequence[Totals], hashes: KeyHashes
) -> HashSearch:
    wanted = traced(value_hashes, hashes.of([key for key, _ in lookups]))
    return HashSearch([totals[at].hashes for _, at in lookups], wanted)


class Values:
    """What `value_search` found."""

    def __init__(self, lookups: Sequence[Lookup], totals: Sequence[Totals], found: Found) -> None:
        self._columns = {lookup: column for column, lookup in enumerate(lookups)}
        unknown = np.array([len(totals[at].hashes) for _, at in lookups], np.int32)
        self._is_known, self._values = found.is_known, where(found.is_known, found.indices, unknown)

    def is_known(self, lookups: Sequence[Lookup]) -> Value:
        return self._is_known[:, [self._columns[lookup] for lookup in lookups]]

    def take(self, lookups: Sequence[Lookup], tables: Sequence[np.ndarray]) -> Value:
        """[n, k, ...] from a table [n_values + 1, ...] for each, whose last row is for unknowns."""
        values = self._values[:, [self._columns[lookup] for lookup in lookups]]
        return (values + offsets(tables)).rows_of(np.concatenate(tables))

    def inputs(self, tables: Mapping[Lookup, np.ndarray], spans: Mapping[int, range]) -> list[Part]:
        """The dense inputs that those tables hold. Tables of one width are fused."""
        by_width = defaultdict(list)
        for lookup, table in tables.items():
            by_width[table.shape[1]].append(lookup)
        return [
            (
                self.take(lookups, [tables[lookup] for lookup in lookups]).flatten(),
                [position for _, at in lookups for position in spans[at]],
            )
            for lookups in by_width.values()
        ]
