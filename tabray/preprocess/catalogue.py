"""Gathers a log's catalogue: the training rows' items, those of --items, and an earlier run's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.features.id_stats import (
    IdStats,
    Totals,
    build_id_stats,
    extend_id_stats,
    sum_by_subfold,
)
from tabray.features.joins import projected
from tabray.features.rows import Handle, Rows
from tabray.features.runs import run_starts
from tabray.logs import logger
from tabray.models.recommenders.saved import LogModels
from tabray.preprocess.log_columns import ParsedLog
from tabray.preprocess.scan import Origin, Scan
from tabray.preprocess.sources import TableContext
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.histories import Histories
from tabray.table.cells import plain
from tabray.table.split import Part


def gather_catalogue(
    run: TableContext, log: ParsedLog, rows: Rows, earlier: LogModels | None
) -> Handle[Catalogue]:
    """An item has the attributes of its last training row, unless --items gives them."""
    source, fields, column = log.table.layout.fields, log.items, log.items.ids[0].column

    # A column that --items has too may be read in another way there.
    shared = source.only({each.name for each in source.columns if each in fields.columns})

    def last_rows(blocks: Sequence[Block]) -> Block:
        block = Block.concatenate(blocks)
        order = np.lexsort((block.row_number, block.hashes[:, 0]))
        lasts = order[run_starts(block.hashes[order, 0])[1:] - 1]
        return block[lasts[np.argsort(block.row_number[lasts])]]

    def summarise(block: Block) -> list[Block]:
        last = last_rows([projected(block.labelled(Part.TRAIN), source, shared)])
        return [projected(last, shared, fields)]

    (last,) = run.engine.gather(rows, summarise, last_rows)

    def spell(batch: pa.Table, row_numbers: np.ndarray, _: Origin) -> pa.Table:
        wanted = last.get().row_number
        inside = wanted[slice(*wanted.searchsorted([row_numbers[0], row_numbers[-1] + 1]))]
        cells = plain(batch[column.name]).take(inside - row_numbers[0])
        return pa.table({"id": column.spellings(cells)})

    spellings = Scan.of(run.sources, run.engine).read(spell, [column.name])

    def join() -> Catalogue:
        block = last.get()
        block = replace(block, targets=block.targets[:, :0], queries=block.queries[:, :0])
        catalogue = Catalogue.joined([Catalogue(plain(spellings.collect()["id"]), block)])
        if earlier:
            catalogue = earlier.catalogue.updated(catalogue, fields)
        if listed := run.sources.items:
            catalogue = catalogue.updated(
                Catalogue.read(fields, listed.table, logger.warning), fields
            )
        return catalogue

    return run.engine.run([join])[0]


def with_earlier_rows(stats: IdStats, earlier: Totals, n_added: int) -> IdStats:
    """The statistics, in which earlier ids keep their embedding rows. Their events are counted."""
    return extend_id_stats(replace(earlier, sums=np.zeros_like(earlier.sums)), stats, n_added, 1)


def gather_item_stats(
    run: TableContext,
    log: ParsedLog,
    catalogue: Handle[Catalogue],
    histories: Handle[Histories],
    earlier: LogModels | None,
) -> Sequence[Handle[IdStats]]:
    """The vocabulary of each of the items' id columns, counted in events."""

    def count(position: int) -> IdStats:
        hashes = catalogue.get().block.hashes[:, position]
        counts = histories.get().popularity(len(hashes))
        hashes, counts = hashes[counts > 0], counts[counts > 0, None]
        stats = build_id_stats([sum_by_subfold(hashes, np.zeros(len(hashes), "u1"), counts)], 1)
        if earlier:
            stats = with_earlier_rows(stats, earlier.item_totals[position], len(hashes))
        return replace(stats, has_subfolds=False)

    return run.engine.run([partial(count, at) for at in range(len(log.items.ids))])
