"""An embedding table in plain torch: what a GPU runs, and the reference for `CompiledTable`.

Shapes are static, nothing waits for the device, and no sum depends on the order of atomic adds.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.store import TableShape, Update
from tabray.features.padding import PADDING
from tabray.machine.capture import Captured

_RUN = 64  # the most gradients that one of a GPU's threads adds up


class PlainTable:
    """An embedding table whose values are `weights * scale`, with its row-wise Adam state.

    `moments` is [n_rows, 2]: the second moment, and its bias correction `1 - beta2 ** steps`.
    The correction stands for the row's step count, and spares raising to a power for each row.
    """

    def __init__(self, shape: TableShape, device: torch.device) -> None:
        # The padding's updates go to one more row.
        self._weights = torch.zeros(shape.n_rows + 1, shape.d, dtype=torch.float32, device=device)
        self._moments = self._weights.new_zeros(shape.n_rows + 1, 2)
        self.weights, self.moments = self._weights[:-1], self._moments[:-1]
        self._captured = Captured(self._step, device)

    def gather(self, ids: Tensor, scale: float) -> Tensor:
        """Look up the values [n, d] of the rows `ids` [n]. Padding gets the first row's."""
        return self.weights.index_select(0, ids.masked_fill(ids == PADDING, 0)).mul_(scale)

    def step(self, ids: Tensor, gradients: Tensor, update: Update, scale: float) -> None:
        """Update each row among `ids` [n] once, with the sum of its `gradients` [n, d]."""
        self._captured(
            ids, gradients, update.learning_rate / scale, 1 - update.beta2, update.epsilon
        )

    def _step(
        self, ids: Tensor, gradients: Tensor, rate: Tensor, share: Tensor, epsilon: Tensor
    ) -> None:
        ids, order = ids.clamp(max=len(self.weights)).sort(stable=True)
        positions = torch.arange(len(ids), device=ids.device)
        # Equal ids form a group, and padding none. A large one is summed in two rounds: by runs.
        begins = (ids.diff(prepend=ids[:1]) != 0) | (ids == len(self.weights))
        begins &= positions > 0
        group, run = begins.cumsum(0), (begins | (positions % _RUN == _RUN - 1)).cumsum(0)
        # Counting either would wait for the device, so there are always n of each. Spare runs are
        # empty. So that no group gets many of them, each is a spare group, which is not written.
        by_run = embedding_bag(order, gradients, torch.searchsorted(run, positions), mode="sum")
        starts, spare = torch.searchsorted(group, positions), positions - group[-1]
        first_runs = run.index_select(0, starts.clamp_(max=len(ids) - 1)) + spare.clamp(min=0)
        total = embedding_bag(positions, by_run, first_runs.clamp(max=len(ids)), mode="sum")
        rows = ids.index_select(0, starts)

        squares = total.square().mean(1)
        observed = torch.stack([squares, torch.ones_like(squares)], dim=1)
        moments = self._moments.index_select(0, rows).lerp_(observed, share)
        spread = (moments[:, :1] / moments[:, 1:]).sqrt_().add_(epsilon)
        weights = self._weights.index_select(0, rows).sub_(total.div_(spread).mul_(rate))
        # Duplicates write the same bytes, so it does not matter which comes last.
        self._weights.index_copy_(0, ids, weights.index_select(0, group))
        self._moments.index_copy_(0, ids, moments.index_select(0, group))
