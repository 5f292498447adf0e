"""`explain` on actors gives what one process gives."""

import pandas as pd
import pytest

from tests import tables
from tests.command_line import run_tabray


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_actors_write_the_values_of_one_process(tmp_path):
    frame = tables.only(tables.shop(400), "spent").assign(spent=lambda rows: rows["spent"] / 1e6)
    tables.fit_frame(frame, tmp_path, "spent", sets=[*tables.QUICK, "network.members=1"])
    run, rows = tmp_path / "run", tables.write_shards(frame[:12], tmp_path / "rows", 2)
    for engine in ("local", "ray"):
        flags = {"model": "network", "keep": "user", "engine": engine}
        run_tabray("explain", run, rows, out=f"{tmp_path / engine}/", **flags)
    local, on_ray = (pd.read_parquet(tmp_path / engine) for engine in ("local", "ray"))
    assert local["user_input"].tolist() == frame["user"][:12].tolist()
    pd.testing.assert_frame_equal(on_ray, local, atol=1e-5)
