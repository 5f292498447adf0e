"""Which shard to ask for which rows, whatever carries the messages."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.sorting import sort_ids
from tabray.embeddings.store import TableShape


class Route:
    """One table's ids for one batch, de-duplicated and split by the shard that owns them.

    `places[s]` is what shard s is asked for. Rows come back, and gradients go out, in that order.
    """

    def __init__(self, ids: Tensor, shape: TableShape, n_shards: int) -> None:
        self._shape = (*ids.shape, shape.d)
        ids, order = sort_ids(ids.flatten(), shape.n_rows)
        rows, group, sizes = torch.unique_consecutive(ids, return_inverse=True, return_counts=True)
        self._order, self._starts = order, sizes.cumsum(0) - sizes

        places = rows // n_shards
        owners, self._by_owner = sort_ids(rows - places * n_shards, n_shards)
        self._counts = torch.bincount(owners, minlength=n_shards).tolist()
        self.places = places[self._by_owner].split(self._counts)
        self._answers = _inverse(self._by_owner)[group[_inverse(order)]]

    def assemble(self, rows: Sequence[Tensor]) -> Tensor:
        """Each shard's answer [len(places[s]), d] -> [n, slots, d]."""
        return torch.cat(list(rows)).index_select(0, self._answers).view(self._shape)

    def split(self, gradients: Tensor) -> Sequence[Tensor]:
        """[n, slots, d] -> each shard's [len(places[s]), d], summed over the copies of an id."""
        if gradients.shape != self._shape:
            raise ValueError(f"Gradients have shape {gradients.shape} instead of {self._shape}.")
        sums = gradients.detach().flatten(0, -2).float().contiguous()
        if len(sums):
            sums = embedding_bag(self._order, sums, self._starts, mode="sum")
        return sums.index_select(0, self._by_owner).split(self._counts)


def _inverse(permutation: Tensor) -> Tensor:
    positions = torch.arange(len(permutation), device=permutation.device)
    return torch.empty_like(permutation).scatter_(0, permutation, positions)
