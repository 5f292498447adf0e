"""Starts a run: takes its folder, starts its engine, and publishes its results at the end."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tabray.config.job import Job
from tabray.engine.protocol import CpuMeter
from tabray.formats.documents import FORMAT
from tabray.models import FAMILIES
from tabray.models.family import FitTask
from tabray.models.saved import SavedModel
from tabray.models.writer import ModelWriter
from tabray.pipeline.engines import check_workers, open_engine
from tabray.pipeline.run_folder import RunFolder, open_run_folder
from tabray.preprocess.context import TableContext
from tabray.preprocess.encode import PreparedTable
from tabray.preprocess.sources import Sources
from tabray.storage import Location

logger = logging.getLogger(__name__)

_FORMAT_FILE = "format.json"  # beside a run's trials or checkpoints; format 1 wrote none


@dataclass(frozen=True)
class RunContext(TableContext):
    """What every step of a run is given."""

    folder: RunFolder
    model: ModelWriter
    cpu: CpuMeter

    def task(
        self, table: PreparedTable, family: str, earlier: SavedModel | None = None, **changes: Any
    ) -> FitTask:
        """The task of training that family on the table, into the run's model."""
        task = FitTask(
            data=table.data,
            identity=table.identity,
            seed=self.job.run.seed,
            engine=self.engine,
            folder=self.model.folder_for(family),
            checkpoints=self.folder.checkpoints / family,
            scratch=self.folder.work / "scratch",
            workers=self.job.run.worker_options,
            earlier=earlier,
        )
        return replace(task, **changes)


@contextmanager
def start_run(job: Job, sources: Sources, is_search: bool = False) -> Iterator[RunContext]:
    """Opens the folder and the engine. Results appear only if the block ends without an error."""
    check_workers(job)
    for name in job.run.extra_baseline:
        FAMILIES[name].library_errors()  # refuses now if it is not installed
    with ExitStack() as stack:
        folder = stack.enter_context(open_run_folder(job.paths.out, is_search and job.run.resume))
        engine = stack.enter_context(open_engine(job, sources, folder, needs_ray=is_search))
        stored = (folder.trials, "*.journal") if is_search else (folder.checkpoints, "network/*")
        job = replace(job, resumes_format_1=_was_begun_in_format_1(*stored))
        yield RunContext(job, sources, engine, folder, ModelWriter(folder.model), CpuMeter(engine))


def _was_begun_in_format_1(progress: Location, pattern: str) -> bool:
    """Whether `pattern` finds unmarked trials or checkpoints in `progress`. Marks new ones."""
    if not (progress / _FORMAT_FILE).exists():
        if any(progress.glob(pattern)):
            logger.info(
                "An earlier version began this run, so it goes on with that version's defaults"
            )
            return True
        progress.mkdir(parents=True, exist_ok=True)
        (progress / _FORMAT_FILE).write_bytes(b'{"format": %d}' % FORMAT)
    return False
