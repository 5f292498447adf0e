"""Joins the cluster that the command runs in, or starts a Ray of its own and stops it again."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tabray.cluster.reaper import reaping
from tabray.errors import InputError
from tabray.machine.capacity import available_cpus, total_memory
from tabray.machine.hardware import current_hardware, current_threads, usable_gpus
from tabray.storage import Location

# Ray reads these when it is imported or started. A user's own values win.
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # Tune's newer reporter prints even with `verbose=0`
    "RAY_COLOR_PREFIX": "0",
    "RAY_TQDM_PATCH_PRINT": "0",  # or Ray replaces the built-in `print`
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` rebuilds the environment for each worker
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.3",  # a worker's report waits for the last to be read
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
_WITHOUT_PRESTARTING = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_OBJECT_STORE_SHARE = 0.2
_embedded = threading.Event()  # set while this process has a Ray of tabray's own


def is_in_cluster() -> bool:
    """Whether `ray job submit` has set an address, or a Python caller has connected already."""
    ray = sys.modules.get("ray")
    return bool(os.environ.get("RAY_ADDRESS")) or (ray is not None and ray.is_initialized())


def is_embedded() -> bool:
    """Whether tabray started the Ray that it is on, which then runs nobody else's work."""
    return _embedded.is_set()


def refuse_if_temporary(out: Location) -> None:
    """Refuses a path in the copy of a job's working directory, which Ray later deletes."""
    if isinstance(out, Path) and "working_dir_files" in out.resolve().parts:
        raise InputError(
            f"--out {out} is in the job's temporary folder, and would be lost. Give an s3:// "
            "address, or an absolute path on a disk that every node shares."
        )


def storage_options(folder: Location) -> dict[str, Any]:
    """The options by which a `RunConfig` of Ray Train or Tune stores into that folder."""
    if isinstance(folder, Path):
        return {"storage_path": str(folder)}
    return {"storage_path": folder.path, "storage_filesystem": folder.filesystem}


@contextmanager
def ray_session(
    n_workers: int = 1,
    log: Path = Path(os.devnull),
    only_for_tune: bool = False,
    on_import: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Joins Ray, or starts one whose CPUs are the current threads, or `n_workers` if more.

    `on_import` is called once Ray is imported. Tune's actors cannot use prestarted processes.
    """
    embedded = not is_in_cluster()
    settings = _SETTINGS | (_EMBEDDED_SETTINGS if embedded else {})
    settings |= _WITHOUT_PRESTARTING if only_for_tune else {}
    with ExitStack() as stack:
        stack.enter_context(environment({k: os.environ.get(k, v) for k, v in settings.items()}))
        import ray

        from tabray.cluster.logs import logging_to

        if (
            os.environ.get("RAY_ADDRESS", "").startswith("ray://")
            or ray.util.client.ray.is_connected()
        ):
            raise InputError(
                "tabray cannot work through Ray Client (a ray:// address), since Ray Data and Ray "
                "Train do not. Run it on the cluster, with `ray job submit`."
            )
        stack.enter_context(logging_to(log))
        on_import()
        if not ray.is_initialized():
            if not faulthandler.is_enabled():  # Ray would, and fail on a stderr that is no file
                faulthandler.enable(2, all_threads=False)
            marks = stack.enter_context(reaping()) if embedded else None
            stack.callback(ray.shutdown)
            with _sigterm_kept():
                if marks:
                    _embedded.set()
                    stack.callback(_embedded.clear)
                    _start(n_workers, marks)
                else:
                    ray.init()
        yield


def embedded_cpus(n_workers: int) -> int:
    """The CPUs of a Ray that the command starts."""
    if current_hardware().threads:
        return current_threads()
    return min(available_cpus(), max(current_threads(), n_workers))


def _start(n_workers: int, marks: Mapping[str, str]) -> None:
    import ray

    cpus, gpus = embedded_cpus(n_workers), usable_gpus()
    # Ray sets these for each worker from its share, unless the worker inherits them.
    changes: dict[str, str | None] = dict.fromkeys(_THREAD_COUNTS)
    if not gpus:
        changes["CUDA_VISIBLE_DEVICES"] = ""
    with environment({**marks, **changes}):
        ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=int(total_memory() * _OBJECT_STORE_SHARE),
            include_dashboard=False,
        )


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Sets environment variables for the block. None removes one."""

    def change(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    change(changes)
    try:
        yield
    finally:
        change(before)


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Restores the SIGTERM handler, which `ray.init` replaces with one that aborts."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
