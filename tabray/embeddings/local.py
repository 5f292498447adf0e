"""The `local` placement: every embedding row lives in the one worker."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tabray.embeddings.shard import EmbeddingShard
from tabray.embeddings.store import Ids, TableShape, Update, Write
from tabray.machine.transfer import to_device
from tabray.storage import Location


class LocalStore:
    """A `Store` of one shard, whose requests are just the ids. It never waits for a GPU."""

    def __init__(self, shapes: Sequence[TableShape], seed: int, device: torch.device) -> None:
        self._device = device
        self._shard = EmbeddingShard(shapes, seed, device)

    def plan(self, batches: Sequence[Ids]) -> list[Ids]:
        return [[to_device(table, self._device) for table in ids] for ids in batches]

    def pull(self, request: Ids) -> list[Tensor]:
        rows = self._shard.gather([table.flatten() for table in request])
        return [v.view(*ids.shape, v.shape[1]) for ids, v in zip(request, rows, strict=True)]

    def push(self, request: Ids, gradients: Sequence[Tensor], update: Update) -> None:
        flat = [table.detach().flatten(0, -2).float() for table in gradients]
        self._shard.update([table.flatten() for table in request], flat, update)

    def save(self, folder: Location) -> Write:
        return self._shard.save(folder)

    def load(self, folder: Location) -> None:
        self._shard.load(folder)
