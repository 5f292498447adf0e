"""The differentiable loss of each row."""

import torch
from torch import Tensor
from torch.nn import functional

from tabray.table.options import Task


def row_losses(task: Task, scores: Tensor, targets: Tensor) -> Tensor:
    """[..., n] from raw scores [..., n, n_outputs] and targets [n]; zero where a label is NaN."""
    known = targets.nan_to_num().expand(scores.shape[:-1])
    if task == "regression":
        losses = (scores.squeeze(-1) - known).square()
    elif task == "binary":
        losses = functional.binary_cross_entropy_with_logits(
            scores.squeeze(-1), known, reduction="none"
        )
    else:
        losses = -scores.log_softmax(-1).gather(-1, known.long().unsqueeze(-1)).squeeze(-1)
    return torch.where(targets.isnan(), 0.0, losses)
