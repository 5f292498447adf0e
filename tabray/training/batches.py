"""Encoded batches on the worker's device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.devices import to_device
from tabray.features.encoder import Encoder, Inputs
from tabray.features.id_stats import IdStats
from tabray.features.rows import Rows
from tabray.table.hashing import draw
from tabray.training.shuffle import Shuffle
from tabray.training.workers import Workers

_CHUNK_BYTES = 8 << 20  # rows are encoded this many at a time: few calls, yet still in the cache
SCORING_ROWS = 4096

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """`Inputs` as tensors on a worker's device."""

    ids: list[Tensor]  # on the host, where they are routed
    filled: Tensor
    widened: Tensor
    dense: Tensor
    targets: Tensor
    weights: Tensor
    draws: Tensor | None = None  # picks each training row's dropout masks

    @classmethod
    def of(cls, inputs: Inputs, device: torch.device, draws: np.ndarray | None = None) -> "Batch":
        arrays = vars(inputs) | {"draws": draws}
        tensors = {k: to_device(v, device) for k, v in arrays.items() if isinstance(v, np.ndarray)}
        return cls([torch.from_numpy(ids) for ids in inputs.ids], **tensors)

    def weighted(self, values: Tensor) -> Tensor:
        """Multiplies values [..., n] by their rows' weights."""
        return values * self.weights[:, 0] if self.weights.shape[1] else values

    def __getitem__(self, rows: slice) -> "Batch":
        tensors = {k: v[rows] for k, v in vars(self).items() if isinstance(v, Tensor)}
        return Batch([ids[rows] for ids in self.ids], **tensors)


def row_bytes(rows: Rows) -> int:
    """A row's size, from the shapes alone, so that the table's cut does not matter."""
    block = rows.block(0, 1)
    return sum(array.nbytes for array in vars(block).values())


def training_batches(
    rows: Rows,
    shuffle: Shuffle,
    encoder: Encoder,
    id_stats: Sequence[IdStats],
    workers: Workers,
    first_step: int,
) -> Iterator[list[tuple[Batch, int]]]:
    """This worker's part of each global batch, with that batch's size, a few batches at a time."""
    n_bytes = row_bytes(rows) + 4 * encoder.n_class_counts
    per_chunk = max(1, _CHUNK_BYTES * workers.count // (n_bytes * shuffle.batch_size))

    def chunks() -> Iterator[tuple[Batch, np.ndarray, np.ndarray]]:
        first_epoch, skipped = divmod(first_step, shuffle.steps_per_epoch)
        for epoch in count(first_epoch):
            seed = int(np.random.default_rng([shuffle.seed, epoch]).integers(2**62))
            transform = encoder.for_training(id_stats, seed)
            for window in shuffle.windows(rows, epoch, skipped, workers.rank, workers.count):
                for first in range(0, len(window.global_sizes), per_chunk):
                    cuts = window.cuts[first : first + per_chunk + 1]
                    block = window.block[window.order[cuts[0] : cuts[-1]]]
                    draws = draw(block.row_number, seed, "dropout") >> np.uint64(33)
                    chunk = Batch.of(transform(block), workers.device, draws.astype(np.int64))
                    yield chunk, cuts - cuts[0], window.global_sizes[first : first + per_chunk]
                del window  # before the next one is gathered
            skipped = 0
            del transform  # and its statistics, before the next are drawn

    # On a CPU the cores are busy training, and a thread would only take turns with them.
    ready = _one_ahead(chunks(), workers.device) if workers.device.type == "cuda" else chunks()
    for chunk, cuts, sizes in ready:
        parts = [chunk[start:stop] for start, stop in pairwise(cuts.tolist())]
        yield list(zip(parts, sizes.tolist(), strict=True))


def scoring_batches(rows: Rows, encoder: Encoder, workers: Workers) -> Iterator[Batch]:
    """Each row exactly once over all workers, and as many batches, maybe empty, on each."""
    share = -(-len(rows) // workers.count)
    start, stop = (min(len(rows), rank * share) for rank in (workers.rank, workers.rank + 1))
    for offset in range(0, share, SCORING_ROWS):
        first = min(stop, start + offset)
        block = rows.block(first, min(stop, first + SCORING_ROWS))
        yield Batch.of(encoder.transform(block), workers.device)


def _one_ahead(items: Iterator[T], device: torch.device) -> Iterator[T]:
    """Prepare the next item of an endless iterator while this one is used."""
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as pool:
        upcoming = pool.submit(items.__next__)
        while True:
            item = upcoming.result()
            upcoming = pool.submit(items.__next__)
            yield item
