"""Saved embedding tables, memory-mapped for prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tabray.embeddings.files import SavedMatrix
from tabray.embeddings.store import TableShape
from tabray.storage import Location


class MappedRows:
    """A model's embedding tables, read from their files: only the pages in use are loaded."""

    def __init__(self, folder: Location, shapes: Sequence[TableShape]) -> None:
        self._tables = [
            SavedMatrix(folder, f"embeddings-{table}", shape) for table, shape in enumerate(shapes)
        ]

    def of_width(self, d: int) -> SavedMatrix:
        """Return the table whose rows have `d` values."""
        return next(table for table in self._tables if table.d == d)

    def pull(self, ids: Sequence[Tensor]) -> list[Tensor]:
        """Look up each table's ids [n, slots], and return their values [n, slots, d]."""
        return [
            torch.from_numpy(table.take(rows.numpy()))
            for table, rows in zip(self._tables, ids, strict=True)
        ]
