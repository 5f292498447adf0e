"""Layers that widen each number into a small vector: [n, n_numbers] to [n, n_numbers * d]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_N_FREQUENCIES = 16
# Under Adam, weights that are stored smaller learn faster. These have far to go.
_GAIN = 4.0


class NumberLayer(nn.Module):
    """A basis of `d_basis` functions of each number, then that number's own linear map."""

    def __init__(self, n_numbers: int, d_basis: int, d: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_numbers, d_basis, d) / math.sqrt(d_basis) / _GAIN)

    @property
    def maps(self) -> Tensor:
        """[n_numbers, d, d_basis]"""
        return _GAIN * self.weight.mT.contiguous()

    def basis(self, values: Tensor) -> Tensor:
        """[n_numbers, 1, n] to [n_numbers, d_basis, n]: rows last multiply quicker."""
        raise NotImplementedError

    def forward(self, values: Tensor) -> Tensor:
        basis = self.basis(values.unsqueeze(1))
        return torch.bmm(self.maps, basis).flatten(0, 1).T


class PiecewiseLinear(NumberLayer):
    """Expands a bin position to ones left of its bin, the share travelled in it, then zeros."""

    starts: Tensor
    centres: Tensor

    def __init__(self, n_bins: Sequence[int], d: int) -> None:
        super().__init__(len(n_bins), max(1, *n_bins), d)
        starts = torch.arange(self.weight.shape[1], dtype=torch.float32)[:, None]
        counts = torch.tensor(n_bins).view(-1, 1, 1)
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("centres", 0.5 * (starts < counts), persistent=False)

    def basis(self, values: Tensor) -> Tensor:
        return (values - self.starts).clamp_(0, 1).sub_(self.centres)


class Bins(NumberLayer):
    """Learns a vector for each bin, and picks it by the bin position."""

    starts: Tensor

    def __init__(self, n_bins: Sequence[int], d: int) -> None:
        super().__init__(len(n_bins), max(n_bins) + 1, d)  # the greatest value has its own
        self.register_buffer(
            "starts", torch.arange(self.weight.shape[1])[:, None], persistent=False
        )

    def basis(self, values: Tensor) -> Tensor:
        return (values.floor() == self.starts).to(values.dtype)


class Periodic(NumberLayer):
    """Expands a standardised value to sines and cosines at learned frequencies."""

    def __init__(self, n_bins: Sequence[int], d: int) -> None:
        super().__init__(len(n_bins), 2 * _N_FREQUENCIES, d)
        scales = torch.logspace(-1.5, 0.5, _N_FREQUENCIES)
        self.frequencies = nn.Parameter(torch.randn(len(n_bins), 1, _N_FREQUENCIES) * scales)

    def basis(self, values: Tensor) -> Tensor:
        angles = 2 * math.pi * values * self.frequencies.mT
        return torch.cat([angles.sin(), angles.cos()], dim=1)


_LAYERS = {"ple": PiecewiseLinear, "bins": Bins, "periodic": Periodic}


class NumberLayers(nn.Module):
    """Widens the numbers, given each one's layer and bin count. Those of a layer go together."""

    order: Tensor

    def __init__(self, numbers: Sequence[tuple[str, int]], d: int) -> None:
        super().__init__()
        positions: dict[str, list[int]] = {}
        for position, (name, _) in enumerate(numbers):
            positions.setdefault(name, []).append(position)
        order = [position for group in positions.values() for position in group]
        self.register_buffer("order", torch.tensor(order, dtype=torch.long), persistent=False)
        self.sizes = [len(group) for group in positions.values()]
        self.layers = nn.ModuleList(
            _LAYERS[name]([numbers[i][1] for i in group], d) for name, group in positions.items()
        )

    def forward(self, values: Tensor) -> list[Tensor]:
        groups = values.T.index_select(0, self.order).split(self.sizes)
        return [layer(group) for layer, group in zip(self.layers, groups, strict=True)]
