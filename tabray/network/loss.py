"""The differentiable loss of each row."""

import torch
from torch import Tensor
from torch.nn import functional

from tabray.features.labels import MAX_LOG_RATIO, Label


def row_losses(label: Label, scores: Tensor, targets: Tensor) -> Tensor:
    """[..., n] from raw scores [..., n, n_outputs] and targets [n]; zero where a label is NaN."""
    known = targets.nan_to_num().expand(scores.shape[:-1])
    if label.task == "regression":
        losses = _errors(label.loss, scores.squeeze(-1), known)
    elif label.task == "binary":
        losses = functional.binary_cross_entropy_with_logits(
            scores.squeeze(-1), known, reduction="none"
        )
    else:
        losses = -scores.log_softmax(-1).gather(-1, known.long().unsqueeze(-1)).squeeze(-1)
    return torch.where(targets.isnan(), 0.0, losses)


def _errors(loss: str, scores: Tensor, targets: Tensor) -> Tensor:
    """As `scoring.losses` has them."""
    if loss == "rmse":
        return (scores - targets).square()
    if loss == "mae":
        return (scores - targets).abs()
    scores = scores.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    if loss == "poisson":
        return 2 * (targets.xlogy(targets) - targets * (scores + 1) + scores.exp())
    root = (scores / 2).exp()
    return 4 * (targets.sqrt() - root).square() / root
