"""Which shard to ask for which rows, whatever carries the messages."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.kernels import kernels_for
from tabray.embeddings.store import TableShape


class Route:
    """One table's ids for one batch, de-duplicated and split by the shard that owns them.

    `places[s]` is what shard s is asked for. Rows come back, and gradients go out, in that order.
    """

    def __init__(self, ids: Tensor, shape: TableShape, n_shards: int) -> None:
        self._shape = (*ids.shape, shape.d)
        ids = ids.flatten()
        if len(ids) and not 0 <= ids.min() <= ids.max() < shape.n_rows:
            raise IndexError(f"Rows {ids.min()} to {ids.max()} do not fit {shape.n_rows} rows.")

        # One sort brings together both a shard's ids and the copies of an id.
        places = ids // n_shards
        owners = ids - places * n_shards
        keys, self._order = kernels_for(ids.device).sort(owners * shape.n_rows + places)
        keys, group, sizes = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
        self._group = torch.empty_like(group).index_copy_(0, self._order, group)
        self._starts = sizes.cumsum(0) - sizes

        firsts = torch.arange(n_shards + 1, device=ids.device) * shape.n_rows
        self._counts = torch.searchsorted(keys, firsts).diff().tolist()
        self.places = [
            part - index * shape.n_rows for index, part in enumerate(keys.split(self._counts))
        ]

    def assemble(self, rows: Sequence[Tensor]) -> Tensor:
        """Each shard's answer [len(places[s]), d] -> [n, slots, d]."""
        return torch.cat(list(rows)).index_select(0, self._group).view(self._shape)

    def split(self, gradients: Tensor) -> Sequence[Tensor]:
        """[n, slots, d] -> each shard's [len(places[s]), d], summed over the copies of an id."""
        if gradients.shape != self._shape:
            raise ValueError(f"Gradients have shape {gradients.shape} instead of {self._shape}.")
        sums = gradients.detach().flatten(0, -2).float().contiguous()
        if len(sums):
            sums = embedding_bag(self._order, sums, self._starts, mode="sum")
        return sums.split(self._counts)
