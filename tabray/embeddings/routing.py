"""Routes a batch's ids to the shards that own their rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.store import TableShape
from tabray.features.padding import PADDING
from tabray.machine.transfer import to_device


class Route:
    """One table's ids for one batch, de-duplicated and ordered by the shard that owns them.

    `local_rows[s]` holds the indices, within shard s, of the rows wanted from it. Rows come back,
    and gradients go out, in that order. It is computed on the host, so nothing waits for a GPU.
    """

    def __init__(self, ids: Tensor, shape: TableShape, n_shards: int, device: torch.device) -> None:
        from tabray.embeddings.by_owner import sort_by_owner  # prediction needs no Numba
        from tabray.features.kernels import group

        self._shape = (*ids.shape, shape.d)
        rows = ids.numpy().ravel()
        is_padded = bool(rows.max(initial=0) == PADDING)
        distinct, groups = group(rows.view(np.uint64))
        local_rows, counts, indices = sort_by_owner(distinct.view(np.int64), groups, n_shards)
        self.counts = counts[:n_shards].tolist()
        self.local_rows = np.split(local_rows, counts.cumsum()[:-1])[:n_shards]
        sizes = [len(rows), len(rows), len(distinct) + 1]
        inverse, order, starts = to_device(indices, device).split(sizes)
        # Padding comes last: it gets any row, and its gradients are left out.
        n_wanted = len(distinct) - is_padded
        self._inverse = inverse.clamp(max=n_wanted - 1) if is_padded else inverse
        self._order, self._starts = order[: indices[-1 - is_padded]], starts[:n_wanted]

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
