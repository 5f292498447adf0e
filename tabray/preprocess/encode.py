"""Encodes a table once for any number of models and trials: combinations, and their statistics."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from tabray.config.job import Job
from tabray.engine.protocol import Engine, run_one
from tabray.features.block import Block
from tabray.features.class_counts import class_keys
from tabray.features.combinations import choose_combinations
from tabray.features.encoder import index_new_rows, index_training_rows
from tabray.features.id_stats import IdStats
from tabray.features.profile import Profile
from tabray.features.rows import Handle, Rows
from tabray.formats.records import identity
from tabray.preprocess.context import TableContext
from tabray.preprocess.id_stats import gather_id_stats
from tabray.preprocess.profile import ProfiledTable
from tabray.report.table_summary import TableSummary
from tabray.table.split import Part
from tabray.training.job import TrainingData

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedTable:
    """A table that is ready to train on."""

    summary: TableSummary
    data: TrainingData  # the training and validation rows, encoded
    rows: Rows  # every row, the test rows too, only parsed
    sample: Block  # of the training rows
    identity: str  # of all that decides the encoded rows


def encode_table(run: TableContext, table: ProfiledTable, n_combinations: int) -> PreparedTable:
    """Chooses combinations of columns, and looks every row up in the id statistics."""
    job, engine, profile = run.job, run.engine, table.summary.profile
    logger.info("Choosing combinations of columns")
    keys = run_one(engine, partial(choose_combinations, table.sample, profile, n_combinations))
    of_classes = [] if job.resumes_format_1 else class_keys(profile)
    gathered = gather_id_stats(
        table.rows, keys + of_classes, profile.labels, job.run.max_ids, engine
    )
    profile = replace(profile, keys=(*profile.keys, *(key for key, _ in gathered)))
    id_stats = (*table.id_stats, *(handle for _, handle in gathered))
    logger.info(f"Encoding, with {len(keys)} combinations")
    data, summary = index_rows(table.rows, profile, id_stats, engine), table.summary
    digest = table_identity(job, profile, table.checksum)
    return PreparedTable(replace(summary, profile=profile), data, table.rows, table.sample, digest)


def table_identity(job: Job, profile: Profile, checksum: int) -> str:
    """What must be the same for a run to resume. Released runs hold such digests."""
    layout = (profile.fields, profile.time, [key.key for key in profile.keys])
    tasks = [(label.task, label.loss) for label in profile.labels]
    return identity(checksum, layout, tasks, job.run.seed, job.run.max_ids)


def index_rows(
    rows: Rows, profile: Profile, id_stats: tuple[Handle[IdStats], ...], engine: Engine
) -> TrainingData:
    """The training and validation rows, each with its indices in the id statistics."""

    def index(part: Part, table: pa.Table) -> pa.Table:
        block, known = Block.from_arrow(table).labelled(part), [handle.get() for handle in id_stats]
        if part == Part.TRAIN:
            return index_training_rows(block, profile, known).to_arrow()
        return index_new_rows(block, profile, [stats.totals for stats in known]).to_arrow()

    train, valid = (engine.map(rows, partial(index, p)) for p in (Part.TRAIN, Part.VALID))
    return TrainingData(profile, id_stats, train, valid)
