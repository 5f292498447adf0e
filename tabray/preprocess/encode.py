"""Encodes a table once for any number of models and trials, afresh or as an earlier run did."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from tabray.config.job import Job
from tabray.engine.protocol import run_one
from tabray.features.aggregates.base import Sample
from tabray.features.aggregates.choice import aggregates_for
from tabray.features.aggregates.spec import Request
from tabray.features.block import Block
from tabray.features.class_counts import class_keys
from tabray.features.encoder import index_new_rows, index_training_rows
from tabray.features.id_stats import IdStats, Totals, extend_id_stats
from tabray.features.key_stats import KeyStats
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.formats.records import identity
from tabray.logs import logger
from tabray.models import family_of
from tabray.models.network.totals import load_totals
from tabray.models.saved import SavedModel
from tabray.preprocess.id_stats import gather_aggregates, gather_id_stats
from tabray.preprocess.profile import ProfiledTable, count_rows
from tabray.preprocess.queries import check_queries, sort_by_query
from tabray.preprocess.read import ParsedTable
from tabray.preprocess.sources import TableContext
from tabray.report.table_summary import TableSummary, describe_table
from tabray.table.split import Part
from tabray.training.job import TrainingData


@dataclass(frozen=True)
class PreparedTable:
    """A table that is ready to train on."""

    summary: TableSummary
    data: TrainingData  # the training and validation rows, encoded
    rows: Rows  # every row, the test rows too, only parsed
    sample: Block  # of the training rows
    identity: str  # of all that decides the encoded rows


def encode_table(
    run: TableContext,
    table: ProfiledTable,
    requests: Collection[Request],
    optional: Collection[Request] = (),
) -> PreparedTable:
    """Sums up the combinations and aggregates, a search's `optional` too, and indexes each row."""
    job, profile, keys = run.job, table.summary.profile, list(table.combinations)
    sample = Sample(table.sample, profile, job.options.max_ids)
    optional = () if job.resumes_format_1 else optional
    aggregates = run_one(run.engine, partial(aggregates_for, requests, optional, sample))
    names = dict.fromkeys(each.name for each in aggregates if each.request in requests)
    logger.info(f"Encoding, with {len(keys)} combinations and {len(names)} aggregate(s)")
    for name in names:
        logger.info(f"  {name}")
    of_classes = [] if job.resumes_format_1 else class_keys(profile)
    added, added_stats = gather_id_stats(run, table.rows, keys + of_classes, profile.labels)
    profile = replace(profile, keys=profile.keys + added, aggregates=tuple(aggregates))
    added_stats += gather_aggregates(run, table.rows, profile)
    data = index_rows(run, profile, table.id_stats + added_stats, table.rows, table.rows)
    check_queries(run, data)
    summary = replace(table.summary, profile=profile)
    digest = _table_identity(job, profile, table.checksum)
    return PreparedTable(summary, data, table.rows, table.sample, digest)


def extend_table(run: TableContext, table: ParsedTable, earlier: SavedModel) -> PreparedTable:
    """Encodes an update's rows. Columns, classes, scales and combinations stay; the ids grow."""
    counts, _ = count_rows(run, table)
    n_rows, targets = int(counts.rows[Part.TRAIN]), table.layout.targets
    logger.info(f"Counting ids in {n_rows:,} new training rows")
    profile, id_stats = extend_profile(run, table.rows, n_rows, earlier)
    data = index_rows(run, profile, id_stats, table.rows, table.rows)
    summary = replace(TableSummary.of(profile, targets, counts, {}), warnings=table.layout.warnings)
    if group := profile.fields.group:
        warning = f'The earlier run may have trained on test groups of "{group.name}".'
        summary = replace(summary, leaks={targets[0].name: [warning]})
    logger.info(describe_table(summary))
    digest = identity(_table_identity(run.job, profile, counts.checksum), earlier.target_specs)
    return PreparedTable(summary, data, table.rows, table.sample, digest)


def extend_profile(
    run: TableContext, rows: Rows, n_rows: int, earlier: SavedModel
) -> tuple[Profile, tuple[KeyStats, ...]]:
    """The earlier run's profile and id statistics, with the new training rows added."""
    old, weights = earlier.profile, earlier.files.verified("network")
    max_ids = run.job.options.max_ids

    def extend(index: int, new: IdStats) -> IdStats:
        key, (totals,) = old.keys[index], load_totals(weights, [index])
        n_added = 0 if key.capped else max(0, max_ids - key.n_values)
        return extend_id_stats(totals, new, n_added, len(old.labels))

    keys, id_stats = gather_id_stats(run, rows, [key.key for key in old.keys], old.labels, extend)
    grown = tuple(
        replace(new, typical_log_count=key.typical_log_count, capped=key.capped)
        for key, new in zip(old.keys, keys, strict=True)
    )
    networks = [earlier.files.verified(n) for n in earlier.models if family_of(n) == "network"]

    def of_aggregate(index: int) -> Totals:
        """A network keeps only the totals of the aggregates that it uses."""
        kept = (load_totals(folder, [len(keys) + index])[0] for folder in networks)
        return max(kept, key=lambda totals: len(totals.hashes))

    id_stats += gather_aggregates(run, rows, old, of_aggregate)
    return replace(old, n_rows=n_rows, keys=grown, n_updates=old.n_updates + 1), id_stats


def index_rows(
    run: TableContext, profile: Profile, id_stats: tuple[KeyStats, ...], train: Rows, valid: Rows
) -> TrainingData:
    """Looks up the training rows of `train`, and the validation rows of `valid`, in `id_stats`."""

    def index_train(block: Block) -> Block:
        known = [stats.get() for stats in id_stats[: len(profile.keys)]]
        return index_training_rows(block.labelled(Part.TRAIN), profile, known)

    def index_valid(block: Block) -> Block:
        totals = [stats.get().totals for stats in id_stats[: len(profile.keys)]]
        return index_new_rows(block.labelled(Part.VALID), profile, totals)

    train, valid = run.map(train, index_train), run.map(valid, index_valid)
    if profile.fields.query:
        train, valid = sort_by_query(run, train), sort_by_query(run, valid)
    return TrainingData(profile, id_stats, train, valid)


def _table_identity(job: Job, profile: Profile, checksum: int) -> str:
    """What must be the same for a run to resume. Released runs hold such digests."""
    layout = (profile.fields, profile.time, [key.key for key in profile.keys])
    aggregates = [aggregate.name for aggregate in profile.aggregates]
    tasks: list[object] = [
        (label.task, label.loss, *filter(None, [label.metric])) for label in profile.labels
    ]
    tasks += filter(None, [job.table.quantiles, job.table.tweedie_power])
    return identity(checksum, layout, tasks, job.options.seed, job.options.max_ids, *aggregates)
