import numpy as np
import pyarrow as pa
import pytest
import ray

from tabray.cluster.data import as_sharded
from tabray.table.source import open_table
from tests.arrow_types import CASES


@pytest.mark.usefixtures("cluster")
def test_a_datasets_tensors_periods_and_uuids():
    names = ["months", "uuid"]
    dataset = ray.data.from_arrow(
        pa.table({"n": [1, 2, 3]} | {n: CASES[n].cells[:3] for n in names})
    )
    tensors = ray.data.range(3).map(
        lambda row: {"look": np.full(2, 0.5), "seen": np.arange(row["id"] + 1)}
    )
    expected = [
        {"n": [1, 2, 3]} | {name: CASES[name].meaning[:3].to_pylist() for name in names},
        {"look": [[0.5, 0.5]] * 3, "seen": [[0], [0, 1], [0, 1, 2]]},
    ]
    for data, columns in zip((dataset, tensors), expected, strict=True):
        pieces = open_table(as_sharded(data), []).pieces
        assert pa.concat_tables(b for piece in pieces for b in piece.read()).to_pydict() == columns
