"""A joined Ray with a GPU. Ray only counts GPUs, so this needs no real one."""

import json
import os
import socket
import time
from contextlib import contextmanager
from urllib.request import urlopen

import pandas as pd
import pyarrow as pa
import pytest
import torch

import tabray
from tabray.cluster import gpus, nodes, private
from tabray.cluster.engine import connect
from tabray.machine.hardware import Hardware, current_hardware, using
from tabray.models.saved import SavedModel
from tests import logs, tables
from tests.command_line import run_tabray

Holder = type("Holder", (), {"up": lambda self: True, "__module__": "__main__"})
SETS = [*tables.QUICK, "network.members=1", "catboost.max_trees=10"]
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use a GPU")


@pytest.fixture(scope="module")
def cluster():
    import ray

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "7")
        ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
    yield ray
    ray.shutdown()


@pytest.fixture
def usable(monkeypatch):
    """The command is told that torch can use the GPU. Work that is given it runs on the CPU."""
    monkeypatch.setattr(gpus, "_probed", lambda *job: gpus.Gpu(16 << 30, None))


@contextmanager
def held(ray, kind):
    """Another program holds one CPU or GPU. Afterwards Ray counts it as free, for the next test."""

    def wait_until_free(is_free):
        deadline = time.monotonic() + 60
        while (ray.available_resources().get(kind) == ray.cluster_resources()[kind]) != is_free:
            assert time.monotonic() < deadline
            time.sleep(0.1)

    holder = ray.remote(num_cpus=int(kind == "CPU"), num_gpus=int(kind == "GPU"))(Holder).remote()
    try:
        ray.get(holder.up.remote())
        wait_until_free(False)
        yield
    finally:
        ray.kill(holder)
        wait_until_free(True)


def test_actors_are_given_the_gpu_and_no_task_sees_it(usable, engine):
    def device():
        return f"{os.environ['CUDA_VISIBLE_DEVICES']} {current_hardware().device}"

    def seen(*_):
        return pa.table({"seen": [os.environ["CUDA_VISIBLE_DEVICES"]]})

    streamed = engine.stream_on_actors(device, [lambda loaded: iter([loaded])] * 2)
    assert [value for some in streamed for value in some.get()] == ["7 auto"] * 2

    rows = engine.read([lambda: iter([seen()])] * 2)
    mapped = engine.map_on_actors(rows, lambda t: t.append_column("on", [[device()] * len(t)]))
    assert mapped.collect().to_pydict() == {"seen": [""] * 2, "on": ["7 auto"] * 2}
    assert engine.map(rows, seen).collect()["seen"].to_pylist() == [""] * 2
    assert engine.run([device])[0].get() == " cpu"
    assert engine.run_on_a_node(seen, 1)["seen"].to_pylist() == [""]


@without_a_gpu
def test_a_gpu_that_torch_cannot_use_leaves_the_cpu_or_is_refused(cluster, tmp_path):
    frame, options = tables.only(tables.shop(400), "bought"), {"target": "bought", "set": SETS}
    with tables.logged() as lines:
        run = tabray.fit(frame, out=tmp_path / "auto", baseline=False, **options)
    assert run.result["devices"]["network"] == "cpu"
    assert any("has GPUs, but torch" in line and "on the CPU" in line for line in lines)
    assert any("on 1 CPU worker(s)" in line for line in lines)
    with pytest.raises(tabray.InputError, match=r"has GPUs, but torch.*use --device cpu"):
        tabray.fit(frame, out=tmp_path / "cuda", device="cuda", **options)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A table and a log, each with a run that was made without Ray."""
    folder = tmp_path_factory.mktemp("fitted")
    tables.only(tables.shop(400), "bought").to_parquet(folder / "rows.parquet")
    logs.purchases(60).to_parquet(folder / "log.parquet")
    options = {"engine": "local", "quiet": True}
    tabray.fit(folder / "rows.parquet", target="bought", out=folder / "run", set=SETS, **options)
    logs.fit_log(folder / "log.parquet", folder / "lists", {"training.epochs": 1}, **options)
    return folder


TABLE, LOG = {"target": "bought", "set": SETS}, {"user": "user", "item": "item"}
COMMANDS = {
    "fit --cv 2": (["fit", "rows.parquet"], TABLE | {"cv": 2, "out": "new"}),
    "search": (["search", "rows.parquet"], TABLE | {"space": "quick", "trials": 2, "out": "new"}),
    "update": (["update", "run", "rows.parquet"], {"out": "new"}),
    "a log's fit": (["fit", "log.parquet"], LOG | {"set": "training.epochs=1", "out": "new"}),
    "predict": (["predict", "run", "rows.parquet"], {"model": "blend", "out": "new.parquet"}),
    "explain": (["explain", "run", "rows.parquet"], {"model": "network", "out": "new.parquet"}),
    "evaluate": (["evaluate", "run", "rows.parquet"], {"out": "new.json"}),
    "recommend": (
        ["recommend", "lists", "log.parquet"],
        {"model": "network", "out": "new.parquet"},
    ),
}


@pytest.mark.slow
@without_a_gpu
@pytest.mark.parametrize("name", COMMANDS)
def test_every_other_command_uses_the_cpu_too_or_is_refused(cluster, fitted, tmp_path, name):
    (command, *paths), flags = COMMANDS[name]
    arguments, out = [command, *(fitted / path for path in paths)], tmp_path / flags["out"]
    with pytest.raises(tabray.InputError, match=r"has GPUs, but torch.*use --device cpu"):
        run_tabray(*arguments, **flags | {"out": out, "device": "cuda"})
    with tables.warned() as lines:
        run_tabray(*arguments, **flags | {"out": out})
    assert sum("has GPUs, but torch" in line and "on the CPU" in line for line in lines) == 1
    if out.is_dir():
        assert set(tables.result_of(out)["devices"].values()) == {"cpu"}
    elif command == "evaluate":
        assert 0 < json.loads(out.read_text())["targets"]["bought"]["test"]["network"] < 1
    else:
        run_tabray(*arguments, **flags | {"out": tmp_path / "alone.parquet", "engine": "local"})
        alone = pd.read_parquet(tmp_path / "alone.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet(out), alone, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@without_a_gpu
@pytest.mark.parametrize(("n_gpus", "seen"), [(0, ""), (1, "7")])
def test_a_replica_sees_only_its_own_gpu_and_answers_on_the_cpu(cluster, fitted, n_gpus, seen):
    from ray import serve

    from tabray.cluster.serve import Predictions

    @serve.deployment(ray_actor_options={"num_gpus": n_gpus})
    class Watched(Predictions):
        def seen(self):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    row = {"user": "u1", "item": "i1", "price": 1.5, "when": "2024-01-02 03:00"}
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        replica = serve.run(Watched.bind(str(fitted / "run"), "blend"))
        assert replica.seen.remote().result() == seen
        with urlopen(f"http://127.0.0.1:{port}", json.dumps(row).encode(), timeout=60) as response:
            answer = json.load(response)
    finally:
        serve.shutdown()
    expected = tabray.load(fitted / "run").predict([row], model="blend")["bought_proba_yes"][0]
    assert answer["bought_proba_yes"] == pytest.approx(expected, rel=1e-5)


def test_catboost_predicts_while_another_program_holds_the_gpu(cluster, usable, fitted, tmp_path):
    saved = SavedModel(fitted / "run")
    assert [saved.can_use_a_gpu(name) for name in ("catboost", "network")] == [False, True]
    with held(cluster, "GPU"):
        flags = {"model": "catboost", "device": "cuda", "out": tmp_path / "new.parquet"}
        run_tabray("predict", fitted / "run", fitted / "rows.parquet", **flags)
    assert len(pd.read_parquet(flags["out"])) == 400


@pytest.mark.skipif(bool(torch.version.cuda), reason="a CUDA build waits for a GPU that is held")
def test_a_gpu_that_is_being_let_go_is_used_and_one_that_stays_held_is_not(
    cluster, usable, monkeypatch
):
    resources = nodes.cluster_resources()
    with held(cluster, "GPU"):
        assert not gpus.can_use_gpus(resources)
        outdated = [private.free_resources()] * 2
    now = private.free_resources
    monkeypatch.setattr(private, "free_resources", lambda: outdated.pop() if outdated else now())
    assert gpus.can_use_gpus(resources)
    assert not outdated


@without_a_gpu
def test_a_gpu_that_is_found_must_also_run_a_kernel(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand some advice")

    monkeypatch.setattr(torch, "ones", fail)
    assert gpus._why_no_kernel_runs().endswith("(CUDA error: no kernel image is available)")


def test_a_baselines_trial_holds_no_gpu_and_runs_beside_a_networks(cluster, usable, tmp_path):
    from ray.tune import Callback

    asked, running, beside = {}, set(), set()

    class Watch(Callback):
        def on_trial_start(self, trial, **info):
            family = str(trial).partition("-")[0]
            asked[family] = trial.placement_group_factory.required_resources
            running.add(str(trial))
            beside.add(frozenset(name.partition("-")[0] for name in running))

        def on_trial_complete(self, trial, **info):
            running.remove(str(trial))

    frame = tables.only(tables.shop(400), "bought")
    options = {"space": "quick", "trials": 2, "set": SETS, "callbacks": [Watch()]}
    tabray.search(frame, target="bought", out=tmp_path, quiet=True, **options)
    assert asked == {"network": {"CPU": 1, "GPU": 0.5}, "catboost": {"CPU": 1}}
    assert {"network", "catboost"} in beside


def test_work_goes_around_a_cpu_that_another_program_holds(cluster, tmp_path):
    with held(cluster, "CPU"), using(Hardware(device="cpu")), connect(tmp_path) as engine:
        assert engine.resources.for_each(1) == {"CPU": 1}
        assert engine.run_on_a_node(lambda n_cpus: n_cpus, 1) == 1


def test_nodes_that_are_only_described_count_with_those_that_are_up(cluster, usable, tmp_path):
    described = ("count=3,cpus=2,gpus=1,gb=8", "count=2, CPUs=16, GB=64")
    with using(Hardware(nodes=described)), connect(tmp_path) as engine:
        assert engine.resources.cpus == (2, 2, 2, 16, 16)
        assert (engine.resources.n_slots, engine.resources.n_running) == (3, 1)
    with pytest.raises(tabray.InputError, match=r"--nodes is 'cpus=4'. Write it like count="):
        Hardware(nodes=("cpus=4",))


def test_the_launchers_file_may_be_empty_and_its_limit_holds():
    def group(count, **resources):
        return {"max_workers": count, "resources": {"CPU": 4, "memory": 1, **resources}}

    types = {"head": {"resources": {"CPU": 0}}, "cpu": group(5), "gpu": group(3, GPU=1)}
    found = nodes.launchers_nodes({"available_node_types": types, "max_workers": 5})
    assert sorted(node.get("GPU", 0) for node in found) == [0, 0, 1, 1, 1]
    assert nodes.launchers_nodes({}) == []


def test_a_ray_whose_internals_differ_costs_one_warning(cluster, monkeypatch):
    monkeypatch.delattr("ray._private.state.available_resources_per_node")
    with tables.warned() as lines:
        assert private.free_resources() is None
        assert nodes.cluster_resources().free == (2,)
    assert len(lines) == 1
    assert "no account of the CPUs that other programs hold" in lines[0]


def test_ray_client_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(tabray.InputError, match=r"Ray Client.*ray job submit"):
        tabray.fit(tables.only(tables.shop(100), "bought"), target="bought", out=tmp_path)
