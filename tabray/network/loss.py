"""The differentiable loss of each row."""

import torch
from torch import Tensor

from tabray.features.labels import Label


def row_losses(label: Label, scores: Tensor, targets: Tensor) -> Tensor:
    """[..., n] from raw scores [..., n, n_outputs] and targets [n]; zero where a label is NaN."""
    known = targets.nan_to_num().expand(scores.shape[:-1])
    return torch.where(targets.isnan(), 0.0, label.objective.torch_losses(scores, known))
