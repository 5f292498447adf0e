"""Joins the cluster that the command runs in, or starts a Ray of its own and stops it again."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import psutil

from tabray.cluster.machine import available_cpus, total_memory
from tabray.errors import InputError
from tabray.storage import Location

# Ray reads these when it is imported or started. A user's own values win.
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` rebuilds the environment for each worker
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "15",  # then it counts the nodes again, and retries
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
_EMBEDDED_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
    "RAY_worker_niceness": "0",
    # No dashboard reads these, and whatever holds up one worker holds up all that wait for it.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "60000",
    # Look for new log files every other second, instead of ten times in each.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "2",
}
_OBJECT_STORE_SHARE = 0.2


def is_in_cluster() -> bool:
    """`ray job submit` sets the address; a caller from Python may have connected already."""
    ray = sys.modules.get("ray")
    return bool(os.environ.get("RAY_ADDRESS")) or (ray is not None and ray.is_initialized())


def refuse_if_temporary(out: Location) -> None:
    """A job with a working directory runs in a copy of it, which Ray later deletes."""
    if isinstance(out, Path) and "working_dir_files" in out.resolve().parts:
        raise InputError(
            f"--out {out} is in the job's temporary folder, and would be lost. Give an s3:// "
            "address, or an absolute path on a disk that every node shares."
        )


def storage_options(folder: Location) -> dict[str, Any]:
    """For the `RunConfig` of Ray Train or Tune."""
    if isinstance(folder, Path):
        return {"storage_path": str(folder)}
    return {"storage_path": folder.path, "storage_filesystem": folder.filesystem}


@contextmanager
def ray_session() -> Iterator[None]:
    embedded = not is_in_cluster()
    with ExitStack() as stack:
        for name, value in (_SETTINGS | (_EMBEDDED_SETTINGS if embedded else {})).items():
            if name not in os.environ:
                os.environ[name] = value
                stack.callback(os.environ.pop, name)
        import ray

        if not ray.is_initialized():
            if embedded:
                stack.callback(_stop_embedded, ray.shutdown)
                cpus, store = available_cpus(), int(total_memory() * _OBJECT_STORE_SHARE)
                ray.init("local", num_cpus=cpus, object_store_memory=store, include_dashboard=False)
            else:
                stack.callback(ray.shutdown)
                ray.init()
        yield


def _stop_embedded(shutdown: Callable[[], None]) -> None:
    """On a busy machine a Ray worker can hang while it exits, and then outlives the rest."""
    started = psutil.Process().children(recursive=True)
    shutdown()
    for process in started:
        with suppress(psutil.Error):
            if process.is_running() and process.name().startswith("ray::"):
                process.kill()


@contextmanager
def output_to(log: Path) -> Iterator[None]:
    """By file descriptor, since much of Ray's noise comes from C++ and from child processes."""
    streams = {1: sys.stdout, 2: sys.stderr}
    saved = {number: os.dup(number) for number in streams}
    with log.open("ab") as file:
        for number, stream in streams.items():
            stream.flush()
            os.dup2(file.fileno(), number)
    try:
        # In a notebook, Python's own streams do not lead to those descriptors.
        with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
            yield
    finally:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            stream.flush()
        for number, stream in streams.items():
            stream.flush()
            os.dup2(saved[number], number)
            os.close(saved[number])
