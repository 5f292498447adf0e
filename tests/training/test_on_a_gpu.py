"""These need neither Ray nor CatBoost."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from tabray.embeddings.local import LocalStore
from tabray.embeddings.sharded import ShardedStore
from tabray.features.key_stats import StatisticsStore
from tabray.models.network.model import NetworkModel
from tabray.training.checkpoints import Checkpoints
from tabray.training.learner import Learner
from tabray.training.loop import train
from tabray.training.plan import Plan
from tabray.training.workers import Workers
from tests.embeddings import contract
from tests.training.layouts import LOOPBACK, assert_same_weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda", 0)


@pytest.fixture(scope="module")
def one_nccl_rank():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCCL_SOCKET_IFNAME", LOOPBACK)
        patch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=GPU)
        yield Workers.of_process_group(GPU)
        dist.destroy_process_group()


def run(job, folder, workers, **changes):
    job = replace(job, checkpoints=folder, **changes)
    return job, train(job, workers, lambda history: None)


def test_local(tmp_path):
    contract.check(LocalStore, tmp_path, GPU)


def test_sharded(tmp_path, one_nccl_rank):
    contract.check(ShardedStore, tmp_path, GPU)


def test_servers(tmp_path):
    contract.check_served(tmp_path, 2, 2, GPU)


@pytest.mark.parametrize("placement", ["local", "sharded", "servers"])
def test_each_placement_reaches_the_cpus_weights(shop_job, tmp_path, one_nccl_rank, placement):
    on_cpu, _ = run(shop_job, tmp_path / "cpu", Workers(torch.device("cpu")))
    on_gpu, _ = run(shop_job, tmp_path / "gpu", one_nccl_rank, plan=Plan(placement))
    assert_same_weights(on_gpu, on_cpu)


@pytest.mark.parametrize("placement", ["local", "sharded"])
def test_a_step_never_waits_for_the_gpu(shop_job, tmp_path, one_nccl_rank, placement, monkeypatch):
    step = Learner.step

    def strict_step(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Learner, "step", strict_step)
    config = shop_job.config.with_overrides({("training", "precision"): "bfloat16"})
    histories = [
        run(shop_job, tmp_path / name, one_nccl_rank, plan=Plan(placement), config=config)[1]
        for name in ("once", "again")
    ]
    once, again = ([evaluation.loss for evaluation in history] for history in histories)
    assert once == again
    assert once[-1] < once[0]


def test_a_saved_network_scores_as_on_the_cpu(shop_job, tmp_path):
    job, history = run(shop_job, tmp_path, Workers(GPU))
    weights, data = Checkpoints(tmp_path).folder(history[-1]), job.data
    on_cpu, on_gpu = (
        NetworkModel(weights, data.profile, job.config, StatisticsStore(data.id_stats), device)
        for device in (torch.device("cpu"), GPU)
    )
    block = data.valid.block()
    torch.testing.assert_close(on_gpu.scores(block), on_cpu.scores(block), rtol=1e-4, atol=1e-4)
