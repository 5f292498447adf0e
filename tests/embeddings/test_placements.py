import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from tabray.embeddings import shard
from tabray.embeddings.local import LocalStore
from tabray.embeddings.plain import PlainTable
from tabray.embeddings.sharded import ShardedStore
from tests.embeddings import contract

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_local(tmp_path):
    contract.check(LocalStore, tmp_path)


def test_local_in_plain_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "_new_table", PlainTable)
    contract.check(LocalStore, tmp_path)


def test_sharded_and_each_layout_resumes_the_one_before(tmp_path, pytestconfig):
    for world in "123":
        (tmp_path / world).mkdir()
    contract.check(LocalStore, tmp_path / "1")
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", contract.__name__, str(rank), tmp_path],
            cwd=pytestconfig.rootpath,
            env={**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK},
        )
        for rank in range(3)
    ]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    contract.check_resumes(LocalStore, tmp_path / "3")


@needs_cuda
def test_local_on_a_gpu(tmp_path):
    contract.check(LocalStore, tmp_path, torch.device("cuda"))


@needs_cuda
def test_sharded_under_nccl(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", LOOPBACK)
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device)
    try:
        contract.check(ShardedStore, tmp_path, device)
    finally:
        dist.destroy_process_group()


@needs_cuda
@pytest.mark.parametrize("n", [0, 1, 4096])
def test_local_on_a_gpu_is_repeatable_and_never_waits(n):
    device = torch.device("cuda")
    ids, gradients = ([table.to(device) for table in part] for part in contract.batch(n, 0))
    stores = [LocalStore(contract.SHAPES, 0, device) for _ in range(2)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for store in stores * 3:
            store.pull(ids)
            store.push(ids, gradients, contract.UPDATE)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    contract.assert_same(*map(contract.every_row, stores))
