"""Prepares a log once, for any number of models and trials."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabray.engine.protocol import run_one
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.counts import TableCounts
from tabray.features.fields import Fields
from tabray.features.id_stats import IdStats
from tabray.features.joins import projected
from tabray.features.key_stats import KeyStats
from tabray.features.keys import id_keys
from tabray.features.labels import Label
from tabray.features.numbers import Distribution
from tabray.features.profile import KeyProfile, Profile
from tabray.features.rows import Handle, Rows
from tabray.features.vectors import VectorSpace
from tabray.formats.records import identity
from tabray.logs import logger
from tabray.models.recommenders.saved import LogModels
from tabray.preprocess.catalogue import gather_catalogue, gather_item_stats, with_earlier_rows
from tabray.preprocess.encode import index_rows
from tabray.preprocess.events import as_events, histories_of, hold_out, training_events
from tabray.preprocess.id_stats import gather_id_stats
from tabray.preprocess.log_columns import ParsedLog, require_training_rows
from tabray.preprocess.read import SAMPLE_ROWS
from tabray.preprocess.sources import TableContext
from tabray.report.log_summary import LogSummary
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.data import LogData, items_of
from tabray.retrieval.held_out import HeldOut
from tabray.retrieval.histories import Histories
from tabray.scoring.metrics import DEFAULT_NDCG
from tabray.table.schema import Target
from tabray.table.split import Part

_EVENT = Label("event", "regression")  # id statistics count the rows that have a target


@dataclass(frozen=True)
class PreparedLog:
    """A log that is ready to train on."""

    summary: LogSummary
    data: LogData
    test: Handle[HeldOut]
    identity: str  # of all that decides `data`


def prepare_log(run: TableContext, log: ParsedLog, earlier: LogModels | None = None) -> PreparedLog:
    """Gathers the catalogue and the histories, on top of any `earlier` ones."""
    prepared = _prepare(run, log, log.table.rows, earlier)
    data, name, user = prepared.data, run.sources.data.name, log.users.ids[0].name
    if run_one(run.engine, lambda: data.histories.get().lengths.max()) < 2:
        raise InputError(
            f'In {name}, no user of "{user}" has two different items in the training rows, so '
            "there is nothing to learn about what goes with what. Check --user and --item."
        )
    n_users = run_one(
        run.engine, lambda: [e.get().n_users for e in (data.validation, prepared.test)]
    )
    for part in (Part(1 + index) for index, count in enumerate(n_users) if not count):
        raise InputError(
            f"{name} leaves no {part.noun} row with an item that is new to its user, so no list "
            "can be scored. Add events."
        )
    return prepared


def prepare_whole_log(run: TableContext, log: ParsedLog, earlier: LogModels | None) -> PreparedLog:
    """The same with every row as a training row, for a refit."""
    rows = run.map(log.table.rows, lambda block: replace(block, part=np.zeros_like(block.part)))
    return _prepare(run, log, rows, earlier)


def _prepare(
    run: TableContext, log: ParsedLog, rows: Rows, earlier: LogModels | None
) -> PreparedLog:
    job, engine, source = run.job, run.engine, log.table.layout.fields
    count = partial(
        TableCounts.of, fields=source, targets=[Target("", "regression", "")], origins=[0]
    )
    counts = run.reduce(rows, count, TableCounts.merge)
    require_training_rows(run, counts.rows[Part.TRAIN])
    logger.info(f"Gathering the users and items of {counts.rows[Part.TRAIN]:,} training rows")
    catalogue, item = gather_catalogue(run, log, rows, earlier), log.items.ids[0].name
    events = run.map(rows, lambda block: as_events(block, source, log.users, item, catalogue.get()))

    sample = projected(log.table.sample, source, log.users)
    profile = earlier.profile if earlier else _profile(log.users, sample, job.table.time)
    train = training_events(run, events, profile, catalogue, earlier)
    (histories,) = engine.run([partial(histories_of, train, profile)])

    def extend(index: int, new: IdStats) -> IdStats:
        assert earlier is not None
        key, totals = profile.keys[index], earlier.files.id_totals[index]
        n_added = 0 if key.capped else max(0, job.options.max_ids - key.n_values)
        return with_earlier_rows(new, totals, n_added)

    keys, id_stats = gather_id_stats(
        run, train, id_keys(log.users), [_EVENT], extend if earlier else None
    )
    if earlier:
        keys = tuple(
            replace(k, capped=old.capped) for k, old in zip(keys, profile.keys, strict=True)
        )
    item_stats = gather_item_stats(run, log, catalogue, histories, earlier)
    describe = partial(_describe_items, log.items, catalogue, histories, item_stats, earlier)
    items, n_users, n_new_items, checksum = run_one(engine, describe)
    n_updates = profile.n_updates + bool(earlier)
    profile = replace(profile, n_rows=len(train), keys=keys, n_updates=n_updates, catalogue=items)

    indexed = index_rows(run, profile, id_stats, train, train)
    data = LogData(
        profile,
        id_stats,
        indexed.train,
        indexed.valid,
        catalogue,
        tuple(KeyStats(stats, 0) for stats in item_stats),
        histories,
        hold_out(engine, events, Part.VALID, profile, histories),
        job.options.metric or DEFAULT_NDCG,
    )
    test = hold_out(engine, events, Part.TEST, profile, histories)
    sizes = (tuple(counts.rows.tolist()), int(counts.unlabelled[0]), n_users, n_new_items)
    layout = (profile.fields, items.fields, profile.time, data.metric, len(train))
    digest = identity(counts.checksum, checksum, layout, job.options.seed, job.options.max_ids)
    return PreparedLog(LogSummary(profile, *sizes, log.dropped, log.warnings), data, test, digest)


def _profile(fields: Fields, sample: Block, time: str | None) -> Profile:
    """One tower's profile, as yet without its ids."""
    distributions = (Distribution.of(values, np.isnan(values).sum()) for values in sample.numbers.T)
    spaces = {n: VectorSpace.of(sample.vectors[:, span]) for n, span in fields.vector_spans.items()}
    return Profile(len(sample), time, fields, (), tuple(distributions), (), spaces)


def _describe_items(
    fields: Fields,
    catalogue: Handle[Catalogue],
    histories: Handle[Histories],
    id_stats: Sequence[Handle[IdStats]],
    earlier: LogModels | None,
) -> tuple[Profile, int, int, int]:
    """The catalogue's profile, the number of users and of items without events, and a checksum."""
    block, had = catalogue.get().block, histories.get()
    sample = block[:: 1 + len(block) // SAMPLE_ROWS]
    profile = items_of(earlier.profile) if earlier else _profile(fields, sample, None)
    keys = (
        KeyProfile.of(key, [s.get()], 1) for key, s in zip(id_keys(fields), id_stats, strict=True)
    )
    checksum = 0
    vectors = (block.vectors[:, span] for span in fields.given_vector_spans)
    for array in (block.hashes, block.numbers, block.bags, had.items, *vectors):
        checksum = zlib.crc32(array.tobytes(), checksum)
    n_new = int(np.sum(had.popularity(len(block)) == 0))
    return replace(profile, n_rows=len(block), keys=tuple(keys)), len(had.users), n_new, checksum
