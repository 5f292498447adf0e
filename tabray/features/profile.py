"""What is known of the training rows. Small enough for the driver, and saved with the model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tabray.features.aggregates.spec import Aggregate
from tabray.features.fields import Fields
from tabray.features.id_stats import IdStats, frequencies
from tabray.features.keys import Factor, Key, KeyHasher, has_class
from tabray.features.labels import Label
from tabray.features.numbers import Distribution
from tabray.features.vectors import VectorSpace
from tabray.formats.records import stored_as

_MOST_COMPARED = 16
_FEW_ROWS, _MANY_VALUES = 100_000, 100


@stored_as("KeyProfile")
@dataclass(frozen=True)
class KeyProfile:
    key: Key
    n_values: int
    n_rows: int  # embedding rows, with the one for rare and unseen values
    most_frequent: int  # training rows of the most frequent value
    typical_log_count: float  # the mean over training rows of log(1 + their value's count)
    capped: bool

    @classmethod
    def of(cls, key: Key, parts: Iterable[IdStats], n_targets: int) -> "KeyProfile":
        n_values, last_row, most, logs, n_counted, capped = 0, 0, 0, 0.0, 0.0, False
        for stats in parts:
            counts = frequencies(stats.totals.sums, n_targets).astype(np.float64)
            n_values, capped = n_values + len(stats.totals.hashes), capped or stats.fold_sums.capped
            last_row, most = (
                max(last_row, int(stats.totals.rows.max())),
                max(most, int(counts.max())),
            )
            logs, n_counted = logs + (np.log1p(counts) * counts).sum(), n_counted + counts.sum()
        return cls(key, n_values, last_row + 1, most, float(logs / n_counted), capped)


@stored_as("Profile")
@dataclass(frozen=True)
class Profile:
    """The fields, the targets, and how their values are distributed."""

    n_rows: int
    time: str | None  # the column that the table is split and ordered by
    fields: Fields
    labels: tuple[Label, ...]
    distributions: tuple[Distribution, ...]  # one for each of `fields.numbers`
    # One for each of `fields.ids`, then the combinations, best first, then those of class counts.
    keys: tuple[KeyProfile, ...]
    spaces: dict[str, VectorSpace] = field(default_factory=dict)  # by vector field
    items: dict[str, str] = field(default_factory=dict)  # the id column that a history lists
    n_updates: int = 0  # `n_rows` are those of the latest
    aggregates: tuple[Aggregate, ...] = ()  # whose id statistics follow those of the keys
    catalogue: "Profile | None" = None  # of a log: that of its items, and this is of its users

    @cached_property
    def ids(self) -> dict[str, KeyProfile]:
        return {field.name: key for field, key in zip(self.fields.ids, self.keys, strict=False)}

    @cached_property
    def largest_ids(self) -> list[Factor]:
        """The table's own id columns with most values, in that order."""
        own = [
            key for name, key in self.ids.items() if not self.fields.ids[key.key[0].position].aspect
        ]
        return [key.key[0] for key in sorted(own, key=lambda key: -key.n_values)[:_MOST_COMPARED]]

    @property
    def is_small_table_of_ids(self) -> bool:
        """Whether it has few rows, and at least two large id columns that no others outnumber."""
        n_large = sum(key.n_values >= _MANY_VALUES for key in self.ids.values())
        n_others = len(self.fields.all) - len(self.ids)
        return self.n_rows < _FEW_ROWS and n_large >= max(2, n_others)

    @cached_property
    def key_hashes(self) -> KeyHasher:
        return KeyHasher([key.key for key in self.keys])

    @property
    def time_position(self) -> int | None:
        """The position of the number that orders the rows by `time`."""
        for position, number in enumerate(self.fields.numbers):
            if number.column.name == self.time and number.aspect in ("", "trend"):
                return position
        return None

    @property
    def combinations(self) -> tuple[KeyProfile, ...]:
        return tuple(key for key in self.keys[len(self.fields.ids) :] if not has_class(key.key))
