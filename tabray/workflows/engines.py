"""Choosing and starting an engine. Ray is imported only once it is chosen."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tabray.cluster.resources import Resources
from tabray.cluster.session import is_in_cluster, output_to, ray_session
from tabray.errors import plain_interrupts
from tabray.machine.capacity import total_memory
from tabray.machine.hardware import using
from tabray.storage import copy_file, writing
from tabray.workflows.engine import Engine, LocalEngine
from tabray.workflows.job import Job
from tabray.workflows.run_folder import RunFolder
from tabray.workflows.sources import Sources

if TYPE_CHECKING:
    from tabray.cluster.engine import RayEngine

# In one process, the parsed rows, their encoding and CatBoost's copy are all in memory at once.
_MEMORY_PER_TABLE_BYTE = 12


def check_workers(job: Job) -> None:
    """Before anything is started. A cluster is asked once it is joined."""
    if not is_in_cluster():
        with using(job.run.hardware):
            _check_workers(job, Resources.of_this_machine().allowed())


def _check_workers(job: Job, resources: Resources) -> None:
    resources.check_workers(job.run.workers)
    resources.check_workers(job.run.n_trial_workers, "--trial-workers x --trials-at-once =")


@contextmanager
def open_engine(
    job: Job, sources: Sources, folder: RunFolder, say: Callable[[str], None]
) -> Iterator[Engine]:
    fits = sources.n_bytes * _MEMORY_PER_TABLE_BYTE < total_memory()
    is_small_job = not job.run.needs_processes and not is_in_cluster() and fits
    if job.run.engine == "local" or (job.run.engine == "auto" and is_small_job):
        with using(job.run.hardware), plain_interrupts():
            yield LocalEngine(say)
    else:
        with open_ray_engine(job, folder, say) as engine:
            yield engine


@contextmanager
def open_ray_engine(
    job: Job, folder: RunFolder, say: Callable[[str], None]
) -> Iterator["RayEngine"]:
    is_joining = is_in_cluster()
    say(f"{'Joining' if is_joining else 'Starting'} Ray; its output goes to {folder.log}")
    with writing(folder.log) as log, ExitStack() as stack:
        if log != folder.log and folder.log.exists():
            copy_file(folder.log, log)  # an object on S3 cannot be appended to
        stack.enter_context(output_to(log))
        stack.enter_context(using(job.run.hardware, is_joining))
        stack.enter_context(ray_session(max(job.run.workers, job.run.n_trial_workers)))
        from tabray.cluster.engine import connect

        with connect(say, folder.work / "train") as engine:
            _check_workers(job, engine.resources)
            if isinstance(folder.lock, Path) and folder.lock.exists() and is_joining:
                engine.check_sees(
                    folder.lock,
                    f"Other nodes of the cluster cannot see {folder.path}. Give --out an s3:// "
                    "address, or a path on a disk that every node shares.",
                )
            yield engine
