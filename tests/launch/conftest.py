import os
from pathlib import Path

import pytest

from tests import jobs, tables


@pytest.fixture(autouse=True)
def installed():
    if "LAUNCH_FOLDER" not in os.environ:
        pytest.skip("tests/launch/run runs these")
    return Path(os.environ["LAUNCH_FOLDER"])


@pytest.fixture
def own_pids(installed):
    if str(Path("/proc/self/ns/pid").readlink()) == os.environ["LAUNCH_OUTER_PIDS"]:
        pytest.skip("the launched head needs a PID namespace to end with, and none can be made")


@pytest.fixture
def small_job(tmp_path):
    data = tables.write_shards(jobs.flights(), tmp_path / "flights", 2)
    return [data, "--target=late", f"--out={tmp_path / 'run'}", *jobs.QUICK]
