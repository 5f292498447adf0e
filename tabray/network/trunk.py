"""An ensemble of small MLPs that run as one batched product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from tabray.errors import require_range
from tabray.network.input_layer import InputLinear

_N_MASKS = 1021  # a prime, so that offsets into the pool do not fall into step


@dataclass(frozen=True)
class TrunkSettings:
    width: int = 128
    depth: int = 2
    taper: float = 1.0  # each layer's width over the one before
    dropout: float = 0.0
    norm: Literal["none", "batch"] = "none"
    activation: Literal["relu", "silu"] = "relu"

    def __post_init__(self) -> None:
        require_range(self, width=(1, 8192), depth=(0, 16), taper=(0.1, 1), dropout=(0, 0.9))

    @property
    def widths(self) -> list[int]:
        return [max(1, round(self.width * self.taper**layer)) for layer in range(self.depth)]


class MemberLinear(nn.Module):
    """A linear layer for each member: [n_members, n, d_in] to [n_members, n, d_out]."""

    def __init__(self, n_members: int, d_in: int, d_out: int, gain: float) -> None:
        super().__init__()
        bound = gain / math.sqrt(d_in)
        self.weight = nn.Parameter(torch.empty(n_members, d_in, d_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(n_members, 1, d_out))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class RowDropout(nn.Module):
    """Dropout whose mask follows the row, not its position in a batch or its worker.

    Masks are looked up in a fixed pool, which is also much faster than drawing them.
    """

    masks: Tensor
    offsets: Tensor

    def __init__(self, n_members: int, d: int, rate: float) -> None:
        super().__init__()
        masks = (torch.rand(_N_MASKS, d) >= rate) / (1 - rate)
        offsets = torch.randperm(_N_MASKS)[:n_members, None]
        self.register_buffer("masks", masks, persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, x: Tensor, draws: Tensor) -> Tensor:
        if self.masks.dtype != x.dtype:
            self.masks = self.masks.to(x.dtype)
        return x * nn.functional.embedding((draws + self.offsets) % _N_MASKS, self.masks)


class InputNoise(nn.Module):
    """What Gaussian noise on a span of the inputs adds to some members' first layer.

    Like dropout's masks, the noise is looked up in a fixed pool, and so follows the row.
    """

    members: Tensor
    pool: Tensor
    offsets: Tensor

    def __init__(self, members: Tensor, span: slice, deviation: float) -> None:
        super().__init__()
        self._span, pool = span, deviation * torch.randn(_N_MASKS, span.stop - span.start)
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("pool", pool - pool.mean(dim=0), persistent=False)
        self.register_buffer(
            "offsets", torch.randperm(_N_MASKS)[: len(members), None], persistent=False
        )

    def forward(self, x: Tensor, weight: Tensor, draws: Tensor) -> Tensor:
        """`x` [n_members, n, d_out] is what `weight` [d_in, n_members, d_out] gave."""
        noise = nn.functional.embedding((draws + self.offsets) % _N_MASKS, self.pool)
        weight = weight[self._span].index_select(1, self.members).transpose(0, 1)
        return x.index_add(0, self.members, torch.bmm(noise, weight).to(x.dtype))


class MemberBatchNorm(nn.BatchNorm1d):
    """Batch norm for each member. Workers share no statistics, so their number affects results."""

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
    """The MLPs: parts of [n, d_in], seen through `masks` [d_in, n_members], to their scores."""

    def __init__(self, masks: Tensor, d_out: int, settings: TrunkSettings) -> None:
        super().__init__()
        n_members, widths = masks.shape[1], settings.widths
        sizes, gains = [*widths, d_out], [*[1.0] * len(widths), 0.1]  # scores start near zero
        self.first = InputLinear(masks, sizes[0], gains[0])
        self.layers = nn.ModuleList(
            MemberLinear(n_members, *pair, gain)
            for pair, gain in zip(pairwise(sizes), gains[1:], strict=True)
        )
        self.norms = nn.ModuleList(
            MemberBatchNorm(n_members, d) if settings.norm == "batch" else nn.Identity()
            for d in widths
        )
        self.dropouts = nn.ModuleList(
            RowDropout(n_members, d, settings.dropout) for d in widths if settings.dropout
        )
        self.noise: InputNoise | None = None
        self.activation = getattr(nn.functional, settings.activation)

    def forward(self, parts: Sequence[Tensor], draws: Tensor | None) -> Tensor:
        x = self.first(parts)
        if draws is not None and self.noise:
            x = self.noise(x, self.first.weight, draws)
        for depth, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            x = self.activation(norm(x), inplace=True)
            if draws is not None and self.dropouts:
                x = self.dropouts[depth](x, draws)
            x = layer(x)
        return x
