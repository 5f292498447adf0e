"""An ensemble of small MLPs that run as one batched product."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

_N_MASKS = 1021  # a prime, so that offsets into the pool do not fall into step


class MemberLinear(nn.Module):
    """A linear layer for each member: [n_members, n, d_in] to [n_members, n, d_out]."""

    def __init__(self, n_members: int, d_in: int, d_out: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / math.sqrt(d_in)
        self.weight = nn.Parameter(torch.empty(n_members, d_in, d_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(n_members, 1, d_out))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class KeyedDropout(nn.Module):
    """Dropout whose mask follows the row, not its place in a batch or its worker.

    Masks are looked up in a fixed pool, which is also much faster than drawing them.
    """

    masks: Tensor
    offsets: Tensor

    def __init__(self, n_members: int, d: int, rate: float) -> None:
        super().__init__()
        masks = (torch.rand(_N_MASKS, d) >= rate) / (1 - rate)
        self.register_buffer("masks", masks, persistent=False)
        self.register_buffer(
            "offsets", torch.randperm(_N_MASKS)[:n_members, None], persistent=False
        )

    def forward(self, x: Tensor, draws: Tensor) -> Tensor:
        if self.masks.dtype != x.dtype:
            self.masks = self.masks.to(x.dtype)
        return x * nn.functional.embedding((draws + self.offsets) % _N_MASKS, self.masks)


class MemberBatchNorm(nn.BatchNorm1d):
    """Statistics are each worker's own, so results depend on the number of workers."""

    def __init__(self, n_members: int, d: int) -> None:
        super().__init__(n_members * d)

    def forward(self, x: Tensor) -> Tensor:
        n_members, n_rows, d = x.shape
        normed = nn.functional.batch_norm(
            x.transpose(0, 1).flatten(1),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training and n_rows > 1,
        )
        return normed.view(n_rows, n_members, d).transpose(0, 1)


class Trunk(nn.Module):
    """[n, d_in] to [n_members, n, d_out]."""

    def __init__(
        self,
        d_in: int,
        d_out: int,
        widths: Sequence[int],
        n_members: int,
        dropout: float,
        norm: Literal["none", "batch"],
        input_dropout: float,
        activation: str,
    ) -> None:
        super().__init__()
        self.n_members = n_members
        sizes = [d_in, *widths]
        self.layers = nn.ModuleList(MemberLinear(n_members, *pair) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(
            MemberBatchNorm(n_members, d) if norm == "batch" else nn.Identity() for d in widths
        )
        self.dropouts = nn.ModuleList(
            KeyedDropout(n_members, d, dropout) for d in widths if dropout
        )
        self.input_dropout = KeyedDropout(n_members, d_in, input_dropout) if input_dropout else None
        self.head = MemberLinear(n_members, sizes[-1], d_out, gain=0.1)
        self.activation = getattr(nn.functional, activation)

    def forward(self, x: Tensor, draws: Tensor | None) -> Tensor:
        x = x.expand(self.n_members, -1, -1)
        if draws is not None and self.input_dropout:
            x = self.input_dropout(x, draws)
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            x = self.activation(norm(layer(x)))
            if draws is not None and self.dropouts:
                x = self.dropouts[depth](x, draws)
        return self.head(x)
