"""`tabray profile`: what tabray makes of a table, without training."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from tabray.report.findings import Findings
from tabray.workflows.engines import open_engine
from tabray.workflows.job import Job
from tabray.workflows.run_folder import RunFolder
from tabray.workflows.sources import open_sources
from tabray.workflows.survey import survey


def profile(job: Job, say: Callable[[str], None]) -> Findings:
    sources = open_sources(job)
    with (
        TemporaryDirectory(prefix="tabray-") as scratch,
        open_engine(job, sources, RunFolder(Path(scratch)), say) as engine,
    ):
        return survey(job, sources, engine).findings
