"""Prepares an update's rows. Columns, classes, scales and combinations stay, and the ids grow."""

import logging
from dataclasses import replace

from tabray.features.id_stats import IdStats, extend_id_stats
from tabray.features.rows import Rows
from tabray.formats.records import identity
from tabray.models.network.model import load_totals
from tabray.models.saved import SavedModel
from tabray.preprocess.context import TableContext
from tabray.preprocess.encode import PreparedTable, index_rows, table_identity
from tabray.preprocess.id_stats import gather_id_stats
from tabray.preprocess.profile import count_rows
from tabray.preprocess.read import Layout, ParsedTable
from tabray.report.table_summary import TableSummary, describe_table
from tabray.table.options import CsvOptions
from tabray.table.split import Part
from tabray.training.job import TrainingData

logger = logging.getLogger(__name__)


def layout_of(earlier: SavedModel, csv: CsvOptions) -> Layout:
    """How the earlier run read its table."""
    return Layout(earlier.profile.fields.spelled(csv), earlier.targets(csv), {})


def extend_table(run: TableContext, table: ParsedTable, earlier: SavedModel) -> PreparedTable:
    """Adds the new training rows to the earlier run's id statistics, and encodes them."""
    counts, _ = count_rows(run, table)
    n_rows, targets = int(counts.rows[Part.TRAIN]), table.layout.targets
    logger.info(f"Counting ids in {n_rows:,} new training rows")
    data = extend_rows(run, table.rows, n_rows, earlier)
    summary = TableSummary.of(data.profile, targets, counts, {})
    summary = replace(summary, warnings=table.layout.warnings)
    if group := earlier.profile.fields.group:
        warning = f'The earlier run may have trained on test groups of "{group.name}".'
        summary = replace(summary, leaks={targets[0].name: [warning]})
    logger.info(describe_table(summary))
    digest = identity(table_identity(run.job, data.profile, counts.checksum), earlier.target_specs)
    return PreparedTable(summary, data, table.rows, table.sample, digest)


def extend_rows(run: TableContext, rows: Rows, n_rows: int, earlier: SavedModel) -> TrainingData:
    """The new rows, encoded with statistics over the old rows and themselves."""
    old, weights, max_ids = earlier.profile, earlier.files.verified("network"), run.job.run.max_ids

    def extend(index: int, new: IdStats) -> IdStats:
        key, (totals,) = old.keys[index], load_totals(weights, [index])
        n_added = 0 if key.capped else max(0, max_ids - key.n_values)
        return extend_id_stats(totals, new, n_added, len(old.labels))

    keys = [key.key for key in old.keys]
    gathered = gather_id_stats(rows, keys, old.labels, max_ids, run.engine, extend)
    grown = tuple(
        replace(new, typical_log_count=key.typical_log_count, capped=key.capped)
        for key, (new, _) in zip(old.keys, gathered, strict=True)
    )
    profile = replace(old, n_rows=n_rows, keys=grown, n_updates=old.n_updates + 1)
    return index_rows(rows, profile, tuple(handle for _, handle in gathered), run.engine)
