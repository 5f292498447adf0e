"""Delta tables whose files differ from the table."""

import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tabray.storage import copy_file, locate
from tabray.table import shards
from tabray.table.source import open_table
from tests.s3 import BUCKET, s3_server
from tests.table.test_delta import added, commit, rows

# The example in Delta's protocol.
DELETED = {3, 4, 7, 11, 18, 29}
VECTOR = {
    "storageType": "i",
    "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L",
    "sizeInBytes": 44,
    "cardinality": 6,
}
IN_A_FILE = VECTOR | {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}


def write_vector(folder):
    """A version, a length, a magic number with one Roaring bitmap, and a checksum."""
    bitmap = struct.pack("<IQIIIHHI6H", 1681511377, 1, 0, 12346, 1, 0, 5, 16, *sorted(DELETED))
    (folder / "ab").mkdir()
    file = folder / "ab" / "deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin"
    file.write_bytes(struct.pack(">BI44sI", 1, 44, bitmap, zlib.crc32(bitmap)))


def test_a_column_that_was_added_is_null_in_older_files(tmp_path):
    write_deltalake(tmp_path, pa.table({"x": [1]}))
    newer = pa.table({"x": [2], "z": [0.5]})
    write_deltalake(tmp_path, newer, mode="append", schema_mode="merge")
    assert rows(tmp_path) == {"x": [1, 2], "z": [None, 0.5]}
    pieces = open_table(str(tmp_path), []).pieces
    assert [len(batch) for piece in pieces for batch in piece.read(["z"])] == [1, 1]


def test_mapped_columns_have_the_tables_names(tmp_path):
    columns = {"x": [1, 2], "user id": ["a", "b"], "day": ["p", "q"]}
    mapping = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, pa.table(columns), partition_by="day", configuration=mapping)
    assert rows(tmp_path) == columns


@pytest.mark.parametrize(
    ("vector", "is_remote"), [(VECTOR, False), (IN_A_FILE, False), (IN_A_FILE, True)]
)
def test_rows_in_a_deletion_vector_are_left_out(tmp_path, monkeypatch, vector, is_remote):
    monkeypatch.setattr(shards, "PART_ROWS", 10)
    monkeypatch.setattr(shards, "BATCH_ROWS", 3)
    whole = pa.table({"x": range(40)})
    write_deltalake(
        tmp_path / "t",
        whole.schema.empty_table(),
        configuration={"delta.enableDeletionVectors": "true"},
    )
    (tmp_path / "t").rename(folder := tmp_path / "a t")
    pq.write_table(whole, file := folder / "a b.parquet", row_group_size=5)
    known = {"size": file.stat().st_size, "stats": '{"numRecords": 40}'}
    commit(folder, added("a%20b.parquet", deletionVector=vector, **known))
    write_vector(folder)
    with s3_server(tmp_path / "cache"):
        for file in folder.rglob("*.*") if is_remote else ():
            copy_file(file, locate(BUCKET) / "deleted" / str(file.relative_to(folder)))
        address = f"{BUCKET}/deleted" if is_remote else str(folder)
        assert rows(address) == {"x": [n for n in range(40) if n not in DELETED]}
        pieces = open_table(address, []).pieces
        assert [sum(map(len, piece.read([]))) for piece in pieces] == [7, 8, 9, 10]
