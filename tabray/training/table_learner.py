"""The learner of a labelled table's targets."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.store import Store
from tabray.features.encoder import Encoder
from tabray.features.inputs import Inputs
from tabray.features.key_stats import StatisticsStore
from tabray.machine.capture import Captured
from tabray.network.listwise import listwise_losses
from tabray.network.network import Network, mix, row_losses
from tabray.network.precision import autocast
from tabray.scoring.truth import JointTruth
from tabray.training.batches import TableBatches, ids_device
from tabray.training.checkpoints import load_network
from tabray.training.job import TrainingJob
from tabray.training.learner import Learner
from tabray.training.workers import Workers

_N_BATCH_TENSORS = len(fields(Inputs)) - 1


class TableLearner(Learner[Network]):
    """Trains the members of a network, and weighs them by the validation rows."""

    def __init__(
        self,
        job: TrainingJob,
        network: Network,
        store: Store[Any],
        workers: Workers,
        n_steps: int | None = None,
    ) -> None:
        super().__init__(job, network, store, workers, n_steps)
        self._labels, self._valid = job.data.profile.labels, job.data.valid
        automatic = self._settings.precision == "auto" and workers.has_fast_bfloat16
        # Batches of whole queries differ in size, and a CPU would compile kernels for each.
        automatic &= not (job.data.profile.fields.query and workers.device.type == "cpu")
        self._bfloat16 = automatic or self._settings.precision == "bfloat16"
        self._captured = Captured(self._forward_and_backward, workers.device)

    @classmethod
    def open(
        cls, job: TrainingJob, workers: Workers, store: Store[Any], statistics: StatisticsStore
    ) -> tuple[Self, TableBatches]:
        profile, devices = job.data.profile, (workers.device, ids_device(store, workers))
        encoder = Encoder(profile, job.config.encodings, statistics, *devices)
        network = Network(encoder.shape, profile.labels, job.config.network, job.seed)
        if job.start:
            load_network(network, job.start)
        return cls(job, network, store, workers), TableBatches(job, encoder, workers)

    def _gradients(self, batch: Inputs, embeddings: list[Tensor], row_share: float) -> list[Tensor]:
        assert len(batch.tensors) == _N_BATCH_TENSORS
        return self._captured(row_share, *batch.tensors, *embeddings)

    def _forward_and_backward(self, row_share: Tensor, *tensors: Tensor) -> list[Tensor]:
        batch = Inputs([], *tensors[:_N_BATCH_TENSORS])
        embeddings = [rows.detach().requires_grad_() for rows in tensors[_N_BATCH_TENSORS:]]
        with autocast(self._workers.device, self._bfloat16):
            scores = self._network(embeddings, batch)
        # Each member has the loss of its own prediction, which keeps the members apart.
        loss = self._loss_sums(scores, batch).sum()
        if batch.queries.shape[1] and self._settings.listwise:
            for target in zip(self._labels, scores, batch.targets.T, strict=True):
                listwise = batch.weighted(listwise_losses(*target, batch)).sum()
                loss = loss + self._settings.listwise * listwise
        return self._gradients_of(loss * row_share / len(scores[0]), embeddings)

    @torch.no_grad()
    def validation_sums(
        self, batches: Iterable[Inputs], kept: Mapping[int, list[Tensor]] | None = None
    ) -> Tensor:
        """By target, over all workers: each weighting's loss, the labelled weight, and the rows.

        The members' scores are added to `kept`, for the targets that it has.
        """
        network, device = self.averaged_network(), self._workers.device
        weightings = network.weightings
        sums = torch.zeros(
            len(self._labels), len(weightings) + 2, dtype=torch.float64, device=device
        )
        for batch in batches:
            embeddings = self.store.pull(*self.store.plan([batch.ids]))
            with autocast(device, self._bfloat16):
                scores = network(embeddings, batch)
            for target, parts in (kept or {}).items():
                parts.append(scores[target])
            mixed = [mix(weightings, members) for members in scores]
            sums[:, :-2] += self._loss_sums(mixed, batch)
            sums[:, -2] += batch.weighted(~batch.targets.T.isnan()).sum(dim=1)
            sums[:, -1] += len(batch.targets)
        return self._workers.sum(sums)

    def evaluate(self, validation: Iterable[Inputs]) -> tuple[float, int]:
        """Each target's members are weighed in the way that gives it the lowest loss.

        With several targets the error is the geometric mean of theirs, which no unit dominates.
        """
        kept: dict[int, list[Tensor]] = {at: [] for at, of in enumerate(self._labels) if of.metric}
        sums = self.validation_sums(validation, kept)
        means, best = (sums[:, :-2] / sums[:, -2:-1]).min(dim=1)
        self._averaged.member_weights.copy_(self._averaged.weightings[best])
        by_target = zip(self._labels, means.tolist(), strict=True)
        errors = [label.objective.reported(mean) for label, mean in by_target]
        for target, parts in kept.items():
            mixed = mix(self._averaged.member_weights[target], torch.cat(parts, dim=1))
            scores = np.concatenate(self._workers.gather(mixed.cpu().numpy()))
            if math.isfinite(errors[target]):  # or it has diverged
                truth, rows = self._truth.by_target[target]
                errors[target] = truth.error(scores[rows])
        return math.prod(error ** (1 / len(errors)) for error in errors), int(sums[0, -1])

    @cached_property
    def _truth(self) -> JointTruth:
        return JointTruth.of(self._valid.block(), self._labels)

    def _loss_sums(self, scores: Sequence[Tensor], batch: Inputs) -> Tensor:
        """Summed losses [n_targets, k] from raw scores [k, n, n_outputs] for each target."""
        targets = zip(self._labels, scores, batch.targets.T, strict=True)
        return torch.stack([batch.weighted(row_losses(*target)).sum(1) for target in targets])
