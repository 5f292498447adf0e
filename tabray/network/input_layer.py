"""The members' first layer, in which each multiplies only the inputs that it sees."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_TILE, _ALIGNMENT = 16, 8  # matrix units want whole tiles, and products start on whole vectors
_FEW_ROWS = 64  # for which one product over all members and inputs is quicker

Spans = list[list[slice]]  # for each member, the runs of inputs that it sees


class InputLinear(nn.Module):
    """Every member's first layer: parts of [n, d_in] to [n_members, n, d_out]."""

    masks: Tensor
    _frozen: Tensor | None = None

    def __init__(self, masks: Tensor, d_out: int, gain: float) -> None:
        super().__init__()
        d_in, n_members = masks.shape
        # The input is padded with ones, and their weights are the bias.
        masks = torch.cat(
            [masks, torch.ones(1, n_members), torch.zeros(-(d_in + 1) % _TILE, n_members)]
        )
        self.register_buffer("masks", masks.unsqueeze(2), persistent=False)
        bounds = gain / self.masks.sum(dim=0).sqrt()
        self.weight = nn.Parameter(torch.empty(*masks.shape, d_out).uniform_(-1, 1) * bounds)
        self._spans = [_runs(seen) for seen in masks.T.numpy()]

    def freeze(self, is_used: Sequence[bool]) -> None:
        """Masks the weights once, for prediction. A member that is not used may give zeros."""
        self._frozen = self.weight.detach() * self.masks
        self._spans = [spans * used for spans, used in zip(self._spans, is_used, strict=True)]

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        d_in, n_members, d_out = self.weight.shape
        n_rows, device = len(parts[0]), parts[0].device.type
        parts = [*parts, parts[0].new_ones(n_rows, d_in - sum(part.shape[1] for part in parts))]
        if self._frozen is not None and n_rows <= _FEW_ROWS:
            joined = torch.cat(parts, dim=1) @ self._frozen.flatten(1)
            return joined.view(n_rows, n_members, d_out).transpose(0, 1).contiguous()
        weight = self.weight * self.masks if self._frozen is None else self._frozen
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            weight = weight.to(torch.get_autocast_dtype(device))
        return _SeenProducts.apply(self._spans, weight, *(part.to(weight.dtype) for part in parts))


class _SeenProducts(torch.autograd.Function):
    """Skips what a member does not see, and the gradients of the inputs that are not learned."""

    @staticmethod
    def forward(context: Any, spans: Spans, weight: Tensor, *parts: Tensor) -> Tensor:
        x = torch.cat(parts, dim=1)
        context.save_for_backward(x, weight)
        context.spans, context.widths = spans, [part.shape[1] for part in parts]
        out = x.new_empty(len(spans), len(x), weight.shape[2])
        for own, weights, sums in zip(spans, weight.unbind(1), out, strict=True):
            for index, span in enumerate(own or [slice(0)]):
                sums.addmm_(x[:, span], weights[span], beta=min(1, index))
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (_, wants_weight, *wanted) = context.saved_tensors, context.needs_input_grad
        ends = list(accumulate(context.widths))
        n_learned = max((end for end, wants in zip(ends, wanted, strict=True) if wants), default=0)
        of_weight = torch.zeros_like(weight) if wants_weight else None
        of_x = x.new_zeros(len(x), min(x.shape[1], n_learned + -n_learned % _ALIGNMENT))
        for member, (own, slopes) in enumerate(zip(context.spans, gradient, strict=True)):
            for span in own:
                if of_weight is not None:
                    of_weight[span, member].addmm_(x[:, span].T, slopes)
                if span.start < n_learned:
                    learned = slice(span.start, min(span.stop, of_x.shape[1]))
                    of_x[:, learned].addmm_(slopes, weight[learned, member].T)
        by_part = zip(ends, context.widths, wanted, strict=True)
        return (
            None,
            of_weight,
            *(of_x[:, end - d : end] if wants else None for end, d, wants in by_part),
        )


def _runs(seen: np.ndarray) -> list[slice]:
    """The runs of ones, widened to whole vectors."""
    is_seen = np.pad(seen.reshape(-1, _ALIGNMENT).any(axis=1), 1)
    borders = _ALIGNMENT * np.flatnonzero(is_seen[1:] != is_seen[:-1])
    return [slice(*pair) for pair in borders.reshape(-1, 2).tolist()]
