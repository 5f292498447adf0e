"""Which shard to ask for which rows, whatever carries the messages."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.sorting import sort_ids
from tabray.embeddings.store import TableShape
from tabray.embeddings.transfer import to_device


class Route:
    """One table's ids for one batch, de-duplicated and ordered by the shard that owns them.

    `places[s]` is what shard s is asked for. Rows come back, and gradients go out, in that order.
    It is worked out on the host, so a GPU never has to be asked how many rows there are.
    """

    def __init__(self, ids: Tensor, shape: TableShape, n_shards: int, device: torch.device) -> None:
        self._shape = (*ids.shape, shape.d)
        stride = -(-shape.n_rows // n_shards)
        rows = ids.numpy().ravel()
        places = rows // n_shards
        by_owner = torch.from_numpy((rows - places * n_shards) * stride + places)
        keys, order = (part.numpy() for part in sort_ids(by_owner, stride * n_shards))
        is_first = np.ones(len(keys), bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        starts = np.flatnonzero(is_first)
        cuts = np.searchsorted(keys[starts], np.arange(1, n_shards) * stride)
        self.places = np.split(places[order[starts]], cuts)
        self.counts = [len(asked) for asked in self.places]

        answers = np.empty_like(order)
        answers[order] = np.cumsum(is_first) - 1
        indices = to_device(np.concatenate([answers, order, starts]), device)
        self._answers, self._order, self._starts = indices.split([len(keys)] * 2 + [len(starts)])

    def assemble(self, rows: Tensor) -> Tensor:
        """The shards' answers, one after another, as [n, slots, d]."""
        return rows.index_select(0, self._answers).view(self._shape)

    def sum(self, gradients: Tensor) -> Tensor:
        """[n, slots, d] to one row for each place, summed over the copies of an id."""
        if gradients.shape != self._shape:
            raise ValueError(f"Gradients have shape {gradients.shape} instead of {self._shape}.")
        flat = gradients.detach().flatten(0, -2).float().contiguous()
        return embedding_bag(self._order, flat, self._starts, mode="sum") if len(flat) else flat
