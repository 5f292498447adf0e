"""Choosing and starting an engine. Ray is imported only once it is chosen."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tabray.cluster.session import is_in_cluster, ray_session
from tabray.config.job import Job
from tabray.engine.local import LocalEngine
from tabray.engine.protocol import Engine
from tabray.engine.resources import Resources
from tabray.errors import plain_interrupts
from tabray.machine.capacity import total_memory
from tabray.machine.hardware import using
from tabray.pipeline.run_folder import RunFolder
from tabray.preprocess.sources import Sources
from tabray.storage import copy_file, writing

logger = logging.getLogger(__name__)

# In one process, the parsed rows, their encoding and CatBoost's copy are all in memory at once.
_MEMORY_PER_TABLE_BYTE = 12


def check_workers(job: Job) -> None:
    """Refuses more workers than this machine can run. A cluster is asked once it is joined."""
    if not is_in_cluster():
        with using(job.run.hardware):
            _check_workers(job, Resources.of_this_machine().allowed())


def _check_workers(job: Job, resources: Resources) -> None:
    resources.check_workers(job.run.workers)
    resources.check_workers(job.run.n_trial_workers, "--trial-workers x --trials-at-once =")


@contextmanager
def open_engine(
    job: Job, sources: Sources, folder: RunFolder, needs_ray: bool = False
) -> Iterator[Engine]:
    """Starts the engine that `--engine` names, or by default Ray only if the job needs it."""
    fits = sources.n_bytes * _MEMORY_PER_TABLE_BYTE < total_memory()
    is_small_job = fits and not (needs_ray or job.run.needs_processes or is_in_cluster())
    if job.run.engine == "local" or (job.run.engine == "auto" and is_small_job):
        with using(job.run.hardware), plain_interrupts():
            yield LocalEngine()
        return
    is_joining = is_in_cluster()
    logger.info(f"{'Joining' if is_joining else 'Starting'} Ray; its output goes to {folder.log}")
    with writing(folder.log) as log, ExitStack() as stack:
        if log != folder.log and folder.log.exists():
            copy_file(folder.log, log)  # an object on S3 cannot be appended to
        stack.enter_context(using(job.run.hardware, is_joining))
        stack.enter_context(ray_session(max(job.run.workers, job.run.n_trial_workers), log))
        from tabray.cluster.engine import connect

        with connect(folder.work / "train") as engine:
            _check_workers(job, engine.resources)
            if isinstance(folder.lock, Path) and folder.lock.exists() and is_joining:
                engine.check_sees(
                    folder.lock,
                    f"Other nodes of the cluster cannot see {folder.path}. Give --out an s3:// "
                    "address, or a path on a disk that every node shares.",
                )
            yield engine
