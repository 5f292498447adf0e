"""Jobs on a head and two workers with addresses of their own, where another program holds CPUs."""

import json
import re
import secrets

import pytest

import tabray
from tabray.cluster.session import _EMBEDDED_SETTINGS
from tests import jobs, tables
from tests.hosts import RAY_FOLDER, can_make_hosts, hosts

pytestmark = pytest.mark.slow

HOLD_A_CPU_ON_EACH_NODE = """
import ray
ray.init("auto")
Holder = ray.remote(num_cpus=1, lifetime="detached")(type("Holder", (), {"up": lambda self: 1}))
for node in ray.nodes():
    ray.get(Holder.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote().up.remote())
assert len(ray.nodes()) == 3
"""


@pytest.fixture
def cluster(tmp_path):
    if not can_make_hosts():
        pytest.skip("it needs root, and iproute2")
    folder = tmp_path
    tables.write_shards(jobs.flights(), folder / "flights", 4)
    (folder / "hold.py").write_text(HOLD_A_CPU_ON_EACH_NODE)
    with hosts(["head", "one", "two"], folder) as found, pytest.MonkeyPatch.context() as patch:
        for name, value in _EMBEDDED_SETTINGS.items():  # three idle nodes would take half a core
            patch.setenv(name, value)
        patch.setenv("RAY_idle_worker_killing_time_threshold_ms", "60000")
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_TMPDIR", RAY_FOLDER)
        head = found[0]
        for host in found:
            assert host.shell("getent hosts $(hostname)").startswith("127.0.1.1")
            assert "default" not in host.shell("ip route")
            role = (
                "--head --num-cpus=1"
                if host is head
                else f"--address={head.address}:6379 --num-cpus=2"
            )
            memory = f"--memory={4 << 30} --object-store-memory={200 << 20}"
            host.shell(f"ray start {role} {memory} --node-ip-address={host.address} > /dev/null")
        head.shell(f"python {folder / 'hold.py'}")
        yield head, folder


def submit(cluster, name, out, *flags, on_line=lambda line: None):
    head, folder = cluster
    flags = (str(folder / "flights"), f"--out={folder / out}", *jobs.QUICK, *flags)
    command = head.command(*jobs.submission(name, *flags))
    status, log = jobs.run(command, on_line, RAY_API_SERVER_ADDRESS="http://127.0.0.1:8265")
    assert status == 0
    assert "Traceback" not in log
    assert len(tabray.load(folder / out).predict(jobs.flights())) == 1500
    return log, json.loads((folder / out / "result.json").read_text())


@pytest.mark.parametrize("placement", ["sharded", "servers"])
def test_two_workers_on_two_hosts_train_one_network(cluster, placement):
    flags = ["--workers=2", f"--placement={placement}", *["--servers=2"] * (placement == "servers")]
    log, result = submit(cluster, "fit.yaml", placement, *flags)
    assert f"on 2 CPU worker(s): {placement} placement" in log
    losses = result["targets"]["late"]["test"]
    assert losses["network"] < losses["constant"]


def cutting_a_link(cluster, cuts, words):
    def cut(line):
        if words in line and not cuts:
            cuts.append(cluster[0].shell("ip link set two down"))

    return cut


def test_a_fit_goes_on_with_the_one_free_cpu_that_is_left(cluster):
    sets = ["training.epochs=100", "training.evaluations=10", "training.patience=10"]
    flags, cuts = ["--workers=2", "--placement=sharded", *(f"--set={s}" for s in sets)], []
    cut = cutting_a_link(cluster, cuts, "network  20%")
    log, _ = submit(cluster, "fit.yaml", "fit", *flags, on_line=cut)
    assert cuts
    assert "room for 1 worker(s)" in log
    assert re.search(r"Resuming on 1 worker\(s\) from \d0%", log)


def test_a_search_ends_whole_when_a_link_is_cut(cluster):
    cut = cutting_a_link(cluster, cuts := [], "network trial 0")
    log, result = submit(cluster, "search.yaml", "search", "--trials=4", on_line=cut)
    assert cuts
    assert "2 at a time" in log  # so each worker had a trial
    assert "failed" not in log
    assert result["trials"] == 4
