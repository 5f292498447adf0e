"""Encoded batches on the worker's device."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, count, groupby
from typing import Any, TypeVar

import numpy as np
import torch

from tabray.embeddings.local import LocalStore
from tabray.embeddings.store import Store
from tabray.features.block import Block
from tabray.features.encoder import Encoder
from tabray.features.inputs import Inputs
from tabray.features.rows import Rows
from tabray.machine.transfer import CPU, to_device
from tabray.training.job import TrainingJob
from tabray.training.shuffle import Shuffle, Window
from tabray.training.workers import Workers

# Rows are encoded this many at a time: in few calls, yet on a CPU still in the cache.
_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 8 << 20, 48 << 20
_KEPT_BYTES = 384 << 20  # of encoded validation rows, over all workers
SCORING_ROWS = 4096

T = TypeVar("T")


def row_bytes(rows: Rows) -> int:
    """A row's size, from the shapes alone, so that the table's cut does not matter."""
    block = rows.block(0, 1)
    return sum(array.nbytes for array in vars(block).values())


def ids_device(store: Store[Any], workers: Workers) -> torch.device:
    """Where a batch's ids are wanted: on the host, if they are to be routed to shards."""
    return workers.device if isinstance(store, LocalStore) else CPU


def epoch_seed(seed: int, epoch: int) -> int:
    return int(np.random.default_rng([seed, epoch]).integers(2**62))


class TableBatches:
    """One worker's `Batches` of a labelled table."""

    def __init__(self, job: TrainingJob, encoder: Encoder, workers: Workers) -> None:
        self.validation = ScoringBatches(job.data.valid, encoder, workers)
        self._training = partial(training_batches, job, encoder, workers)

    def training(self, first_step: int) -> Iterator[tuple[list[Inputs], list[int]]]:
        return self._training(first_step)


def training_batches(
    job: TrainingJob, encoder: Encoder, workers: Workers, first_step: int
) -> Iterator[tuple[list[Inputs], list[int]]]:
    """This worker's part of the global batches, with their sizes, a few batches at a time.

    A window is encoded in the order that its rows are stored in, and then shuffled on the device.
    """
    rows, batch_size = job.data.train, job.config.training.batch_size
    n_bytes = max(row_bytes(rows), encoder.shape.row_bytes // 2)
    list_rows = job.config.training.list_rows if job.data.profile.fields.query else 0
    shuffle = Shuffle.of(rows, n_bytes, batch_size, job.seed, list_rows)
    chunk_rows = (_CPU_CHUNK_BYTES if workers.device.type == "cpu" else _GPU_CHUNK_BYTES) // n_bytes
    per_chunk = max(1, chunk_rows * workers.count // batch_size)

    def windows() -> Iterator[tuple[Window, Inputs]]:
        first_epoch, skipped = divmod(first_step, shuffle.steps_per_epoch)
        for epoch in count(first_epoch):
            transform = encoder.for_training(epoch_seed(job.seed, epoch))
            for window in shuffle.windows(rows, epoch, skipped, workers.rank, workers.count):
                window = replace(window, blocks=list(map(encoder.trimmed, window.blocks)))
                yield window, _encoded(window, transform, max(1, chunk_rows))
            skipped = 0
            del transform  # and its statistics, before the next are drawn

    # On a CPU the cores are busy training, and a thread would only take turns with them.
    ready = _one_ahead(windows(), workers.device) if workers.device.type == "cuda" else windows()
    for window, inputs in ready:
        on_device = {
            at: to_device(window.order, at) for at in {t.device for t in inputs.ids_and_tensors}
        }
        for first in range(0, len(window.global_sizes), per_chunk):
            cuts = window.cuts[first : first + per_chunk + 1]
            span = slice(int(cuts[0]), int(cuts[-1]))
            chunk = inputs.with_tensors(
                [t.index_select(0, on_device[t.device][span]) for t in inputs.ids_and_tensors]
            )
            sizes = window.global_sizes[first : first + per_chunk]
            yield chunk.split(np.diff(cuts).tolist()), sizes.tolist()
        del window, inputs  # before the next one is encoded


def _encoded(window: Window, transform: Callable[[Block], Inputs], chunk_rows: int) -> Inputs:
    """The inputs of the window's blocks, which are encoded about so many rows at a time."""
    blocks = [
        b[at : at + chunk_rows] for b in window.blocks for at in range(0, len(b) or 1, chunk_rows)
    ]
    whole, n_done = None, 0
    starts = accumulate(map(len, blocks), initial=0)
    for _, run in groupby(zip(starts, blocks, strict=False), lambda each: each[0] // chunk_rows):
        block = Block.concatenate([block for _, block in run])
        part = transform(block)
        whole = whole or part.with_tensors(
            t.new_empty(len(window.order), *t.shape[1:]) for t in part.ids_and_tensors
        )
        for tensor, values in zip(whole.ids_and_tensors, part.ids_and_tensors, strict=True):
            tensor[n_done : n_done + len(block)] = values
        n_done += len(block)
    assert whole is not None
    return whole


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
                self._room -= sum(tensor.nbytes for tensor in batch.ids_and_tensors)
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
