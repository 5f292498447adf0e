"""Which rows make up each global batch: the same for any number of workers.

The table is cut by position into lanes, and each lane into one segment for each window. A window
takes a segment from every lane, shuffles each, and deals their rows out in turn. So every batch
draws evenly on the whole table even when the files are sorted, a worker reads only its own lanes,
and only one window is in memory. Each epoch goes round each lane from a new random start, in
order, so that a block that was spilled to disk is read back once.

Rows with queries are stored by query. A segment then has the queries that start in it, and deals
them out whole, so a batch has its size only on average. A long query is dealt in several lists.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.features.runs import owners_of, run_starts

N_LANES = 64
_WINDOW_BYTES = 96 << 20
_MIN_SEGMENT_ROWS = 64


@dataclass(frozen=True)
class Window:
    """One worker's share of a run of global batches."""

    blocks: list[Block]
    order: np.ndarray  # the blocks' rows, in training order
    cuts: np.ndarray  # [n_batches + 1]: where each batch starts in `order`
    global_sizes: np.ndarray  # [n_batches]: rows in each batch over all workers


@dataclass(frozen=True)
class Shuffle:
    n_rows: int
    batch_size: int
    window_rows: int  # a multiple of both the batch size and the lanes
    seed: int
    list_rows: int = 0  # the most of one query that stay together, if there are queries

    @classmethod
    def of(
        cls, rows: Rows, row_bytes: int, batch_size: int, seed: int, list_rows: int = 0
    ) -> "Shuffle":
        unit = math.lcm(batch_size, N_LANES)
        wanted = max(_WINDOW_BYTES // row_bytes, N_LANES * _MIN_SEGMENT_ROWS)
        return cls(len(rows), batch_size, unit * math.ceil(wanted / unit), seed, list_rows)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.n_rows / self.batch_size)

    def windows(
        self, rows: Rows, epoch: int, first_step: int, rank: int, n_workers: int
    ) -> Iterator[Window]:
        """The epoch's batches from `first_step` on."""
        n_windows = math.ceil(self.n_rows / self.window_rows)
        lanes = range(rank, N_LANES, n_workers)
        segments = {lane: self._segments(lane, epoch, n_windows) for lane in lanes}
        first_window, skipped = divmod(first_step, self.window_rows // self.batch_size)
        for window in range(first_window, n_windows):
            n_rows = min(self.window_rows, self.n_rows - window * self.window_rows)
            spans, n_before = [segments[lane][window].tolist() for lane in lanes], 0
            starts = np.append(np.arange(0, n_rows, self.batch_size), n_rows)
            rngs = [np.random.default_rng([self.seed, epoch, lane, window + 1]) for lane in lanes]
            if self.list_rows:
                lists = [_lists(rows, a, b, self.list_rows) for a, b in spans or [[0, 0]]]
                yield _of_whole_lists(lists, rngs, np.diff(starts), skipped)
                skipped = 0
                continue
            dealt = np.empty((len(lanes), -(-n_rows // N_LANES)), np.int32)  # by lane and turn
            for turns, rng, (start, stop) in zip(dealt, rngs, spans, strict=True):
                turns[: stop - start] = rng.permutation(stop - start) + n_before
                n_before += stop - start
            starts = starts[skipped:]
            cuts = starts // N_LANES * len(lanes) + np.searchsorted(lanes, starts % N_LANES)
            # Only the last turn can be short, and it lacks its last lanes.
            order = dealt.T.ravel()[:n_before]
            blocks = list(rows.blocks_of(spans or [(0, 0)]))
            yield Window(blocks, order, cuts, np.diff(starts))
            skipped = 0

    def _segments(self, lane: int, epoch: int, n_windows: int) -> np.ndarray:
        """The start and stop [n_windows, 2] of the rows that each window takes from this lane."""
        whole, extra = divmod(self.n_rows, N_LANES)
        lengths = np.full(n_windows, self.window_rows // N_LANES)
        lengths[-1] = whole + (lane < extra) - lengths[:-1].sum()
        start = np.random.default_rng([self.seed, epoch, lane]).integers(n_windows)
        laid_out = np.roll(np.arange(n_windows), start)
        stops = np.empty(n_windows, np.int64)
        stops[laid_out] = lane * whole + min(lane, extra) + np.cumsum(lengths[laid_out])
        return np.stack([stops - lengths, stops], axis=1)


def _lists(rows: Rows, start: int, stop: int, most: int) -> Block:
    """The lists that start in the span, each with its position in the table as its query."""
    first = max(0, start - most - 1)
    block = rows.block(first, min(len(rows), stop + most + 1))
    starts, positions = run_starts(np.asarray(block.query)), first + np.arange(len(block))
    owners = owners_of(starts)
    is_long = np.diff(starts)[owners] > most
    starts = first + run_starts(owners, positions // most * is_long)
    own = starts[starts.searchsorted(start) : starts.searchsorted(stop) + 1]
    lists = own[:-1].repeat(np.diff(own)).astype(np.uint64)
    return replace(block[own[0] - first : own[-1] - first], queries=lists[:, None])


def _of_whole_lists(
    lanes: list[Block], rngs: Sequence[np.random.Generator], sizes: np.ndarray, n_skipped: int
) -> Window:
    """A window of batches that have these `sizes` on average."""
    batches, borders = [np.zeros(0, int)], sizes.cumsum()[:-1] / sizes.sum()
    for block, rng in zip(lanes, rngs, strict=False):
        lengths = np.diff(run_starts(block.queries[:, 0]))
        # The lists are laid round a circle, from a random point, and each batch takes an arc.
        order, places = rng.permutation(len(lengths)), np.empty(len(lengths))
        places[order] = (lengths[order].cumsum() / max(1, len(block)) + rng.random()) % 1
        batches.append(borders.searchsorted(places).repeat(lengths))
    order = np.argsort(batch_of_row := np.concatenate(batches), kind="stable")
    cuts = batch_of_row[order].searchsorted(np.arange(n_skipped, len(sizes) + 1))
    return Window(lanes, order, cuts, sizes[n_skipped:])
