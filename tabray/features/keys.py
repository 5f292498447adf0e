"""What a target statistic is grouped by: one id, or a combination of ids and numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Literal

import numpy as np

from tabray.features.block import Block
from tabray.features.fields import Fields, hash_numbers
from tabray.formats.records import stored_as
from tabray.table.hashing import mix
from tabray.table.split import N_SUBFOLDS

# A class takes the ten bits above a code's subfold, so that an id's classes sort together.
_CLASS_UNIT, _CLASS_BITS = np.uint64(N_SUBFOLDS), np.uint64(1024 * N_SUBFOLDS - 1)
_IN_CACHE = 2048  # rows
_REMEMBERED_HASHES = 8_000_000


@stored_as("Factor")
@dataclass(frozen=True)
class Factor:
    """An id, a number's exact value, the bin between `borders` that it falls in, or a class."""

    name: str
    source: Literal["id", "value", "bin", "class"]
    position: int  # among the block's hashes for an id, its targets for a class, else its numbers
    borders: tuple[float, ...] = ()


Key = tuple[Factor, ...]


def id_keys(fields: Fields) -> list[Key]:
    """A key for each field of ids, by itself."""
    return [(Factor(field.name, "id", position),) for position, field in enumerate(fields.ids)]


class KeyHasher:
    """Hashes many keys in a few array operations."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._targets = {row: key[1].position for row, key in enumerate(keys) if has_class(key)}
        keys = [key[:1] if has_class(key) else key for key in keys]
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
        """Each key's hash for each row: uint64 [n_keys, n]."""
        if len(block) > _IN_CACHE and len(self._firsts) > 1:
            runs = (block[first : first + _IN_CACHE] for first in range(0, len(block), _IN_CACHE))
            return np.hstack(list(map(self, runs)))
        values = block.numbers.T[self._numbers]
        for row, borders in self._bins.items():
            values[row] = np.where(np.isnan(values[row]), np.nan, borders.searchsorted(values[row]))
        factors = np.concatenate([block.hashes.T[self._ids], hash_numbers(values)])
        hashes = factors[self._firsts]
        for keys, factor in self._later:
            hashes[keys] = mix(hashes[keys]) ^ factors[factor]
        for row, target in self._targets.items() if block.targets.shape[1] else ():
            classes = np.nan_to_num(block.targets[:, target]).astype(np.uint64)
            hashes[row] = class_range(hashes[row])[0] + classes * _CLASS_UNIT
        return hashes


def has_class(key: Key) -> bool:
    """Whether it is an id and the row's own class: see `class_counts`."""
    return key[-1].source == "class"


def class_range(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest hash that each id has with any class."""
    return ids & ~_CLASS_BITS, ids | _CLASS_BITS


def classes_of(hashes: np.ndarray) -> np.ndarray:
    return (hashes & _CLASS_BITS) // _CLASS_UNIT


def each_key(keys: Iterable[Key], block: Block) -> Iterator[np.ndarray]:
    """Hashes one key at a time, for a block so large that memory matters more than calls."""
    return map(key_hasher(block), keys)


def key_hasher(block: Block) -> Callable[[Key], np.ndarray]:
    """A function from a key to its hash for each row. It remembers the latest factors' hashes."""

    @lru_cache(_REMEMBERED_HASHES // (len(block) + 1))
    def of_factor(factor: Factor) -> np.ndarray:
        return KeyHasher([(factor,)])(block)[0]

    def of_key(key: Key) -> np.ndarray:
        if has_class(key):
            return KeyHasher([key])(block)[0]
        return reduce(lambda hashes, factor: mix(hashes) ^ factor, map(of_factor, key))

    return of_key


def key_name(key: Key) -> str:
    return " x ".join(f"bin({f.name})" if f.source == "bin" else f.name for f in key)
