"""Moves each id's embedding towards its new rows, as far as their share of its rows warrants.

Fine-tuning on a few rows overwrites what many taught: Adam steps as far for an id with a thousand
earlier rows as for one with none. This is one step of Fisher scoring, in which the earlier rows are
the prior. It changes nothing that ids share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tabray.features.block import Block
from tabray.features.id_stats import IdStats, frequencies
from tabray.features.inputs import Inputs
from tabray.features.key_stats import KeyStats
from tabray.models.network.model import NetworkModel
from tabray.network.network import mix, row_losses
from tabray.training.batches import SCORING_ROWS

_PRIOR_ROWS = 30.0  # what an id is taken to have had besides its own
_PRIOR_INFORMATION = 5.0  # or as many as tell this much, since rows of a rare class tell little
# A row informs only one of an embedding's directions, so earlier rows hold each the less firmly.
_ROWS_A_DIRECTION = 3.0


@dataclass(frozen=True)
class Moves:
    """Changes to some rows of one fused table."""

    rows: np.ndarray  # int64 [n], ascending
    changes: np.ndarray  # float32 [n, d]

    @classmethod
    def summed(cls, rows: np.ndarray, changes: np.ndarray) -> "Moves":
        distinct, owners = np.unique(rows, return_inverse=True)
        sums = np.zeros((len(distinct), changes.shape[1]), np.float32)
        np.add.at(sums, owners, changes)
        return cls(distinct, sums)

    @classmethod
    def merge(cls, parts: Sequence["Moves"]) -> "Moves":
        rows = np.concatenate([part.rows for part in parts])
        return cls.summed(rows, np.concatenate([part.changes for part in parts]))


@dataclass(frozen=True)
class Gradients:
    """Sums over training rows, which merge however the rows were cut."""

    moves: list[Moves]  # by table: the gradients, each over its id's weight in rows
    squares: float  # of the gradients
    mass: float  # the rows, or their weights

    @classmethod
    def merge(cls, parts: Sequence["Gradients"]) -> "Gradients":
        moves = list(map(Moves.merge, zip(*(part.moves for part in parts), strict=True)))
        return cls(moves, sum(part.squares for part in parts), sum(part.mass for part in parts))

    def step(self) -> list[Moves]:
        """The changes to each table. The mean squared gradient stands for a row's curvature."""
        rate = np.float32(-self.mass / self.squares if self.squares else 0)
        return [replace(moves, changes=rate * moves.changes) for moves in self.moves]


def embedding_gradients(
    model: NetworkModel, id_stats: Sequence[KeyStats], first_rows: Block, block: Block, seed: int
) -> Gradients:
    """Sums `block`'s gradients. `first_rows`, the same for every block, set the errors' scale."""
    with_dropout = model.encoder.for_training(seed)

    def transform(rows: Block) -> Inputs:
        return replace(with_dropout(rows), draws=None)

    scales, prior_rows = _scales_and_prior(model, first_rows, transform(first_rows))
    slots, n_targets = _slots(model), len(model.profile.labels)
    known = {column: id_stats[column].of_values(block.hashes[:, column]) for _, _, column in slots}
    weights = {at: _weights_in_rows(stats, n_targets, prior_rows) for at, stats in known.items()}
    names, parts = list(model.profile.ids), []
    for start in range(0, len(block), SCORING_ROWS):
        batch = transform(rows := block[start : start + SCORING_ROWS])
        embeddings = [pulled.requires_grad_() for pulled in model.rows.pull(batch.ids)]
        loss = _row_losses(model, batch, embeddings).sum(dim=1) @ scales
        gradients = [gradient.numpy() for gradient in torch.autograd.grad(loss, embeddings)]
        masses = np.ones(len(rows), np.float32) if rows.weight is None else rows.weight
        moves = [[Moves(np.zeros(0, int), gradient[:0, 0])] for gradient in gradients]
        for table, slot, column in slots:
            ids = batch.ids[table][:, slot].numpy()
            values = known[column].totals.find(rows.hashes[:, column])
            changes = gradients[table][:, slot] * (masses / weights[column][values])[:, None]
            has_row = (ids != model.encoder.lookups.unseen_row(names[column])) & (values >= 0)
            moves[table].append(Moves(ids[has_row], changes[has_row]))
        squares = sum(float(masses @ np.square(gradients[t][:, s]).sum(1)) for t, s, _ in slots)
        parts.append(Gradients(list(map(Moves.merge, moves)), squares, float(masses.sum())))
    return Gradients.merge(parts)


def _row_losses(model: NetworkModel, batch: Inputs, embeddings: Sequence[Tensor]) -> Tensor:
    """Each row's loss for each target, as [n_targets, n]."""
    members = model.network(embeddings, batch)
    scores = map(mix, model.network.member_weights, members)
    return torch.stack(list(map(row_losses, model.profile.labels, scores, batch.targets.T)))


def _scales_and_prior(model: NetworkModel, block: Block, batch: Inputs) -> tuple[Tensor, float]:
    """What each target's loss is multiplied by, and the rows that an id's prior is worth."""
    labels, scales, information = model.profile.labels, [], 1e-9
    all_scores = model.forward([(batch, model.rows.pull(batch.ids))])
    for label, scores, targets in zip(labels, all_scores, block.targets.T, strict=True):
        scale = 1.0
        if (known := ~np.isnan(targets)).any():
            objective, rows = label.objective, (scores[known], label.clipped(targets[known]))
            scale = objective.likelihood_scale(objective.row_losses(*rows).mean())
            expected = objective.information(scores[known], scale).sum()
            information += expected / len(block)
            # Rows that lack a rare class have small gradients, but no less curvature.
            observed = np.square(scale * objective.row_slopes(*rows)).sum()
            scale *= max(1.0, expected / (observed + 1e-9))
        scales.append(scale)
    prior_rows = max(_PRIOR_ROWS, _PRIOR_INFORMATION / information)
    return torch.tensor(scales, dtype=torch.float32), prior_rows


def _slots(model: NetworkModel) -> list[tuple[int, int, int]]:
    """The table, the slot in its lookups and the column, of each id that has a row of its own."""
    columns, settings = list(model.profile.ids), model.config.encodings.ids
    return [
        (table, names.index(name), columns.index(name))
        for table, fused in enumerate(model.config.encodings.lookups(model.profile).values())
        for names in [[name for name, _ in fused]]
        for name in dict.fromkeys(names)
        if name in settings and settings[name].encoder != "qr"
    ]


def _weights_in_rows(stats: IdStats, n_targets: int, prior_rows: float) -> np.ndarray:
    """For each value, what holds its embedding in place: its earlier rows, and its new ones."""
    n_new = np.bincount(
        stats.values[:-1], frequencies(stats.fold_sums.sums, n_targets), len(stats.totals.sums)
    )
    n_old = frequencies(stats.sums_at_start(), n_targets)
    return ((n_old + prior_rows) / _ROWS_A_DIRECTION + n_new).astype(np.float32)
