"""Dot products between the embeddings of a row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tabray.network.precision import autocast

MAX_INTERACTING = 32


class Interactions(nn.Module):
    """The products [n, n_pairs] of the rows [n, n_lookups, d] from each fused table."""

    chosen: Tensor
    pairs: Tensor

    def __init__(self, table_sizes: Sequence[int]) -> None:
        super().__init__()
        # Between the columns with most rows, where they can tell the most.
        largest = torch.tensor(table_sizes).argsort(descending=True, stable=True)[:MAX_INTERACTING]
        first, second = torch.triu_indices(len(largest), len(largest), 1)
        self.register_buffer("chosen", largest.sort().values)  # saved, as an update changes sizes
        self.register_buffer("pairs", first * len(largest) + second, persistent=False)

    def forward(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Embeddings of different sizes meet on the dimensions they share."""
        rows = embeddings[0]
        if len(embeddings) > 1:
            d = max(table.shape[2] for table in embeddings)
            rows = torch.cat([nn.functional.pad(t, (0, d - t.shape[2])) for t in embeddings], dim=1)
        if rows.shape[1] > MAX_INTERACTING:
            rows = rows.index_select(1, self.chosen)
        if torch.is_inference_mode_enabled():
            return _dot_products(rows, self.pairs)
        with autocast(rows.device, to_bfloat16=False):
            return _DotProducts.apply(rows, self.pairs)


def _dot_products(rows: Tensor, pairs: Tensor) -> Tensor:
    return torch.bmm(rows, rows.mT).flatten(1).index_select(1, pairs)


class _DotProducts(torch.autograd.Function):
    """Dot products whose backward pass is one matrix product, where autograd would do two."""

    @staticmethod
    def forward(context: Any, rows: Tensor, pairs: Tensor) -> Tensor:
        context.save_for_backward(rows, pairs)
        return _dot_products(rows, pairs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, pairs = context.saved_tensors
        n_rows, n_lookups, _ = rows.shape
        upper = gradient.new_zeros(n_rows, n_lookups**2).index_copy_(1, pairs, gradient)
        upper = upper.view(n_rows, n_lookups, n_lookups)
        return torch.bmm(upper + upper.mT, rows), None
