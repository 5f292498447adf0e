"""Routes a batch's ids to the shards that own their rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.sorting import sort_ids
from tabray.embeddings.store import TableShape
from tabray.features.bags import PADDING
from tabray.machine.transfer import to_device


class Route:
    """One table's ids for one batch, de-duplicated and ordered by the shard that owns them.

    `local_rows[s]` holds the indices, within shard s, of the rows wanted from it. Rows come back,
    and gradients go out, in that order. It is computed on the host, so nothing waits for a GPU.
    """

    def __init__(self, ids: Tensor, shape: TableShape, n_shards: int, device: torch.device) -> None:
        self._shape = (*ids.shape, shape.d)
        stride = -(-shape.n_rows // n_shards)
        rows = ids.numpy().ravel()
        local_rows = rows // n_shards
        by_owner = (rows - local_rows * n_shards) * stride + local_rows
        by_owner[rows == PADDING] = PADDING
        keys, order = sort_ids(by_owner, stride * n_shards)
        is_first = np.ones(len(keys), bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        starts = np.flatnonzero(is_first)
        cuts = np.searchsorted(keys[starts], np.arange(1, n_shards) * stride)
        self.local_rows = np.split(local_rows[order[starts]], cuts)
        self.counts = [len(asked) for asked in self.local_rows]

        inverse = np.zeros_like(rows)  # padding gets any row
        inverse[order] = np.cumsum(is_first) - 1
        indices = to_device(np.concatenate([inverse, order, starts]), device)
        self._inverse, self._order, self._starts = indices.split(
            [len(rows), len(keys), len(starts)]
        )

    def assemble(self, rows: Tensor) -> Tensor:
        """Spread the shards' concatenated rows over the batch, as [n, slots, d]."""
        if not len(rows):
            return rows.new_zeros(self._shape)
        return rows.index_select(0, self._inverse).view(self._shape)

    def sum(self, gradients: Tensor) -> Tensor:
        """Sum gradients [n, slots, d] over the copies of each id, in the order of `local_rows`."""
        if gradients.shape != self._shape:
            raise ValueError(f"Gradients have shape {gradients.shape} instead of {self._shape}.")
        flat = gradients.detach().flatten(0, -2).float().contiguous()
        return (
            embedding_bag(self._order, flat, self._starts, mode="sum")
            if len(self._order)
            else flat[:0]
        )
