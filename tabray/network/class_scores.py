"""Raw scores straight from an id's class counts, by a few weights that all classes share."""

import torch
from torch import Tensor, nn

from tabray.features.labels import Label

_PRIOR_ROWS = 8.0
_GAIN = 10.0  # under Adam, weights that are stored smaller learn faster


class ClassScores(nn.Module):
    """Counts [n, n_ids * n_classes] to scores [n, n_classes]."""

    shares: Tensor

    def __init__(self, label: Label, n_ids: int) -> None:
        super().__init__()
        shares = torch.tensor(label.shares, dtype=torch.float32).clamp(min=1e-9)
        self.register_buffer("shares", shares, persistent=False)
        self.ratio_weights = nn.Parameter(torch.full((n_ids, 1), 0.5 / n_ids / _GAIN))
        self.share_weights = nn.Parameter(torch.zeros(n_ids, 1))
        self.log_priors = nn.Parameter(torch.zeros(n_ids, 1))

    def forward(self, counts: Tensor) -> Tensor:
        return self.of_ids(counts.unflatten(1, (-1, len(self.shares))))

    def of_ids(self, counts: Tensor) -> Tensor:
        """The same, from [n, n_ids, n_classes]."""
        prior = _PRIOR_ROWS * (_GAIN * self.log_priors).clamp(-6, 6).exp()
        # Naive Bayes' log ratio, and the share itself, which trusts a single row less.
        ratios = (counts / (prior * self.shares)).log1p()
        shares = counts / (counts.sum(dim=2, keepdim=True) + _PRIOR_ROWS)
        return _GAIN * (self.ratio_weights * ratios + self.share_weights * shares).sum(dim=1)
