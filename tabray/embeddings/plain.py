"""The kernels in plain torch: what a GPU runs, and the reference for the compiled ones.

Shapes are static, nothing waits for the device, and no sum depends on the order of atomic adds.

`weights` is [n_rows, d]. `state` is [n_rows, 3]: second moment, step count and stamp.
A row's value is `weights * exp(log_decay - stamp)`, where `log_decay` is the sum of
`log(1 - decay)` over all steps so far. Writing a row sets its stamp to `log_decay`. float32 holds
that only roughly after millions of steps, so the weights are scaled to cancel the rounding.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tabray.embeddings.store import Update

MOMENT, STEPS, STAMP = range(3)


def zeros(n_rows: int, d: int, device: torch.device) -> Tensor:
    return torch.zeros(n_rows, d, dtype=torch.float32, device=device)


def sort(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The ids in order, and where each came from. Equal ids keep their order."""
    return torch.sort(ids, stable=True)


def pending_decay(state: Tensor, log_decay: float) -> Tensor:
    """[n, 3] -> [n, 1]: the factor that turns each row's weights into its value."""
    return (log_decay - state[:, STAMP, None].double()).exp().float()


def gather(weights: Tensor, state: Tensor, log_decay: float, ids: Tensor) -> Tensor:
    """[n] -> [n, d]."""
    return weights.index_select(0, ids).mul_(pending_decay(state.index_select(0, ids), log_decay))


def step(
    weights: Tensor, state: Tensor, log_decay: float, ids: Tensor, gradients: Tensor, update: Update
) -> None:
    """Update each row among `ids` [n] once, with the sum of its `gradients` [n, d]."""
    ids, order = sort(ids)
    # Equal ids form a group. Counting the groups would wait for the device, so there are always
    # n of them: the spare ones are empty, and their results are never written.
    group = (ids.diff(prepend=ids[:1]) != 0).cumsum(0)
    starts = torch.searchsorted(group, torch.arange(len(ids), device=ids.device))
    rows = ids[starts.clamp(max=len(ids) - 1)]
    total = embedding_bag(order, gradients, starts, mode="sum")

    old = state.index_select(0, rows)
    moment = old[:, MOMENT] * update.beta2 + total.square().mean(1) * (1 - update.beta2)
    steps = old[:, STEPS] + 1
    correction = -torch.expm1(steps * (math.log(update.beta2) if update.beta2 else -math.inf))
    rate = update.learning_rate / ((moment / correction).sqrt() + update.epsilon)

    stamp = float(np.float32(log_decay))
    rounding = math.exp(stamp - log_decay)
    values = weights.index_select(0, rows).mul_(pending_decay(old, stamp))
    values.addcmul_(total, rate[:, None], value=-rounding)
    new = torch.stack([moment, steps, torch.full_like(steps, stamp)], dim=1)
    # Duplicates write the same bytes, so it does not matter which comes last.
    weights.index_copy_(0, ids, values.index_select(0, group))
    state.index_copy_(0, ids, new.index_select(0, group))
