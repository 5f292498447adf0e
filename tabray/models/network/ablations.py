"""What a trained network's validation loss owes to each column, and to each embedding's size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tabray.features.block import Block
from tabray.features.key_stats import StatisticsStore
from tabray.models.network.model import NetworkModel
from tabray.storage import Location
from tabray.training.config import NetworkConfig
from tabray.training.job import TrainingData

MAX_ABLATED = 64  # columns
_PASS_CELLS = 200_000_000  # scored for one question, over all its passes

# By column: a size that it was cut to, and the rise in the log of the loss.
SizeCosts = dict[str, dict[int, float]]


class Ablations:
    """Shuffles or shrinks one column at a time, and scores some validation rows again."""

    def __init__(self, data: TrainingData, config: NetworkConfig, weights: Location) -> None:
        self.model = NetworkModel(weights, data.profile, config, StatisticsStore(data.id_stats))
        self._profile, self._valid = data.profile, data.valid

    def importances(self, max_rows: int = 4096) -> dict[str, float]:
        """Permutation importance: the rise in the log of the loss when a field is shuffled."""
        fields = self._profile.fields
        spans: dict[str, tuple[str, int | slice]] = {
            **{name: ("bags", span) for name, span in fields.bag_spans.items()},
            **{name: ("vectors", span) for name, span in fields.vector_spans.items()},
            **{field.name: ("hashes", index) for index, field in enumerate(fields.ids)},
            **{field.name: ("numbers", index) for index, field in enumerate(fields.numbers)},
        }
        combined = {factor.name for key in self._profile.combinations for factor in key.key}
        chosen = sorted(spans, key=lambda name: name not in combined)[:MAX_ABLATED]
        block = self._sample(max_rows, len(chosen))
        shuffle = np.random.default_rng(0).permutation(len(block))

        def rise(array: str, span: int | slice) -> float:
            shuffled = getattr(block, array).copy()
            shuffled[:, span] = shuffled[shuffle, span]
            changed = replace(block, **{array: shuffled})
            return self._log_loss(self.model.scores(changed), block) - whole

        whole = self._log_loss(self.model.scores(block), block)
        return {name: rise(*spans[name]) for name in chosen}

    def size_costs(self, columns: Collection[str], max_rows: int = 32_768) -> SizeCosts:
        """Measures the loss as each embedding is projected on fewer principal components."""
        shape = self.model.encoder.shape
        block = self._sample(max_rows, 6 * len(columns))
        batches = list(self.model.encode(block))
        pulled = [self.model.rows.pull(batch.ids) for batch in batches]
        tables = [torch.cat(parts) for parts in zip(*pulled, strict=True)]  # [n, n_lookups, d]
        borders = np.cumsum([0, *(len(batch.dense) for batch in batches)])

        def log_loss() -> float:
            rows = ([table[start:stop] for table in tables] for start, stop in pairwise(borders))
            return self._log_loss(self.model.forward(zip(batches, rows, strict=True)), block)

        costs: SizeCosts = {}
        whole = log_loss()
        for table, (d, fused) in zip(tables, shape.lookups.items(), strict=True):
            owners = [name for name, _ in fused if name in self._profile.ids]
            owners += [bag.owner for bag in shape.bags if bag.d == d for _ in range(bag.n_slots)]
            for name in dict.fromkeys(name for name in owners if name in columns):
                slots = [slot for slot, owner in enumerate(owners) if owner == name]
                original, costs[name] = table[:, slots], {d: 0.0}
                for size, projected in _projections(original):
                    table[:, slots] = projected
                    costs[name][size] = log_loss() - whole
                table[:, slots] = original
        return costs

    def _sample(self, max_rows: int, n_passes: int) -> Block:
        fields = self._profile.fields
        n_fields = len(fields.all) + len(self._profile.combinations)
        n_fields += sum(field.column.width for field in fields.bags) // 4
        wanted = np.clip(_PASS_CELLS // (16 * n_fields * max(1, n_passes)), 512, max_rows)
        stride = -(-len(self._valid) // int(wanted))
        return Block.concatenate([block[::stride] for block in self._valid.blocks()])

    def _log_loss(self, scores: Sequence[np.ndarray], block: Block) -> float:
        by_target = zip(self._profile.labels, scores, block.targets.T, strict=True)
        losses = [
            label.objective.loss(raw[known], targets[known], block[known].weight)
            for label, raw, targets in by_target
            if (known := ~np.isnan(targets)).any()
        ]
        return float(np.log(np.maximum(losses, 1e-12)).mean())


def _projections(rows: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Projects rows [n, n_lookups, d] to half their size, a quarter, and so on down to 1."""
    mean = rows.mean(dim=0, keepdim=True)
    centred = (rows - mean).transpose(0, 1)
    components = torch.linalg.eigh(centred.mT @ centred).eigenvectors  # the largest last
    size = rows.shape[2]
    while (size := size // 2) > 0:
        kept = components[:, :, -size:]
        yield size, (centred @ kept @ kept.mT).transpose(0, 1) + mean
