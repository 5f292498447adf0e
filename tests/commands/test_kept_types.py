"""Each Arrow type copied by --keep, and rows that prediction must refuse."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tabray
from tabray.cluster.serve import Predictions
from tabray.table.cells import plain
from tabray.table.ids import id_texts
from tabray.table.source import open_table
from tests.arrow_types import CASES
from tests.command_line import run_tabray

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def kept(folder, names, out):
    rows = pq.read_table(STORED / "rows.parquet")[:3]
    for name in names:
        rows = rows.append_column(name, CASES[name].cells[:3])
    pq.write_table(rows, data := folder / "rows.parquet")
    run_tabray("predict", STORED / "run", data, out=folder / out, keep=names)
    return folder / out


def test_kept_columns_have_their_values_in_parquet(tmp_path):
    names = tuple(name for name, case in CASES.items() if case.fits_parquet)
    written = pq.read_table(kept(tmp_path, names, "out.parquet"))
    for name in names:
        assert plain(written[name]).to_pylist() == plain(CASES[name].cells[:3]).to_pylist(), name
    assert all(written[name].type == CASES[name].cells.type for name in ("uuid", "months"))


def test_kept_ids_are_the_same_ids_in_csv(tmp_path):
    names = tuple(
        n for n, case in CASES.items() if case.fits_parquet and case.kind == "categorical"
    )
    (written,) = open_table(kept(tmp_path, names, "out.csv"), names).pieces[0].read()
    for name in names:
        is_clock = pa.types.is_time(CASES[name].cells.type)  # written with its unit's digits
        cells = pc.utf8_slice_codeunits(written[name], 0, 8) if is_clock else written[name]
        assert id_texts(cells).equals(id_texts(CASES[name].meaning[:3])), name


def test_a_list_among_ids_is_refused_in_python_and_by_the_server():
    row = pq.read_table(STORED / "rows.parquet").to_pylist()[0]
    rows = json.loads(json.dumps([row, row | {"user": ["u1"]}], default=str))
    with pytest.raises(tabray.InputError, match=r'Row 2 has .* in column "user"'):
        tabray.load(STORED / "run").predict(rows)
    response = Predictions(str(STORED / "run"), "best")._respond(json.dumps(rows).encode())
    assert (response.status_code, b"Give a single value" in response.body) == (422, True)


def test_every_type_is_kept_from_a_table_with_no_rows():
    rows = pq.read_table(STORED / "rows.parquet")[:0]
    names = [f"kept {name}" for name in CASES]
    for name, case in zip(names, CASES.values(), strict=True):
        rows = rows.append_column(name, case.cells[:0])
    predicted = tabray.load(STORED / "run").predict(rows, keep=names)
    assert (len(predicted), list(predicted)[: len(names)]) == (0, names)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_null_at_prediction_applies_to_any_file(tmp_path, name):
    rows = pq.read_table(STORED / "rows.parquet")[:3].to_pandas()
    write = pd.DataFrame.to_csv if name.endswith("csv") else pd.DataFrame.to_parquet

    def predicted(price, **csv):
        write(rows.assign(price=price), data := tmp_path / name)
        out = tmp_path / "out.parquet"
        run_tabray("predict", STORED / "run", data, out=out, overwrite=True, **csv)
        return pq.read_table(out)

    assert predicted(999.0, null=("999",)) == predicted(np.nan) != predicted(999.0)


@pytest.mark.parametrize("frequency", ["M", "Y"])
def test_a_model_of_format_1_still_reads_periods_as_parquet_stores_them(tmp_path, frequency):
    rows, model = (
        pq.read_table(STORED / "rows.parquet")[:3].to_pandas(),
        tabray.load(STORED / "run"),
    )
    periods = pd.PeriodIndex.from_ordinals([0, 1, 2], freq=frequency)
    rows.assign(price=periods).to_parquet(data := tmp_path / "rows.parquet")
    pd.testing.assert_frame_equal(model.predict(data), model.predict(rows.assign(price=[0, 1, 2])))
