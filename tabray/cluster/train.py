"""Runs the training loop on Ray Train's workers: gloo on CPUs, NCCL on GPUs."""

from pathlib import Path
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device

from tabray.cluster.mailbox import Mailbox
from tabray.report.progress import training_reporter
from tabray.training.job import TrainingJob

_MAX_RESTARTS = 3


class _Trainer(TorchTrainer):
    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's would turn Ctrl-C into a successful exit, and stay in place after training."""


def train_on_workers(
    job: TrainingJob, share: dict[str, float], mailbox: Mailbox, storage: Path
) -> None:
    """When a worker or a server is lost, Ray Train starts all again, and the loop resumes."""
    _Trainer(
        _work,
        train_loop_config={"job": job, "mailbox": mailbox, "threads": int(share["CPU"])},
        scaling_config=ScalingConfig(
            num_workers=job.plan.n_workers, use_gpu="GPU" in share, resources_per_worker=share
        ),
        run_config=RunConfig(
            storage_path=str(storage), failure_config=FailureConfig(max_failures=_MAX_RESTARTS)
        ),
    ).fit()


def _work(config: dict[str, Any]) -> None:
    import torch

    from tabray.cluster.servers import open_servers
    from tabray.training.checkpoints import Checkpoints
    from tabray.training.loop import train
    from tabray.training.workers import Workers

    job, mailbox = config["job"], config["mailbox"]
    torch.set_num_threads(config["threads"])
    workers = Workers.of_process_group(get_device())
    report = training_reporter(mailbox.say) if workers.rank == 0 else lambda history: None
    if workers.rank == 0 and (history := Checkpoints(job.checkpoints).history()):
        mailbox.say(f"  A worker or server was lost. Resuming from {history[-1].done:.0%}")
    with mailbox.metered(), open_servers(job, workers, mailbox) as servers:
        train(job, workers, report, servers)
