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
    chunks: Iterable[np.ndarray] = ()


def header_of(tensors: Mapping[str, StreamedTensor]) -> dict[str, dict[str, Any]]:
    """Where each tensor lies: the widest types come first, so that each stays aligned."""
    entries, start = {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda named: -named[1].dtype.itemsize):
        shape, size = list(map(int, tensor.shape)), tensor.dtype.itemsize
        kind, end = f"{tensor.dtype.kind.upper()}{8 * size}", start + size * math.prod(shape)
        entries[name], start = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}, end
    return entries


def write_tensors(path: Location, tensors: Mapping[str, StreamedTensor]) -> None:
    header = json.dumps(entries := header_of(tensors)).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for tensor in (tensors[name] for name in entries):
            for chunk in tensor.chunks:
                file.write(np.ascontiguousarray(chunk, tensor.dtype).data)
