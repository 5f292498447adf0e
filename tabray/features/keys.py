"""What a target statistic is grouped by: one id, or a combination of ids and numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabray.features.block import Block
from tabray.features.fields import hash_numbers
from tabray.table.hashing import mix


@dataclass(frozen=True)
class Factor:
    """An id, a number's exact value, or the bin between `borders` that a number falls in."""

    name: str
    source: Literal["id", "value", "bin"]
    position: int  # among the block's hashes for an id, else among its numbers
    borders: tuple[float, ...] = ()


Key = tuple[Factor, ...]


class KeyHasher:
    """Hashes many keys in a few array operations."""

    def __init__(self, keys: Sequence[Key]) -> None:
        factors = dict.fromkeys(factor for key in keys for factor in key)
        ids = [factor for factor in factors if factor.source == "id"]
        numbers = [factor for factor in factors if factor.source != "id"]
        self._ids, self._numbers = (np.array([f.position for f in g], int) for g in (ids, numbers))
        self._bins = {i: np.array(f.borders) for i, f in enumerate(numbers) if f.source == "bin"}
        index = {factor: row for row, factor in enumerate(ids + numbers)}
        self._firsts = np.array([index[key[0]] for key in keys], int)
        # For the second factor, then the third: the keys that have one, and which it is.
        self._later = [
            np.array([(row, index[key[n]]) for row, key in enumerate(keys) if len(key) > n]).T
            for n in range(1, max(map(len, keys), default=0))
        ]

    def __call__(self, block: Block) -> np.ndarray:
        """uint64 [n_keys, n]."""
        values = block.numbers.T[self._numbers]
        for row, borders in self._bins.items():
            values[row] = np.where(np.isnan(values[row]), np.nan, borders.searchsorted(values[row]))
        factors = np.concatenate([block.hashes.T[self._ids], hash_numbers(values)])
        hashes = factors[self._firsts]
        for keys, factor in self._later:
            hashes[keys] = mix(hashes[keys]) ^ factors[factor]
        return hashes


def each_key(keys: Sequence[Key], block: Block) -> Iterator[np.ndarray]:
    """One at a time, for a block so large that memory matters more than calls."""
    return (KeyHasher([key])(block)[0] for key in keys)


def key_name(key: Key) -> str:
    return " x ".join(f"bin({f.name})" if f.source == "bin" else f.name for f in key)
