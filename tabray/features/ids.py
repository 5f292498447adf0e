"""Encoders of ids: which embedding rows an id looks up, or which indicator it sets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from torch import Tensor

from tabray.errors import require_range
from tabray.features.aggregates.spec import NONE
from tabray.features.id_stats import UNSEEN_ROW, Totals
from tabray.features.profile import KeyProfile
from tabray.features.statistics import StatisticSettings
from tabray.features.vectors import N_CODES, N_LEVELS
from tabray.formats.records import stored_as
from tabray.table.hashing import mix

IdEncoding = Literal["embedding", "hash", "qr", "onehot", "semantic", "none"]
MAX_RULE_DIM = 128
_SIZE_RULES: dict[str, Callable[[int], int]] = {
    "log2": lambda n_values: math.ceil(math.log2(n_values)),
    "fourth_root": lambda n_values: round(6 * n_values**0.25),
    "half": lambda n_values: min(50, max(2, n_values // 2)),
}


@stored_as("IdSettings")
@dataclass(frozen=True)
class IdSettings(StatisticSettings):
    encoder: IdEncoding = "embedding"
    dim: int | Literal["log2", "fourth_root", "half", "learned"] = 16
    # Rows for hashed ids: all under `hash`, else those beyond the cap. By default, as many as
    # the vocabulary has values. Under `qr`, the divisor.
    buckets: int | None = None
    dropout: float = 0.1  # the share of training rows whose id is replaced with "unseen"
    content: str | None = None  # for `semantic`: a column with vectors, if there are several
    # Aggregates. Each is `none`, `auto`, or the name of the other column that it is made with.
    shares: str = NONE
    timeline: str = NONE
    means: str = NONE
    cooccurrence: str = NONE
    distinct: str = NONE

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, dim=(1, 1024), buckets=(1, 2**40), dropout=(0, 0.99))

    def width(self, n_values: int) -> int:
        """The embedding's size, or 0 if there is none. `learned` must have become a number."""
        if self.encoder in ("onehot", "none"):
            return 0
        if isinstance(self.dim, int):
            return self.dim
        return min(MAX_RULE_DIM, max(1, _SIZE_RULES[self.dim](n_values)))

    def table_sizes(self, profile: KeyProfile) -> tuple[int, ...]:
        """The number of rows in each table that the column looks up."""
        n_hashed = self.buckets or profile.n_values
        match self.encoder:
            case "embedding" | "semantic":
                levels = range(N_LEVELS if self.encoder == "semantic" else 0)
                prefixes = (1 + N_CODES ** (level + 1) for level in levels)
                return (profile.n_rows + (n_hashed if profile.capped else 0), *prefixes)
            case "hash":
                return (1 + n_hashed,)
            case "qr":
                divisor = self.buckets or math.isqrt(profile.n_rows - 1) + 1
                return max(divisor, -(-profile.n_rows // divisor)), divisor
        return ()

    def frozen(self, profile: KeyProfile) -> "IdSettings":
        """These settings with their sizes spelled out, so that the vocabulary can grow."""
        default = self.table_sizes(profile)[1] if self.encoder == "qr" else profile.n_values
        dim = self.width(profile.n_values) or self.dim
        return replace(self, dim=dim, buckets=self.buckets or default)


@dataclass(frozen=True)
class IdEncoder:
    profile: KeyProfile
    settings: IdSettings
    totals: Totals

    @property
    def width(self) -> int:
        return self.settings.width(self.profile.n_values)

    @property
    def uses_hashes(self) -> bool:
        """Whether some ids' rows follow from their hashes, and not from their values."""
        return self.settings.encoder == "hash" or self.profile.capped

    @property
    def n_hashed_rows(self) -> int:
        """How many rows of its first table are picked by hash. They are the last."""
        if self.settings.encoder in ("qr", "onehot", "none"):
            return 0
        n_own = 1 if self.settings.encoder == "hash" else self.profile.n_rows
        return self.settings.table_sizes(self.profile)[0] - n_own

    def rows(self, hashes: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        """A row [n] in each table that the id decides. `values` index the totals; -1 is unknown."""
        sizes = self.settings.table_sizes(self.profile)
        if self.settings.encoder == "hash":
            return [1 + hashed_rows(hashes, self.n_hashed_rows)]
        rows = self.totals.rows.take(values).astype(np.int64)
        if self.settings.encoder == "qr":
            return list(np.divmod(rows, sizes[1]))
        if self.profile.capped:
            overflow = self.profile.n_rows + hashed_rows(hashes, self.n_hashed_rows)
            rows = np.where(values < 0, overflow, rows)
        return [rows]

    def is_kept(self, draws: Tensor) -> Tensor:
        """Which rows escape dropout, given a random int64 for each that all columns share."""
        own = mix(np.array([self.profile.key[0].position])).view(np.int64).item() | 1
        return draws * own >= int(self.settings.dropout * 2**64) - 2**63

    def indicators(self, values: np.ndarray) -> np.ndarray:
        """One-hot [n, d] over the most frequent values, with one column for all others."""
        columns = self.indicator_columns
        return columns[values][:, None] == np.arange(columns.max() + 1)

    @cached_property
    def indicator_columns(self) -> np.ndarray:
        """The one that each value sets, and last an unknown one."""
        columns = np.full(len(self.totals.rows), UNSEEN_ROW)
        columns[self.totals.common] = 1 + np.arange(len(self.totals.common))
        return columns


def hashed_rows(hashes: np.ndarray, n_rows: int) -> np.ndarray:
    return (hashes % np.uint64(n_rows)).astype(np.int64)
