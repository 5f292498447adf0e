"""The items that may be recommended, with their attributes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.id_stats import find_values, value_hashes
from tabray.features.joins import overlaid, projected
from tabray.features.pretrained import encode_columns
from tabray.formats.records import reading
from tabray.storage import Location
from tabray.table.cells import plain
from tabray.table.ids import NULL_HASH
from tabray.table.source import Table

MAX_ITEMS = 20_000_000


def parse_present(
    fields: Fields, batch: pa.Table, folders: Sequence[str], warn: Callable[[str], None]
) -> Block:
    """Reads cells into a block of `fields`, which is empty where the batch lacks a column."""
    present = fields.only(batch.column_names)
    vectors = encode_columns(present.columns, batch, folders, warn)
    return projected(present.parse(batch, (), vectors, warn), present, fields)


@dataclass(frozen=True)
class Catalogue:
    """Distinct items, in order of their hashes. The first of the block's ids is the item."""

    ids: pa.Array  # as text
    block: Block

    @classmethod
    def parse(
        cls, fields: Fields, batch: pa.Table, folders: Sequence[str], warn: Callable[[str], None]
    ) -> "Catalogue":
        """One item for each row, which is a catalogue only once it is `joined`."""
        block, column = parse_present(fields, batch, folders, warn), fields.ids[0].column
        return cls(column.spellings(batch[column.name]), block)

    @classmethod
    def read(cls, fields: Fields, table: Table, warn: Callable[[str], None]) -> "Catalogue":
        """The items of a table. Of an item's several rows, the last counts."""
        parts = []
        for piece in table.pieces:
            for batch in piece.read():
                with naming(piece.name):
                    parts.append(cls.parse(fields, batch, piece.folders, warn))
                    _check_size(sum(map(len, parts)), "This table has")
        if not parts or not len(catalogue := cls.joined(parts)):
            raise InputError(f'{table.name} has no item in "{fields.ids[0].name}". Check the path.')
        return catalogue

    @classmethod
    def joined(cls, parts: Sequence["Catalogue"]) -> "Catalogue":
        """Each item once, as it was last given."""
        block = Block.concatenate([part.block for part in parts])
        hashes, from_the_end = np.unique(value_hashes(block.hashes[::-1, 0]), return_index=True)
        rows = len(block) - 1 - from_the_end[hashes != NULL_HASH]
        _check_size(len(rows), "There are")
        numbered = replace(block[rows], row_number=np.arange(len(rows), dtype=np.uint64))
        return cls(pa.concat_arrays([part.ids for part in parts]).take(rows), numbered)

    def updated(self, newer: "Catalogue", fields: Fields) -> "Catalogue":
        """The items of both. Where `newer` has an attribute of one, that counts."""
        known = self.find(newer.hashes)
        block = overlaid(self.block[known[known >= 0]], newer.block[known >= 0], fields)
        return Catalogue.joined([newer, self, Catalogue(self.ids.take(known[known >= 0]), block)])

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def hashes(self) -> np.ndarray:
        return value_hashes(self.block.hashes[:, 0])

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Each item's index, or -1."""
        return find_values(self.hashes, hashes)

    def save(self, path: Location) -> None:
        with path.open("wb") as file:
            pq.write_table(self.block.to_arrow().append_column("id", self.ids), file)

    @classmethod
    def load(cls, path: Location) -> "Catalogue":
        with reading(path), path.open("rb") as file:
            table = pq.ParquetFile(file).read()
            return cls(plain(table["id"]), Block.from_arrow(table))


def _check_size(n_items: int, opening: str) -> None:
    if n_items > MAX_ITEMS:
        raise InputError(
            f"{opening} over {MAX_ITEMS:,} items, which is the most that a catalogue holds. "
            "Leave the rarest out."
        )
