"""Writes a safetensors file in pieces. The library wants each tensor whole in host memory."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabray.storage import Location

_ALIGNMENT = 64


@dataclass(frozen=True)
class StreamedTensor:
    """A tensor's type and shape, and consecutive runs of its rows."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Iterable[np.ndarray]


def write_tensors(path: Location, tensors: Mapping[str, StreamedTensor]) -> None:
    """Writes the tensors by name, the widest types first so that each stays aligned."""
    ordered = sorted(tensors.items(), key=lambda named: -named[1].dtype.itemsize)
    entries, start = {}, 0
    for name, tensor in ordered:
        shape, size = list(map(int, tensor.shape)), tensor.dtype.itemsize
        kind, end = f"{tensor.dtype.kind.upper()}{8 * size}", start + size * math.prod(shape)
        entries[name], start = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}, end
    header = json.dumps(entries).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, tensor in ordered:
            for chunk in tensor.chunks:
                file.write(np.ascontiguousarray(chunk, tensor.dtype).data)
