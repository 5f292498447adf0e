"""An embedding table in plain torch: what a GPU runs, and the reference for `CompiledTable`.

Shapes are static, nothing waits for the device, and no sum depends on the order of atomic adds.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.devices import sort_ids
from tabray.embeddings.store import TableShape, Update


class PlainTable:
    """An embedding table whose values are `weights * scale`, with its row-wise Adam state.

    `moments` is [n_rows, 2]: the second moment, and its bias correction `1 - beta2 ** steps`.
    The correction stands for the row's step count, and spares raising to a power for each row.
    """

    def __init__(self, shape: TableShape, device: torch.device) -> None:
        self.weights = torch.empty(shape.n_rows, shape.d, dtype=torch.float32, device=device)
        self.moments = self.weights.new_zeros(shape.n_rows, 2)

    def gather(self, ids: Tensor, scale: float) -> Tensor:
        """Look up the values [n, d] of the rows `ids` [n]."""
        return self.weights.index_select(0, ids).mul_(scale)

    def step(self, ids: Tensor, gradients: Tensor, update: Update, scale: float) -> None:
        """Update each row among `ids` [n] once, with the sum of its `gradients` [n, d]."""
        ids, order = sort_ids(ids, len(self.weights))
        # Equal ids form a group. Counting the groups would wait for the device, so there are
        # always n of them: the spare ones are empty, and their results are never written.
        group = (ids.diff(prepend=ids[:1]) != 0).cumsum(0)
        starts = torch.searchsorted(group, torch.arange(len(ids), device=ids.device))
        rows = ids.index_select(0, starts.clamp(max=len(ids) - 1))
        total = embedding_bag(order, gradients, starts, mode="sum")

        squares = total.square().mean(1)
        observed = torch.stack([squares, torch.ones_like(squares)], dim=1)
        moments = self.moments.index_select(0, rows).lerp_(observed, 1 - update.beta2)
        spread = (moments[:, :1] / moments[:, 1:]).sqrt_().add_(update.epsilon)
        weights = self.weights.index_select(0, rows)
        weights.add_(total.div_(spread), alpha=-update.learning_rate / scale)
        # Duplicates write the same bytes, so it does not matter which comes last.
        self.weights.index_copy_(0, ids, weights.index_select(0, group))
        self.moments.index_copy_(0, ids, moments.index_select(0, group))
