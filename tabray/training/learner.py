"""A network with its embeddings and optimisers: one step of training, or one of scoring."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabray.embeddings.store import Store, Update
from tabray.features.inputs import Inputs
from tabray.machine.capture import Captured
from tabray.network.network import Network, mix, row_losses
from tabray.network.precision import autocast
from tabray.scoring.truth import JointTruth
from tabray.training.job import TrainingJob
from tabray.training.workers import Workers

_WARM_UP = 0.03  # the share of the steps over which the learning rates rise
_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8
_N_BATCH_TENSORS = len(fields(Inputs)) - 1


class Learner:
    """Trains a network. Its dense weights are views of one vector, to update in single calls."""

    def __init__(
        self,
        job: TrainingJob,
        network: Network,
        store: Store[Any],
        workers: Workers,
        n_steps: int | None = None,
    ) -> None:
        """The schedule is of `n_steps`, or else of the job's epochs."""
        self.store, self._workers, self._labels = store, workers, job.data.profile.labels
        self._settings = settings = job.config.training
        self._valid = job.data.valid
        self._steps_per_epoch = math.ceil(len(job.data.train) / settings.batch_size)
        self.n_steps = n_steps or math.ceil(settings.epochs * self._steps_per_epoch)
        self._network = network.to(workers.device).train()
        self._averaged = copy.deepcopy(network).eval()
        self._parameters = list(network.parameters())
        weights = _as_one_vector(network)
        self._state = {
            "weights": weights,
            "averaged": _as_one_vector(self._averaged),
            "first_moments": torch.zeros_like(weights),
            "second_moments": torch.zeros_like(weights),
            "step": weights.new_zeros(()),
        }
        automatic = settings.precision == "auto" and workers.has_fast_bfloat16
        self._bfloat16 = automatic or settings.precision == "bfloat16"
        self._gradients = Captured(self._forward_and_backward, workers.device)
        self._update = Captured(self._update_dense_weights, workers.device)

    def step(self, request: Any, batch: Inputs, global_size: int, step: int) -> None:
        """Trains on one batch. `request` is what the store planned for its ids."""
        settings, rate = self._settings, _schedule(step, self.n_steps)
        assert len(batch.tensors) == _N_BATCH_TENSORS
        embeddings = self.store.pull(request)
        gradient, *of_embeddings = self._gradients(1 / global_size, *batch.tensors, *embeddings)

        decay = -math.expm1(-rate * settings.embedding_decay / self._steps_per_epoch)
        update = Update(rate * settings.embedding_learning_rate, min(decay, 0.5))
        with self._workers.summing(gradient):
            self.store.push(request, of_embeddings, update)
        # The window grows with the run at first, so early evaluations are not held back.
        window = max(1.0, min(settings.averaging * self.n_steps, step / 4))
        self._update(gradient, rate * settings.learning_rate, 1 / window)

    def _forward_and_backward(self, row_share: Tensor, *tensors: Tensor) -> list[Tensor]:
        """The gradient of the dense weights, then each table's, from a batch's tensors and rows."""
        batch = Inputs([], *tensors[:_N_BATCH_TENSORS])
        embeddings = [rows.detach().requires_grad_() for rows in tensors[_N_BATCH_TENSORS:]]
        with autocast(self._workers.device, self._bfloat16):
            scores = self._network(embeddings, batch)
        # Each member has the loss of its own prediction, which keeps the members apart.
        loss = self._loss_sums(scores, batch).sum() * row_share / len(scores[0])
        gradients = torch.autograd.grad(loss, [*embeddings, *self._parameters])
        dense = torch.cat([part.flatten() for part in gradients[len(embeddings) :]])
        return [dense, *gradients[: len(embeddings)]]

    def _update_dense_weights(self, gradient: Tensor, rate: Tensor, averaging: Tensor) -> None:
        """Clipping, AdamW and averaging. Torch's fused AdamW could not be checked on `meta`."""
        settings, state = self._settings, self._state
        gradient *= (settings.clip_norm / (gradient.norm() + 1e-12)).clamp_(max=1)
        step = state["step"].add_(1)
        first = state["first_moments"].lerp_(gradient, 1 - _BETA1)
        second = state["second_moments"].lerp_(gradient.square_(), 1 - _BETA2)
        spread = torch.div(second, 1 - _BETA2**step, out=gradient).sqrt_().add_(_EPSILON)
        change = torch.div(first, spread, out=gradient).mul_(rate / (1 - _BETA1**step))
        state["weights"].mul_(1 - rate * settings.weight_decay).sub_(change)
        state["averaged"].lerp_(state["weights"], averaging)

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

    def evaluate(self, batches: Iterable[Inputs]) -> tuple[float, int]:
        """The loss or `--metric` as an error, over every worker's batches, and their rows.

        Each target's members are weighed in the way that gives it the lowest loss. With several
        targets the error is the geometric mean of theirs, which no unit dominates.
        """
        kept: dict[int, list[Tensor]] = {at: [] for at, of in enumerate(self._labels) if of.metric}
        sums = self.validation_sums(batches, kept)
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

    def averaged_network(self) -> Network:
        for name, running in self._running_statistics().items():
            self._averaged.get_buffer(name).copy_(running)
        return self._averaged

    def state(self) -> dict[str, Tensor]:
        """The live tensors that training resumes from, embeddings aside."""
        return self._state | self._running_statistics()

    def _running_statistics(self) -> dict[str, Tensor]:
        return {n: b for n, b in self._network.named_buffers() if ".running_" in n}

    def _loss_sums(self, scores: Sequence[Tensor], batch: Inputs) -> Tensor:
        """Summed losses [n_targets, k] from raw scores [k, n, n_outputs] for each target."""
        targets = zip(self._labels, scores, batch.targets.T, strict=True)
        return torch.stack([batch.weighted(row_losses(*target)).sum(1) for target in targets])


def _schedule(step: int, n_steps: int) -> float:
    """A short warm-up, then half a cosine."""
    warm_up = min(1.0, (step + 1) / (_WARM_UP * n_steps))
    return warm_up * (1 + math.cos(math.pi * step / n_steps)) / 2


def _as_one_vector(network: nn.Module) -> Tensor:
    vector = nn.utils.parameters_to_vector(network.parameters()).detach()
    nn.utils.vector_to_parameters(vector, network.parameters())
    return vector
