"""Runs the training loop on Ray Train's workers: gloo on CPUs, NCCL on GPUs."""

from pathlib import Path
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device

from tabray.cluster.mailbox import Mailbox
from tabray.report.progress import training_reporter
from tabray.training.job import TrainingJob

_MAX_RESTARTS = 3


def train_on_workers(
    job: TrainingJob, n_workers: int, share: dict[str, float], mailbox: Mailbox, storage: Path
) -> None:
    """When a worker is lost, Ray Train starts all again, and the loop resumes by itself."""
    TorchTrainer(
        _work,
        train_loop_config={"job": job, "mailbox": mailbox, "threads": int(share["CPU"])},
        scaling_config=ScalingConfig(
            num_workers=n_workers, use_gpu="GPU" in share, resources_per_worker=share
        ),
        run_config=RunConfig(
            storage_path=str(storage), failure_config=FailureConfig(max_failures=_MAX_RESTARTS)
        ),
    ).fit()


def _work(config: dict[str, Any]) -> None:
    import torch

    from tabray.training.loop import train
    from tabray.training.workers import Workers

    mailbox: Mailbox = config["mailbox"]
    torch.set_num_threads(config["threads"])
    workers = Workers.of_process_group(get_device())
    report = training_reporter(mailbox.say) if workers.rank == 0 else lambda history: None
    with mailbox.metered():
        train(config["job"], workers, report)
