"""The dense model: embeddings, their dot products and numbers, through a trunk, to the heads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from tabray.errors import require_range
from tabray.features.inputs import Inputs, InputShape
from tabray.features.labels import Label
from tabray.formats.records import stored_as
from tabray.network.class_scores import ClassScores
from tabray.network.interactions import Interactions
from tabray.network.number_layers import NumberLayers
from tabray.network.pooling import Pooling
from tabray.network.trunk import InputNoise, Trunk, TrunkSettings
from tabray.network.views import member_masks, weightings


@stored_as("NetworkSettings")
@dataclass(frozen=True)
class NetworkSettings(TrunkSettings):
    members: int = 6
    views: bool = True  # some members see no embeddings, and some no combinations
    interactions: bool = True
    number_dim: int = 8
    noise: float = 0.0  # if any, one more view has no embeddings, and this much noise on its inputs
    embedding_dtype: Literal["float32", "int8"] = "float32"  # in the saved model

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, members=(1, 64), number_dim=(1, 256), noise=(0, 10))

    @property
    def bytes_of_a_weight(self) -> int:
        """In the saved model's embeddings."""
        return np.dtype(self.embedding_dtype).itemsize


class Network(nn.Module):
    """An ensemble of MLPs over embeddings that are stored elsewhere, and dense inputs."""

    constant: Tensor  # [n_outputs over all targets]: what an untrained network predicts
    weightings: Tensor  # [n_weightings, n_members]: the candidates for `member_weights`
    member_weights: Tensor  # [n_targets, n_members], set by validation

    def __init__(
        self, shape: InputShape, labels: Sequence[Label], settings: NetworkSettings, seed: int
    ) -> None:
        super().__init__()
        self.n_outputs = [label.n_outputs for label in labels]
        constant = np.concatenate([label.objective.constant for label in labels], dtype=np.float32)
        self.register_buffer("constant", torch.from_numpy(constant), persistent=False)

        self.pooling = Pooling(shape)
        tables = self.pooling.table_sizes
        sizes = [size for table in tables.values() for size in table]
        interacts = settings.interactions and len(sizes) > 1
        self.interactions = Interactions(sizes) if interacts else None
        d_embedded = sum(d * len(table) for d, table in tables.items())
        d_embedded += len(self.interactions.pairs) if self.interactions else 0
        n_counted = Counter(shape.counted)
        self.class_scores = nn.ModuleDict(
            {str(target): ClassScores(labels[target], n) for target, n in n_counted.items()}
        )
        self._dense_widths = [n * self.n_outputs[target] for target, n in n_counted.items()]
        self._dense_widths.append(shape.d_dense - sum(self._dense_widths))
        d_in = d_embedded + len(shape.widened) * settings.number_dim + self._dense_widths[-1]
        optional = [slice(0, d_embedded), slice(d_in - shape.d_combinations, d_in)]
        optional = optional if settings.views else []
        end = d_in - shape.d_statistics
        for_noisy = slice(end - shape.d_for_noisy, end) if settings.noise else None
        masks, noisy = member_masks(settings.members, max(1, d_in), optional, for_noisy)
        self.register_buffer("weightings", weightings(masks, noisy), persistent=False)
        self.register_buffer("member_weights", self.weightings[0].repeat(len(labels), 1))

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.number_layers = NumberLayers(shape.widened, settings.number_dim)
            self.trunk = Trunk(masks, len(constant), settings)
            if len(noisy):
                span = slice(d_in - self._dense_widths[-1], d_in)
                self.trunk.noise = InputNoise(noisy, span, settings.noise)

    def forward(self, embeddings: Sequence[Tensor], batch: Inputs) -> list[Tensor]:
        """Raw scores [n_members, n, n_outputs] for each target, given the rows of the batch's ids.

        There is dropout only if the batch has `draws`.
        """
        embeddings = self.pooling(embeddings, batch.filled)
        inputs = [rows.flatten(1) for rows in embeddings]
        if self.interactions:
            inputs.append(self.interactions(embeddings))
        *counts, dense = batch.dense.split(self._dense_widths, dim=1)
        joined = self.trunk([*inputs, *self.number_layers(batch.widened), dense], batch.draws)
        scores = list((joined.float() + self.constant).split(self.n_outputs, dim=2))
        for (target, layer), counted in zip(self.class_scores.items(), counts, strict=True):
            scores[int(target)] = scores[int(target)] + layer(counted)
        return scores

    def freeze(self, device: torch.device) -> None:
        """Readies a trained network for prediction, without the members that have no weight."""
        is_used = self.member_weights.any(dim=0).tolist()
        self.to(device).eval().requires_grad_(False).trunk.first.freeze(is_used)


def mix(weights: Tensor, scores: Tensor) -> Tensor:
    """Sums the members' scores [n_members, n, n_outputs] under weights [..., n_members]."""
    return (weights @ scores.flatten(1)).view(*weights.shape[:-1], *scores.shape[1:])


def row_losses(label: Label, scores: Tensor, targets: Tensor) -> Tensor:
    """Losses [..., n] of raw scores [..., n, n_outputs] and targets [n]; zero for a NaN target."""
    known = targets.nan_to_num().expand(scores.shape[:-1])
    return torch.where(targets.isnan(), 0.0, label.objective.torch_losses(scores, known))
