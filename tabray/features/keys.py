"""What a target statistic is grouped by: one id, or a combination of ids and numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabray.features.block import Block
from tabray.features.fields import hash_numbers
from tabray.table.hashing import combine


@dataclass(frozen=True)
class Factor:
    """An id, a number's exact value, or the bin between `borders` that a number falls in."""

    name: str
    source: Literal["id", "value", "bin"]
    position: int  # among the block's hashes for an id, else among its numbers
    borders: tuple[float, ...] = ()

    def hashes(self, block: Block) -> np.ndarray:
        if self.source == "id":
            return block.hashes[:, self.position]
        values = block.numbers[:, self.position]
        if self.source == "bin":
            values = np.where(np.isnan(values), np.nan, np.searchsorted(self.borders, values))
        return hash_numbers(values)


Key = tuple[Factor, ...]


def key_hashes(key: Key, block: Block) -> np.ndarray:
    return combine(np.array([factor.hashes(block) for factor in key]).T)


def key_name(key: Key) -> str:
    return " x ".join(f"bin({f.name})" if f.source == "bin" else f.name for f in key)
