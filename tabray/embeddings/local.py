"""The placement with every row in the one worker."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from tabray.embeddings.shard import Shard
from tabray.embeddings.store import TableShape, Update


class LocalStore:
    """A `Store` of one shard. On a GPU, `pull` and `push` never wait for the device."""

    def __init__(
        self,
        shapes: Sequence[TableShape],
        seed: int,
        device: torch.device,
        init_scale: float = 0.05,
    ) -> None:
        self._device = device
        self._shard = Shard(shapes, seed, device, init_scale)

    def pull(self, ids: Sequence[Tensor]) -> list[Tensor]:
        rows = self._shard.gather([table.flatten().to(self._device) for table in ids])
        return [
            values.view(*table.shape, values.shape[1]).to(table.device)
            for table, values in zip(ids, rows, strict=True)
        ]

    def push(self, ids: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        self._shard.update(
            [table.flatten().to(self._device) for table in ids],
            [table.detach().flatten(0, -2).to(self._device, torch.float32) for table in gradients],
            update,
        )

    def save(self, folder: Path) -> None:
        self._shard.save(folder)

    def load(self, folder: Path) -> None:
        self._shard.load(folder)
