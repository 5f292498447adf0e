"""Training one job on several processes, without Ray. Run as a script, this is one of them."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file

from tabray.embeddings.files import MappedRows
from tabray.storage import fetched
from tabray.training.checkpoints import NETWORK_FILE, Checkpoints
from tabray.training.loop import train
from tabray.training.plan import Plan
from tabray.training.workers import Workers
from tests.embeddings.contract import every_row

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def train_on_processes(job, n_workers, scratch):
    job = replace(job, plan=Plan("sharded", n_workers))
    (scratch / "job.pickle").write_bytes(pickle.dumps(job))
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, scratch, str(rank), str(n_workers)],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK},
        )
        for rank in range(n_workers)
    ]
    try:
        statuses = [rank.wait(timeout=300) for rank in ranks]
        assert statuses == [0] * n_workers, statuses
    finally:
        for rank in ranks:
            rank.kill()


def last_weights(job):
    """The dense weights and every embedding row of the job's latest checkpoint."""
    checkpoints = Checkpoints(job.checkpoints)
    folder = checkpoints.folder(checkpoints.history()[-1])
    return load_file(fetched(folder / NETWORK_FILE)), every_row(
        MappedRows(folder, job.tables), job.tables
    )


def assert_same_weights(job, other):
    torch.testing.assert_close(last_weights(job), last_weights(other), rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    scratch, rank, world = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    meeting = dist.FileStore(str(scratch / f"meeting-{world}"), world)
    dist.init_process_group(
        "gloo", store=meeting, rank=rank, world_size=world, timeout=timedelta(seconds=120)
    )
    job = pickle.loads((scratch / "job.pickle").read_bytes())
    train(job, Workers.of_process_group(torch.device("cpu")), lambda history: None)
    dist.destroy_process_group()
