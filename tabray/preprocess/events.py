"""Turns a log's rows into events: each user's first of each item, and those that are held out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import Engine
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.id_stats import value_hashes
from tabray.features.joins import projected
from tabray.features.profile import Profile
from tabray.features.rows import Handle, Rows
from tabray.features.runs import owners_of, run_starts
from tabray.models.recommenders.saved import LogModels
from tabray.preprocess.queries import sort_by_query
from tabray.preprocess.sources import TableContext
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.data import items_of
from tabray.retrieval.held_out import HeldOut
from tabray.retrieval.histories import Histories
from tabray.retrieval.requests import event_times
from tabray.table.split import Part

_FIRST_EARLIER_ROW = 1 << 48  # beyond any new row's number
_EARLIER_ROWS = 1 << 18  # in a block
# By part: the scores that may be made for a model, and the fewest and most requests.
_AFFORDABLE = {Part.VALID: (2e9, 1000, 10_000), Part.TEST: (1e10, 5000, 100_000)}


def as_events(
    block: Block, source: Fields, users: Fields, item: str, catalogue: Catalogue
) -> Block:
    """Rows of `source` fields with the user tower's, and the target that `HeldOut.of` describes."""
    block = block[block.is_labelled]
    hashes = source.values(block, item)[:, 0]
    indices = catalogue.find(hashes)
    targets = np.where(indices < 0, -1.0 - (hashes >> np.uint64(12)), indices)
    block = replace(block, targets=targets[:, None], queries=value_hashes(block.queries))
    return projected(block, source, users)


def training_events(
    run: TableContext,
    events: Rows,
    profile: Profile,
    catalogue: Handle[Catalogue],
    earlier: LogModels | None,
) -> Rows:
    """By user and then by time. A repeat is left out, or it would have its item in its history."""

    def firsts(block: Block) -> Block:
        users, items, times = block.queries[:, 0], block.targets[:, 0], event_times(block, profile)
        order = np.lexsort((times, items, users))
        kept = np.sort(order[run_starts(users[order], items[order])[:-1]])
        return block[kept[np.lexsort((times[kept], users[kept]))]]

    rows = run.map(events, lambda block: block.labelled(Part.TRAIN))
    if earlier:
        old = run.engine.read([partial(_earlier_events, earlier, profile, catalogue)])
        rows = Rows(old.tables + rows.tables, old.sizes + rows.sizes, old.n_bytes + rows.n_bytes)
    return sort_by_query(run, rows, firsts)


def histories_of(events: Rows, profile: Profile) -> Histories:
    columns = [
        (block.queries[:, 0], block.targets[:, 0].astype(np.int32), event_times(block, profile))
        for block in events.blocks()
    ]
    users, items, times = map(np.concatenate, zip(*columns, strict=True))
    starts = run_starts(users)
    return Histories(starts, items, times, users[starts[:-1]])


def hold_out(
    engine: Engine, events: Rows, part: Part, profile: Profile, histories: Handle[Histories]
) -> Handle[HeldOut]:
    """The part's events. Of many users, those with the lowest hashes stand for all."""
    n_items, (n_scores, fewest, most) = items_of(profile).n_rows, _AFFORDABLE[part]
    most = int(np.clip(n_scores / n_items, fewest, most))

    def sample(blocks: Sequence[Block]) -> Block:
        block = Block.concatenate(blocks)
        users = np.unique(block.queries[:, 0])
        return block[block.queries[:, 0] <= users[most - 1]] if len(users) > most else block

    def summarise(block: Block) -> list[Block]:
        return [sample([block.labelled(part)])]

    (sampled,) = engine.gather(events, summarise, sample)
    (held_out,) = engine.run(
        [lambda: HeldOut.of(sampled.get(), profile, histories.get(), n_items, most)]
    )
    return held_out


def _earlier_events(
    earlier: LogModels, profile: Profile, catalogue: Handle[Catalogue]
) -> Iterator[pa.Table]:
    """An earlier run's histories as rows, which have no context."""
    old, indices = earlier.histories, catalogue.get().find(earlier.catalogue.hashes)
    fields, users = profile.fields, old.users[owners_of(old.starts)]
    known = fields.only({fields.ids[0].name, profile.time or ""})
    for first in range(0, len(users), _EARLIER_ROWS):
        rows = np.arange(first, min(len(users), first + _EARLIER_ROWS))
        block = Block.of(
            row_number=(_FIRST_EARLIER_ROW + rows).astype(np.uint64),
            targets=indices[old.items[rows], None].astype(np.float64),
            numbers=old.times[rows, None][:, : len(known.numbers)],
            hashes=users[rows, None],
            queries=users[rows, None],
        )
        yield projected(block, known, fields).to_arrow()
