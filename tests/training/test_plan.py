from dataclasses import replace

import pytest

from tabray.embeddings.store import TableShape
from tabray.engine.resources import Resources
from tabray.errors import InputError
from tabray.training.defaults import default_config, for_gpus
from tabray.training.plan import Memory, StatisticsBytes, WorkerOptions, choose_plan

GB = 10**9
GPUS = Memory(per_worker=80 * GB, hosts=(16 * GB, 500 * GB, 500 * GB))


def tables(gigabytes):
    return [TableShape(int(gigabytes * GB / 256), 62)]


@pytest.mark.parametrize(
    ("gigabytes", "n_workers", "placement"),
    [(1, 1, "local"), (1, 2, "sharded"), (200, 4, "sharded"), (200, 2, "servers")],
)
def test_rows_stay_with_the_workers_while_they_fit(gigabytes, n_workers, placement):
    assert choose_plan(tables(gigabytes), GPUS, WorkerOptions(n_workers)).placement == placement


def test_the_plan_says_what_goes_where():
    plan = choose_plan(tables(8), GPUS, WorkerOptions(n_servers=4))
    assert str(plan) == "servers placement, 8 GB of embeddings on 4 server(s), 2 GB each"


@pytest.mark.parametrize(
    ("gigabytes", "options", "message"),
    [
        (900, {}, "need 900 GB.* room for 711 GB on 3 machine"),
        (100, {"placement": "local"}, "need 100 GB.* 56 GB each.*--placement servers"),
        (400, {"n_servers": 1}, "1 server.* at most 350 GB on one"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_with_the_ways_out(gigabytes, options, message):
    with pytest.raises(InputError, match=f"{message}.*--servers.*hash.*smaller sizes"):
        choose_plan(tables(gigabytes), GPUS, WorkerOptions(**options))


def test_statistics_count_towards_the_plan():
    def plan(held, sharded, **options):
        statistics = StatisticsBytes(held * GB, sharded * GB)
        return choose_plan(tables(80), GPUS, WorkerOptions(2, **options), statistics)

    assert str(plan(1, 20)) == (
        "sharded placement, 80 GB of embeddings and 20 GB of statistics over 2 worker(s), "
        "50 GB each; 1 GB of statistics in each worker"
    )
    assert plan(1, 40).placement == plan(10, 20).placement == "servers"
    with pytest.raises(InputError, match=r"need 80 GB beside 40 GB of id statistics.*55 GB each"):
        plan(1, 40, placement="sharded")


@pytest.mark.parametrize(
    ("n_rows", "n_gpus", "batch_size"),
    [(50_000, 8, 512), (2_200_000, 1, 2048), (10**7, 1, 4096), (10**7, 8, 8192), (10**9, 8, 32768)],
)
def test_the_batch_grows_with_the_gpus_while_steps_are_left(shop_data, n_rows, n_gpus, batch_size):
    profile = replace(shop_data.profile, n_rows=n_rows)
    config = default_config(profile).with_overrides(for_gpus(profile, {}, n_gpus))
    assert config.training.batch_size == batch_size
    assert for_gpus(profile, {("training", "batch_size"): 256}, n_gpus) == {}


def test_cpu_workers_share_their_nodes_memory():
    cluster = Resources(cpus=(0, 8, 8), gpus=(0, 0, 0), memory=(GB, 32 * GB, 32 * GB))
    assert [cluster.memory_for(n, None).per_worker for n in (1, 2, 4)] == [32 * GB] * 2 + [16 * GB]
