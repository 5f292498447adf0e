"""`tabray profile`: what tabray makes of a table, without training."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tabray.config.job import Job
from tabray.pipeline.run import open_engine
from tabray.pipeline.run_folder import RunFolder
from tabray.preprocess.csv_cells import hold_csv_cells
from tabray.preprocess.log import prepare_log
from tabray.preprocess.log_columns import read_log
from tabray.preprocess.profile import profile_table
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import TableContext, open_sources
from tabray.report.log_summary import LogSummary
from tabray.report.table_summary import TableSummary


def profile(job: Job) -> TableSummary | LogSummary:
    sources = open_sources(job)
    with (
        TemporaryDirectory(prefix="tabray-") as scratch,
        open_engine(job, sources, RunFolder(Path(scratch))) as engine,
    ):
        run = hold_csv_cells(TableContext(job, sources, engine))
        if job.table.is_log:
            return prepare_log(run, read_log(run)).summary
        return profile_table(run, read_and_split(run)).summary
