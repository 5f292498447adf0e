"""Starts a run: takes its folder, starts its engine, and publishes its results at the end."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tabray.cluster.background import ray_in_background
from tabray.cluster.session import embedded_cpus, is_in_cluster, ray_session
from tabray.config.job import Job
from tabray.engine.local import LocalEngine
from tabray.engine.protocol import CpuMeter, Engine
from tabray.engine.resources import Resources
from tabray.errors import plain_interrupts
from tabray.formats.records import FORMAT
from tabray.logs import logger
from tabray.machine.capacity import total_memory
from tabray.machine.hardware import using
from tabray.models import FAMILIES, family_of
from tabray.models.family import FitTask
from tabray.models.saved import SavedModel
from tabray.models.writer import ModelWriter
from tabray.pipeline.run_folder import FORMAT_FILE, RunFolder, open_run_folder
from tabray.preprocess.encode import PreparedTable
from tabray.preprocess.log import PreparedLog
from tabray.preprocess.sources import Sources, TableContext
from tabray.storage import Location, copy_file, writing

_SMALL_SEARCH_BYTES = 64 << 20  # of a table that is prepared before Ray's tasks would have started


@dataclass(frozen=True)
class RunContext(TableContext):
    """What every step of a run is given."""

    folder: RunFolder
    model: ModelWriter
    cpu: CpuMeter
    wait_for_ray: Callable[[], None] = lambda: None  # which a small search starts in the background

    def task(
        self,
        table: PreparedTable | PreparedLog,
        name: str,
        earlier: SavedModel | None = None,
        **changes: Any,
    ) -> FitTask:
        """The task of training the model of that name on the table, into the run's model."""
        task = FitTask(
            data=table.data,
            identity=table.identity,
            seed=self.job.options.seed,
            engine=self.engine,
            folder=self.model.folder_for(name),
            checkpoints=self.folder.checkpoints / name,
            scratch=self.folder.work / "scratch",
            workers=self.job.options.worker_options,
            earlier=earlier,
            model_name=None if name == family_of(name) else name,
        )
        return replace(task, **changes)


@contextmanager
def start_run(job: Job, sources: Sources, is_search: bool = False) -> Iterator[RunContext]:
    """Opens the folder and the engine. Results appear only if the block ends without an error."""
    check_workers(job)
    for name in job.options.extra_baseline:
        FAMILIES[name].library_errors()  # refuses now if it is not installed
    with ExitStack() as stack:
        folder = stack.enter_context(
            open_run_folder(job.paths.out, is_search and job.options.resume)
        )
        if is_search and _is_small_search(job, sources):
            engine, wait_for_ray = stack.enter_context(_beside_ray(job, folder))
        else:
            engine = stack.enter_context(open_engine(job, sources, folder, needs_ray=is_search))
            wait_for_ray = RunContext.wait_for_ray
        stored = (folder.trials, "*.journal") if is_search else (folder.checkpoints, "network/*")
        n_workers = job.options.trial_workers if is_search else job.options.workers
        job = _as_begun(
            replace(job, is_search=is_search, n_gpus=n_workers * (engine.device == "cuda")), *stored
        )
        model, cpu = ModelWriter(folder.model), CpuMeter(engine)
        yield RunContext(job, sources, engine, folder, model, cpu, wait_for_ray)


def _as_begun(job: Job, progress: Location, pattern: str) -> Job:
    """The job with what its defaults depended on when `progress` was begun. Marks a new one.

    Format 1 left no mark beside the trials or checkpoints that `pattern` finds.
    """
    if (mark := progress / FORMAT_FILE).exists():
        with suppress(ValueError):  # it was cut short, so nothing was trained
            return replace(job, n_gpus=json.loads(mark.read_bytes()).get("n_gpus", 0))
    elif any(progress.glob(pattern)):
        logger.info("An earlier version began this run, so it goes on with that version's defaults")
        return replace(job, resumes_format_1=True)
    progress.mkdir(parents=True, exist_ok=True)
    mark.write_bytes(json.dumps({"format": FORMAT, "n_gpus": job.n_gpus}).encode())
    return job


def check_workers(job: Job) -> None:
    """Refuses more workers than this machine can run. A cluster is asked once it is joined."""
    if not is_in_cluster():
        with using(job.options.hardware):
            _check_workers(job, Resources.of_this_machine().allowed())


def _check_workers(job: Job, resources: Resources) -> None:
    resources.check_workers(job.options.workers)
    resources.check_workers(job.options.n_trial_workers, "--trial-workers x --trials-at-once =")


@contextmanager
def open_engine(
    job: Job, sources: Sources, folder: RunFolder, needs_ray: bool = False
) -> Iterator[Engine]:
    """Starts the engine that `--engine` names, or by default Ray only if the job needs it."""
    fits = sources.working_bytes < total_memory()
    needs_ray |= bool(job.options.cv) and job.options.threads != 1  # for folds side by side
    is_small_job = fits and not (needs_ray or job.options.needs_processes or is_in_cluster())
    if job.options.engine == "local" or (job.options.engine == "auto" and is_small_job):
        with using(job.options.hardware), plain_interrupts():
            yield LocalEngine()
        return
    is_joining = is_in_cluster()
    with _ray_log(folder) as log, ExitStack() as stack:
        stack.enter_context(using(job.options.hardware, is_joining))
        stack.enter_context(ray_session(max(job.options.workers, job.options.n_trial_workers), log))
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


def _is_small_search(job: Job, sources: Sources) -> bool:
    options = job.options
    is_spread = options.needs_processes or options.trial_workers > 1 or is_in_cluster()
    return options.engine == "auto" and not is_spread and sources.n_bytes <= _SMALL_SEARCH_BYTES


@contextmanager
def _beside_ray(job: Job, folder: RunFolder) -> Iterator[tuple[Engine, Callable[[], None]]]:
    """An engine in this process, and a wait for the Ray that starts meanwhile for the trials."""
    n_workers = job.options.n_trial_workers
    with _ray_log(folder) as log, using(job.options.hardware):
        engine = LocalEngine(embedded_cpus(n_workers))
        with ray_in_background(n_workers, log) as wait_for_ray:
            yield engine, wait_for_ray


@contextmanager
def _ray_log(folder: RunFolder) -> Iterator[Path]:
    verb = "Joining" if is_in_cluster() else "Starting"
    logger.info(f"{verb} Ray; its output goes to {folder.log}")
    with writing(folder.log) as log:
        if log != folder.log and folder.log.exists():
            copy_file(folder.log, log)  # an object on S3 cannot be appended to
        yield log
