"""The ids as they were written. Nothing else in a model has more of them than their hashes."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabray.features.id_stats import find_values
from tabray.formats.records import reading
from tabray.storage import Location
from tabray.table.cells import plain
from tabray.table.ids import NULL_HASH, hash_texts, id_texts

VOCABULARY_FILE = "keys.parquet"
_SCHEMA = pa.schema({"position": pa.int32(), "key": pa.string()})

Texts = tuple[int, pa.Array]  # a field's position among the ids, and some of its texts


def first_sightings(runs: Iterable[Texts], known: Sequence[np.ndarray]) -> Iterator[pa.Table]:
    """Each id among its column's `known` hashes, once, as it was first spelled."""
    is_new = [np.append(np.ones(len(hashes), bool), False) for hashes in known]
    for position, texts in runs:
        hashes = hash_texts(id_texts(texts))
        values = np.where(hashes == NULL_HASH, -1, find_values(known[position], hashes))
        values, firsts = np.unique(values, return_index=True)
        new = texts.take(np.sort(firsts[is_new[position][values]]))
        is_new[position][values] = False
        if len(new):
            yield pa.table([np.full(len(new), position, np.int32), new], schema=_SCHEMA)


def runs_of(tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[Texts]:
    for table in tables:
        positions = table["position"].to_numpy()
        for position in np.unique(positions):
            yield int(position), plain(table["key"].filter(positions == position))


def write_vocabulary(path: Location, tables: Iterable[pa.Table]) -> None:
    with path.open("wb") as file, pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)


def read_vocabulary(path: Location) -> Iterator[Texts]:
    with reading(path), path.open("rb") as file:
        yield from runs_of(pq.ParquetFile(file).iter_batches())
