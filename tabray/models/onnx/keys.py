"""`KeyHasher` in a graph."""

from collections.abc import Iterable, Sequence

import numpy as np

from tabray.features.keys import Factor, Key
from tabray.models.onnx.fields import Numbers, padded
from tabray.models.onnx.graph import Value, joined, traced, where
from tabray.table.hashing import mix

_LEAST_EXPONENT = -150  # of a float32
_EXPONENTS = np.arange(_LEAST_EXPONENT, 129)


class KeyHashes:
    """The hashes of some keys, for each row."""

    def __init__(
        self, keys: Iterable[Key], names: Sequence[str], ids: Value | None, numbers: Numbers | None
    ) -> None:
        """`ids` has the hashes of the columns of those `names`."""
        keys = list(dict.fromkeys(keys))
        factors = dict.fromkeys(factor for key in keys for factor in key)
        own = [factor for factor in factors if factor.source == "id" and factor.name in names]
        others = [factor for factor in factors if factor not in own]
        others.sort(key=lambda factor: factor.source == "bin")
        parts = [] if ids is None else [ids]
        self._columns: dict[Key, int] = {(factor,): names.index(factor.name) for factor in own}
        if others and numbers:
            parts.append(_number_hashes(others, numbers))
            self._columns |= {(factor,): at for at, factor in enumerate(others, len(names))}
        self._hashes, n_columns = joined(parts), len(names) + len(others)
        for size in range(2, max(map(len, keys)) + 1):
            longer = list(dict.fromkeys(key[:size] for key in keys if len(key) >= size))
            hashes = traced(mix, self.of([key[:-1] for key in longer]))
            self._hashes = joined([self._hashes, hashes ^ self.of([key[-1:] for key in longer])])
            self._columns |= {key: at for at, key in enumerate(longer, n_columns)}
            n_columns += len(longer)

    def of(self, keys: Sequence[Key]) -> Value:
        """uint64 [n, n_keys]"""
        return self._hashes[:, [self._columns[key] for key in keys]]


def _number_hashes(factors: Sequence[Factor], numbers: Numbers) -> Value:
    """The hashes of factors that are no columns of ids. The bins come last."""
    positions = [numbers.names.index(factor.name) for factor in factors]
    n_exact = sum(factor.source != "bin" for factor in factors)
    parts = [numbers.values[:, positions[:n_exact]]] if n_exact else []
    if binned := factors[n_exact:]:
        borders = padded([factor.borders for factor in binned], np.inf).astype(np.float32)
        is_above = numbers.values[:, np.array(positions[n_exact:])[:, None]] > borders
        parts.append(is_above.astype("f4").sum(axis=2))
    return (
        float_hashes(joined(parts)) * numbers.is_missing[:, positions].logical_not()
    )  # a null's hash is zero


def float_hashes(values: Value) -> Value:
    """`hash_numbers` of finite float32. Few runtimes can show a double's bits."""
    sizes = abs(values).astype("f8")
    # Such a value's logarithm is a whole number, or else much further from one than the margin.
    logs = sizes.log() * (1 / np.log(2)) + (1e-10 - _LEAST_EXPONENT)
    at = logs.clip(0).astype("i8")
    significands = (sizes * at.rows_of(2.0 ** (52 - _EXPONENTS))).astype("i8")
    # The significand's leading one adds to the exponent. Zero has neither.
    bits = significands + at.rows_of((_EXPONENTS + 1022 << 52) * (_EXPONENTS > _LEAST_EXPONENT))
    return traced(mix, where(values < 0, bits | np.iinfo(np.int64).min, bits))
