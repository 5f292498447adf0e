import os
import subprocess
import sys

import pyarrow as pa
import pytest
import torch
from catboost import CatBoost
from threadpoolctl import threadpool_info

import tabray
from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.engine.resources import Resources
from tabray.machine.capacity import available_cpus
from tabray.machine.hardware import Hardware, current_threads, using
from tabray.pipeline.run import check_workers
from tests import tables

QUICK = {"target": "bought", "set": [*tables.QUICK, "catboost.max_trees=5"], "quiet": True}


def pool_sizes():
    blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return [torch.get_num_threads(), pa.cpu_count(), *blas]


@pytest.fixture
def large_machine(monkeypatch):
    for module in ("machine.capacity", "machine.hardware", "engine.resources"):
        monkeypatch.setattr(f"tabray.{module}.available_cpus", lambda: 16)


@pytest.fixture
def with_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_threads_reach_every_library_and_the_callers_come_back(
    large_machine, tmp_path, monkeypatch
):
    seen, fit = set(), CatBoost.fit

    def watched(model, *arguments, **named):
        seen.update([model.get_params()["thread_count"], *pool_sizes()])
        return fit(model, *arguments, **named)

    monkeypatch.setattr(CatBoost, "fit", watched)
    with using(Hardware()):  # loads every pool
        pass
    before = pool_sizes()
    frame = tables.only(tables.shop(300), "bought")
    tabray.fit(frame, out=tmp_path / "run", threads=3, device="cpu", **QUICK)
    assert (seen, pool_sizes()) == ({3}, before)
    assert tables.settings_of(tmp_path / "run").keys().isdisjoint({"threads", "device"})


def test_by_default_pools_are_lowered_to_the_cpu_limit_and_never_raised(large_machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(4)
    with using(Hardware()):
        assert {current_threads(), *pool_sizes()} == {1}
    assert torch.get_num_threads() == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    with using(Hardware()):
        assert torch.get_num_threads() == 4


def test_only_the_flag_refuses_workers(large_machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    flags = {"target": "y", "workers": 2, "device": "cpu"}
    check_workers(make_job(flags))
    with pytest.raises(tabray.InputError, match="more --threads"):
        check_workers(make_job(flags | {"threads": 1}))


def test_device_cpu_leaves_a_gpu_alone(with_a_gpu, tmp_path):
    assert LocalEngine().device == "cuda"
    with using(Hardware(device="cpu")):
        assert LocalEngine().device == "cpu"
    # Without a real GPU, any use of it raises.
    tabray.fit(tables.only(tables.shop(300), "bought"), out=tmp_path, device="cpu", **QUICK)


def test_a_cluster_is_held_to_the_flags():
    cluster = Resources((8, 48), (0, 4), (1 << 30,) * 2)
    with using(Hardware(16, "cpu")):
        assert (cluster.allowed().cpus, cluster.allowed().gpus) == ((8, 16), (0, 0))
    with using(Hardware(2, "cuda"), on_a_cluster=True):
        assert cluster.allowed().for_each(1)["GPU"] == 1
        with pytest.raises(tabray.InputError, match="no node of the cluster has one"):
            Resources((8,), (0,), (1 << 30,)).allowed()


def python(code, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_", "KMP_"))}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, check=True
    )


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_openmp_spins_briefly_unless_the_user_has_chosen(chosen, spins):
    shown = python("import tabray, torch", OMP_DISPLAY_ENV="verbose", **chosen).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


IDLE_CPU_SECONDS = """
import time, torch
from tabray.machine.hardware import Hardware, using

def idle():
    torch.set_num_threads(2)
    values, started = torch.ones(70_000), time.process_time() - time.thread_time()
    for _ in range(40):
        values.neg_()
        time.sleep(0.02)
    print(time.process_time() - time.thread_time() - started)

with using(Hardware()):
    time.sleep(0.5)
    idle()
idle()
"""


@pytest.mark.skipif(sys.platform != "linux" or available_cpus() < 2, reason="GNU OpenMP, 2 CPUs")
def test_threads_sleep_even_if_torch_was_loaded_first():
    within, afterwards = map(float, python(IDLE_CPU_SECONDS).stdout.split())
    assert within < afterwards / 3
