"""The listwise loss: a softmax over each query's rows, against their shares of its gain."""

import torch
from torch import Tensor

from tabray.features.inputs import Inputs
from tabray.features.labels import Label

_MAX_SCORE = 30.0
_MAX_DEVIATIONS = 3.0  # or one outlier would be all of its query's gain


def listwise_losses(label: Label, scores: Tensor, targets: Tensor, batch: Inputs) -> Tensor:
    """Each row's part [k, n] of its query's loss, from raw scores [k, n, 1]. Queries are in runs.

    A query counts for as much as it has rows.
    """
    queries, is_known = batch.queries[:, 0], ~targets.isnan()
    owners = (queries.diff(prepend=queries[:1]) != 0).cumsum(0)

    def query_sums(values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add(-1, owners, values).index_select(-1, owners)

    # A score is on the log scale of a gain, so that the rows' own loss pulls the same way.
    gains = targets.nan_to_num()
    if label.task == "regression" and label.objective.takes_negatives:
        gains = gains.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS).exp() * is_known
    shares = gains * query_sums(is_known.float()) / query_sums(gains).clamp(min=1e-9)
    logits = scores.squeeze(-1).clamp(-_MAX_SCORE, _MAX_SCORE)
    return shares * (query_sums(logits.exp() * is_known).clamp(min=1e-20).log() - logits)
