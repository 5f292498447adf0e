"""The dense model: embeddings, their dot products and the numbers, through a trunk, to each head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from tabray.errors import require_range
from tabray.features.encoder import InputShape
from tabray.features.labels import Label
from tabray.network.number_layers import NUMBER_LAYERS
from tabray.network.trunk import Trunk

MAX_INTERACTING = 32


@dataclass(frozen=True)
class NetworkSettings:
    width: int = 128
    depth: int = 2
    taper: float = 1.0  # each layer's width over the one before
    members: int = 4
    dropout: float = 0.1
    input_dropout: float = 0.0
    norm: Literal["none", "batch"] = "none"
    interactions: bool = True
    number_dim: int = 8
    activation: str = "relu"

    def __post_init__(self) -> None:
        require_range(
            self,
            width=(1, 8192),
            depth=(0, 16),
            taper=(0.1, 1),
            members=(1, 64),
            dropout=(0, 0.9),
            input_dropout=(0, 0.9),
            number_dim=(1, 256),
        )


class Network(nn.Module):
    constant: Tensor
    pairs: Tensor
    number_order: Tensor

    def __init__(
        self, shape: InputShape, labels: Sequence[Label], settings: NetworkSettings, seed: int
    ) -> None:
        super().__init__()
        self.n_outputs = [label.n_outputs for label in labels]
        constant = np.concatenate([label.constant for label in labels], dtype=np.float32)
        self.register_buffer("constant", torch.from_numpy(constant), persistent=False)

        # Interactions are between the columns with most rows, where they can tell the most.
        sizes = [size for table in shape.tables.values() for size in table]
        largest = torch.tensor(sizes).argsort(descending=True, stable=True)[:MAX_INTERACTING]
        self.register_buffer("interacting", largest.sort().values, persistent=False)
        n_interacting = len(largest) if settings.interactions else 0
        first, second = torch.triu_indices(n_interacting, n_interacting, 1)
        self.register_buffer("pairs", first * n_interacting + second, persistent=False)

        positions = {
            name: found
            for name in NUMBER_LAYERS
            if (found := [i for i, (layer, _) in enumerate(shape.widened) if layer == name])
        }
        order = [position for found in positions.values() for position in found]
        self.register_buffer(
            "number_order", torch.tensor(order, dtype=torch.long), persistent=False
        )
        self.n_numbers = [len(found) for found in positions.values()]

        d_in = sum(width * len(table) for width, table in shape.tables.items()) + len(self.pairs)
        d_in += len(order) * settings.number_dim + shape.d_dense
        widths = [max(1, round(settings.width * settings.taper**i)) for i in range(settings.depth)]
        # Matrix units want whole tiles; the padding also lets a table with no inputs train.
        self.d_padding = -d_in % 16 if d_in else 16
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.number_layers = nn.ModuleList(
                NUMBER_LAYERS[name]([shape.widened[i][1] for i in found], settings.number_dim)
                for name, found in positions.items()
            )
            self.trunk = Trunk(
                d_in + self.d_padding,
                len(constant),
                widths,
                settings.members,
                settings.dropout,
                settings.norm,
                settings.input_dropout,
                settings.activation,
            )

    def forward(
        self,
        embeddings: Sequence[Tensor],
        widened: Tensor,
        dense: Tensor,
        draws: Tensor | None = None,
    ) -> list[Tensor]:
        """Raw scores [n_members, n, n_outputs] for each target.

        `embeddings` holds [n, n_lookups, d] for each fused table. `draws` [n] picks each row's
        dropout masks; without it there is no dropout.
        """
        inputs = [dense, *(rows.flatten(1) for rows in embeddings)]
        if len(self.pairs):
            inputs.append(self._dot_products(embeddings))
        if self.n_numbers:
            numbers = widened.index_select(1, self.number_order).split(self.n_numbers, dim=1)
            inputs += [layer(x) for layer, x in zip(self.number_layers, numbers, strict=True)]
        inputs.append(dense.new_zeros(len(dense), self.d_padding))
        device = dense.device.type
        dtype = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else dense.dtype
        )
        scores = self.trunk(torch.cat([part.to(dtype) for part in inputs], dim=1), draws)
        return list((scores.float() + self.constant).split(self.n_outputs, dim=2))

    def _dot_products(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Embeddings of different sizes meet on the dimensions they share."""
        rows = embeddings[0]
        if len(embeddings) > 1:
            d = max(table.shape[2] for table in embeddings)
            rows = torch.cat([nn.functional.pad(t, (0, d - t.shape[2])) for t in embeddings], dim=1)
        if rows.shape[1] > MAX_INTERACTING:
            rows = rows.index_select(1, self.get_buffer("interacting"))
        with torch.autocast(rows.device.type, enabled=rows.is_cuda and torch.is_autocast_enabled()):
            return torch.bmm(rows, rows.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
