"""Encoded batches on the worker's device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import TypeVar

import numpy as np
import torch

from tabray.features.encoder import Encoder
from tabray.features.inputs import Inputs
from tabray.features.rows import Rows
from tabray.training.shuffle import Shuffle
from tabray.training.workers import Workers

# Rows are encoded this many at a time: in few calls, yet on a CPU still in the cache.
_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 8 << 20, 24 << 20
_KEPT_BYTES = 384 << 20  # of encoded validation rows, over all workers
SCORING_ROWS = 4096

T = TypeVar("T")


def row_bytes(rows: Rows) -> int:
    """A row's size, from the shapes alone, so that the table's cut does not matter."""
    block = rows.block(0, 1)
    return sum(array.nbytes for array in vars(block).values())


def training_batches(
    rows: Rows, shuffle: Shuffle, encoder: Encoder, workers: Workers, first_step: int
) -> Iterator[tuple[list[Inputs], list[int]]]:
    """This worker's part of the global batches, with their sizes, a few batches at a time."""
    on_cpu, n_bytes = workers.device.type == "cpu", row_bytes(rows) + 4 * encoder.n_class_counts
    chunk_bytes = _CPU_CHUNK_BYTES if on_cpu else _GPU_CHUNK_BYTES
    per_chunk = max(1, chunk_bytes * workers.count // (n_bytes * shuffle.batch_size))

    def chunks() -> Iterator[tuple[list[Inputs], list[int]]]:
        first_epoch, skipped = divmod(first_step, shuffle.steps_per_epoch)
        for epoch in count(first_epoch):
            seed = int(np.random.default_rng([shuffle.seed, epoch]).integers(2**62))
            transform = encoder.for_training(seed)
            for window in shuffle.windows(rows, epoch, skipped, workers.rank, workers.count):
                for first in range(0, len(window.global_sizes), per_chunk):
                    cuts = window.cuts[first : first + per_chunk + 1]
                    chunk = transform(window.block[window.order[cuts[0] : cuts[-1]]])
                    sizes = window.global_sizes[first : first + per_chunk]
                    yield chunk.split(np.diff(cuts).tolist()), sizes.tolist()
                del window  # before the next one is gathered
            skipped = 0
            del transform  # and its statistics, before the next are drawn

    # On a CPU the cores are busy training, and a thread would only take turns with them.
    return _one_ahead(chunks(), workers.device) if workers.device.type == "cuda" else chunks()


class ScoringBatches:
    """Each row exactly once over all workers, and as many batches, maybe empty, on each.

    They are encoded once and kept on the device, as far as a limit of bytes allows.
    """

    def __init__(self, rows: Rows, encoder: Encoder, workers: Workers) -> None:
        self._rows, self._encoder = rows, encoder
        share = -(-len(rows) // workers.count)
        start, stop = (min(len(rows), rank * share) for rank in (workers.rank, workers.rank + 1))
        self._firsts = [min(stop, start + offset) for offset in range(0, share, SCORING_ROWS)]
        self._stop, self._room = stop, _KEPT_BYTES // workers.count
        self._kept: dict[int, Inputs] = {}

    def __iter__(self) -> Iterator[Inputs]:
        for first in self._firsts:
            if (batch := self._kept.get(first)) is None:
                block = self._rows.block(first, min(self._stop, first + SCORING_ROWS))
                batch = self._encoder.transform(block)
                self._room -= sum(tensor.nbytes for tensor in (*batch.ids, *batch.tensors))
                if self._room >= 0:
                    self._kept[first] = batch
            yield batch


def _one_ahead(items: Iterator[T], device: torch.device) -> Iterator[T]:
    """Prepare the next item of an endless iterator while this one is used."""
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as pool:
        upcoming = pool.submit(items.__next__)
        while True:
            item = upcoming.result()
            upcoming = pool.submit(items.__next__)
            yield item
