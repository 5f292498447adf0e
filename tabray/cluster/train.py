"""Runs the training loop on Ray Train's workers: gloo on CPUs, NCCL on GPUs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import psutil
import ray.train
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, UserCallback
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from tabray.cluster.errors import is_worth_retrying
from tabray.cluster.gpus import hiding_others_gpus
from tabray.cluster.nodes import count_room_for, working_nodes
from tabray.cluster.private import AbortsOnCtrlC
from tabray.cluster.progress import Progress
from tabray.cluster.session import storage_options
from tabray.engine.resources import hardware_of
from tabray.formats.records import as_stored
from tabray.logs import logger
from tabray.machine.hardware import using
from tabray.storage import Location
from tabray.training.history import Evaluation, log_latest
from tabray.training.job import TrainingJob

_RESTARTS, _RESTARTS_WITH_NODES = 3, 20
_FAILED_STARTS = 1  # that Ray Train retries, before the free resources are counted again


class _Trainer(AbortsOnCtrlC, TorchTrainer):
    def fit(self) -> Any:
        try:
            return super().fit()
        except KeyboardInterrupt:
            self.abort()  # or its workers would go on, in a Ray that outlasts the call
            raise


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_prepare_worker)
        super().on_start(worker_group, backend_config)


class _Config(TorchConfig):
    backend_cls = _Backend


def _prepare_worker() -> None:
    """Points gloo at the address that Ray uses. It would go by the host's name, often 127.0.1.1."""
    os.environ.update(hiding_others_gpus())
    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


class _FailFast(UserCallback):
    """Raises errors that a retry cannot mend: Ray Train retries a worker's, not a callback's."""

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if not is_worth_retrying(error):
                raise error


def train_on_workers(
    job: TrainingJob,
    share: dict[str, float],
    progress: Progress,
    storage: Location,
    fewest: int | None = None,
) -> None:
    """Runs the loop on Ray Train. When a worker or server is lost, all start again and resume.

    Where nodes come and go, it trains on as many workers as there is room for, down to `fewest`.
    """
    arguments = {"job": job, "progress": progress, "hardware": hardware_of(share)}
    most, seen = job.plan.n_workers, set(working_nodes())
    while True:
        try:
            _trainer(arguments, share, storage, fewest, most).fit()
            return
        except ControllerError as error:
            if not type(error.controller_failure).__name__.startswith("WorkerGroupStartup"):
                raise
        # Ray Train counts a node's whole resources, so it would wait for those that others hold.
        seen |= (alive := set(working_nodes()))
        if seen - alive and (fewest or most) <= (room := count_room_for(share)) < most:
            logger.info(f"  The nodes that are left have room for {room} worker(s)")
            most = room


def _trainer(
    arguments: dict[str, Any],
    share: dict[str, float],
    storage: Location,
    fewest: int | None,
    most: int,
) -> _Trainer:
    is_elastic = fewest is not None and fewest < most
    n_workers: Any = (fewest, most) if is_elastic else most
    failures = FailureConfig(
        _RESTARTS_WITH_NODES if fewest else _RESTARTS,
        controller_failure_limit=_FAILED_STARTS if is_elastic else -1,  # type: ignore[call-arg]
    )
    return _Trainer(
        _work,
        train_loop_config=arguments,
        torch_config=_Config(),
        scaling_config=ScalingConfig(
            num_workers=n_workers, use_gpu="GPU" in share, resources_per_worker=share
        ),
        run_config=RunConfig(
            failure_config=failures,
            callbacks=[_FailFast()],  # type: ignore[list-item]
            **storage_options(storage),
        ),
    )


def _work(arguments: dict[str, Any]) -> None:
    from tabray.cluster.servers import open_servers
    from tabray.training.checkpoints import Checkpoints
    from tabray.training.loop import train
    from tabray.training.workers import Workers

    job, progress = arguments["job"], arguments["progress"]
    workers = Workers.of_process_group(get_device())
    job = replace(job, plan=replace(job.plan, n_workers=workers.count))

    def report(history: Sequence[Evaluation]) -> None:
        if workers.rank == 0:
            log_latest(job.data.error_name, history)
        # Without a checkpoint: tabray's are sharded, and resume on any number of workers.
        ray.train.report(as_stored(history[-1]))

    with (
        using(arguments["hardware"]),
        progress.reporting(),
        open_servers(job, workers, progress) as (servers, statistics_shards),
    ):
        if workers.rank == 0 and (history := Checkpoints(job.checkpoints).history()):
            logger.info(f"  Resuming on {workers.count} worker(s) from {history[-1].done:.0%}")
        train(job, workers, report, servers, statistics_shards)
