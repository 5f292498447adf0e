import numpy as np
import pytest

from tabray.engine.resources import Resources, threads_of
from tabray.machine.hardware import Hardware, using


@pytest.mark.parametrize(
    ("cpus", "gpus", "n_workers", "share"),
    [
        ((8,), (0,), 2, {"CPU": 4}),
        ((2,), (0,), 6, {"CPU": 0.3333}),
        ((16,), (1,), 4, {"CPU": 4, "GPU": 0.25}),
        ((4, 16, 16), (0, 2, 2), 4, {"CPU": 7.605, "GPU": 1}),
        ((4, 16, 16), (0, 2, 2), 12, {"CPU": 2, "GPU": 0.3333}),
    ],
)
def test_more_trials_than_devices_share_them(cpus, gpus, n_workers, share):
    assert Resources(cpus, gpus, (1 << 30,) * len(cpus)).for_each(n_workers) == pytest.approx(
        share, abs=1e-3
    )


def test_a_part_of_a_gpu_has_that_part_of_its_memory():
    assert Resources((16,), (1,), (1 << 40,)).memory_for(4, 80_000).per_worker == 20_000


@pytest.mark.parametrize("cpus", [1, 2, 3, 8, 48])
def test_where_nodes_can_be_lost_workers_leave_each_one_room_for_ray_data(cpus):
    resources = Resources((cpus,) * 3, (0,) * 3, (1 << 30,) * 3)
    for n_workers in range(1, 3 * cpus + 1):
        share = resources.for_each(n_workers)
        n_on_a_node = int(cpus / share["CPU"])
        assert 3 * n_on_a_node >= n_workers
        assert n_on_a_node * threads_of(share) <= cpus
        assert cpus - n_on_a_node * share["CPU"] >= resources.task_cpus - 1e-9


@pytest.mark.parametrize(("n_bytes", "cpus"), [(10, 32), (150, 32), (190, 48), (999, 48)])
def test_catboost_takes_a_node_with_the_memory_and_if_it_can_one_without_gpus(n_bytes, cpus):
    cluster = Resources((16, 48, 32), (0, 4, 0), (40, 200, 180))
    assert cluster.node_for(n_bytes) == {"num_cpus": cpus, "memory": min(n_bytes, 200)}
    with using(Hardware(threads=3)):
        assert cluster.node_for(n_bytes)["num_cpus"] == 3


@pytest.mark.parametrize("seed", range(30))
def test_on_a_shared_cluster_all_that_is_asked_for_is_free(seed):
    rng = np.random.default_rng(seed)
    cpus = rng.choice([2, 4, 16, 64, 192], rng.integers(1, 5))
    gpus, free = rng.integers(3, size=len(cpus)) * (seed % 2), rng.integers(1, cpus + 1)
    sizes = (tuple(each.tolist()) for each in (cpus, gpus, cpus << 32))
    cluster = Resources(*sizes, free=tuple(free.tolist()))
    assert cluster.node_for(1)["num_cpus"] <= min(32, free.max())
    for n_workers in range(1, min(20, cluster.n_slots) + 1):
        share = cluster.for_each(n_workers)
        room = (free - cluster.task_cpus * (len(cpus) > 1) + 1e-9) // share["CPU"]
        assert (np.minimum(room, gpus) if gpus.any() else room).sum() >= n_workers
        assert share["CPU"] <= 16


@pytest.mark.parametrize("seed", range(30))
def test_some_node_can_give_a_fold_all_that_it_asks_for(seed):
    rng = np.random.default_rng(seed)
    cpus, memory = rng.choice([8, 64], 4), rng.choice([32, 256], 4)
    gpus = rng.integers(2, size=4) * (seed % 2)
    nodes = (tuple(each.tolist()) for each in (cpus, gpus, memory))
    roomy = Resources(*nodes, n_running=2, free=tuple(cpus.tolist())).with_room_for(100)
    suits = (memory >= 100) & ((gpus > 0) | ~gpus.any())
    assert (len(roomy.cpus), roomy.n_running) == (suits.sum(), suits[:2].sum())
    for n_folds in range(1, min(5, roomy.n_slots) + 1):
        share = roomy.for_each(n_folds)
        assert (suits & (cpus >= share["CPU"]) & (gpus >= share.get("GPU", 0))).any()


def test_a_full_cluster_is_asked_for_little():
    full = Resources((8, 8), (0, 0), (1, 1), free=(0, 0))
    assert max(full.for_each(2)["CPU"], full.node_for(1)["num_cpus"]) <= 1


def test_one_gpu_and_many_cpus_run_eight_trials():
    machine = Resources((64,), (1,), (1 << 38,))
    assert (machine.trials_at_once(1), machine.for_each(8)) == (8, {"CPU": 8, "GPU": 0.125})
    assert Resources((64,), (4,), (1 << 38,)).trials_at_once(2) == 2


@pytest.mark.parametrize("n_workers", [1, 4, 8])
def test_gpu_workers_fill_a_node_before_another_is_started(n_workers):
    share = Resources((16, *[48] * 4), (0, *[4] * 4), (1 << 30,) * 5, 0).for_each(n_workers)
    assert 44 < 4 * share["CPU"] < 48
