"""Jobs on three Ray nodes: a head without CPUs, and two workers that can be taken away."""

import json
import re
import secrets
from contextlib import suppress
from urllib.request import urlopen

import pandas as pd
import psutil
import pytest

import tabray
from tabray.cluster.session import _EMBEDDED_SETTINGS
from tabray.storage import fetched, find, locate
from tests import jobs, tables
from tests.browser import dashboard
from tests.s3 import BUCKET, s3_server, upload

# Any free port for the agent: another test's Ray may hold the usual one.
NODE = {"object_store_memory": 200 << 20, "memory": 4 << 30, "dashboard_agent_listen_port": 0}
# A lost node is noticed in seconds, and processes that have imported torch are kept.
QUICK = {"health_check_period_ms": 500, "idle_worker_killing_time_threshold_ms": 600_000}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    from ray.cluster_utils import Cluster

    folder = tmp_path_factory.mktemp("jobs")
    with s3_server(folder / "cache"), pytest.MonkeyPatch.context() as patch:
        tables.write_shards(jobs.flights(), folder / "flights", 4)
        upload(folder / "flights", f"{BUCKET}/flights")
        patch.setenv("PATH", jobs.PATH)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        for name, value in _EMBEDDED_SETTINGS.items():  # three idle nodes would take half a core
            patch.setenv(name, value)
        head = {"num_cpus": 0, "include_dashboard": True, "_system_config": QUICK}
        cluster = Cluster(initialize_head=True, head_node_args=NODE | head)
        try:
            patch.setenv("RAY_ADDRESS", cluster.address)
            patch.setenv("RAY_API_SERVER_ADDRESS", f"http://{cluster.webui_url}")
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def nodes(started):
    while len(started.worker_nodes) < 2:
        # In a shared folder, each node would unpack the job over the driver's working directory.
        started.add_node(num_cpus=1, runtime_env_dir_name=secrets.token_hex(4), **NODE)
    return started


def titles(node):
    """Of the processes that a node runs."""
    found = []
    for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(True):
        with suppress(psutil.Error):
            found.append(" ".join(process.cmdline()))
    return found


def hosts(nodes, title):
    everywhere = [nodes.head_node, *nodes.worker_nodes]
    return [node for node in everywhere if any(found.startswith(title) for found in titles(node))]


def test_a_search_on_s3_outlives_a_node_and_predicts_from_its_address(nodes):
    def remove_a_busy_node(line):
        if "network trial 0" in line and len(nodes.worker_nodes) == 2:
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)

    command = jobs.submission("search.yaml", "--trials=4", *jobs.QUICK)
    status, log = jobs.run(command, remove_a_busy_node)
    assert (status, len(nodes.worker_nodes)) == (0, 1)
    assert "2 at a time" in log  # so each node had a trial
    run = f"{BUCKET}/runs/search"
    assert re.search(rf"(?s)\nlate: .*CatBoost.*\nRun: {run}\n.*succeeded", log)
    assert not any(noise in log for noise in ("Traceback", "failed"))
    assert json.loads((locate(run) / "result.json").read_bytes())["trials"] == 4
    names = sorted(entry.name for entry in locate(run).iterdir())
    assert names == ["best.yaml", "model", "ray.log", "report.html", "result.json", "trials"]
    assert find(locate(run), "trials/tune/*/events.out.tfevents.*")
    with dashboard(run) as address, urlopen(address.replace("/dashboard", "/api/studies/0")) as got:
        assert len(json.load(got)["trials"]) == 4

    status, log = jobs.run(jobs.submission("predict.yaml"))
    assert status == 0
    assert "Predicting on Ray Data" in log
    written = pd.read_parquet(fetched(locate(f"{BUCKET}/scores.parquet")))
    expected = tabray.load(run).predict(jobs.flights(), keep=["tailnum"])
    pd.testing.assert_frame_equal(written, expected, atol=1e-6)


def test_a_job_with_a_bad_column_fails_with_the_message(started):
    status, log = jobs.run(jobs.submission("fit.yaml", "--target=latte"))
    assert status != 0
    assert f'{BUCKET}/flights/part-000.parquet has no column "latte". Did you mean "late"?' in log
    assert "exit code 2" in log
    assert "Traceback" not in log


def test_a_job_that_would_lose_its_run_is_refused(started):
    status, log = jobs.run(jobs.submission("fit.yaml", "--out=runs/fit"))
    assert status != 0
    assert "is in the job's temporary folder, and would be lost" in log


def test_a_folder_that_other_nodes_cannot_see_is_refused(nodes, tmp_path):
    # As with a disk of the head's own, this path leads elsewhere for every other process.
    flags = [f"{BUCKET}/flights", "--target=late", "--out=/proc/self/cwd/run"]
    status, log = jobs.run(["tabray", "fit", *flags], cwd=tmp_path)
    assert status == 2
    assert "Other nodes of the cluster cannot see /proc/self/cwd/run" in log
    assert "Reading" not in log


def test_a_fit_with_workers_and_servers_on_both_nodes_outlives_one(nodes, tmp_path):
    sets = [*tables.QUICK, "training.epochs=20", "training.evaluations=4", "training.patience=9"]
    sets += ["training.precision=float32", "network.activation=silu"]
    sets += ["training.learning_rate=3e-4", "training.embedding_learning_rate=3e-3"]

    def remove_a_node(line):
        if "validation loss" in line and len(nodes.worker_nodes) == 2:
            for title in ("ray::RayTrainWorker", "ray::ParameterServer"):
                assert set(hosts(nodes, title)) == nodes.worker_nodes
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)

    flags = ["--workers=2", "--servers=2", "--set=catboost.max_trees=20"]
    command = jobs.submission("fit.yaml", *flags, *(f"--set={setting}" for setting in sets))
    status, log = jobs.run(command, remove_a_node)
    assert status == 0
    assert re.search(r"Resuming on 1 worker\(s\) from (25|50|75)%", log)
    frame = jobs.flights()
    tables.fit_frame(frame, tmp_path, "late", sets=sets)
    spread, alone = (
        tabray.load(run).predict(frame, model="network")["late_proba_yes"]
        for run in (f"{BUCKET}/runs/fit", tmp_path / "run")
    )
    pd.testing.assert_series_equal(spread, alone, atol=2e-3)
