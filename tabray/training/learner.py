"""A network with its embeddings and optimisers, whatever it learns."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from tabray.embeddings.store import Store, Update
from tabray.features.key_stats import StatisticsStore
from tabray.machine.capture import Captured
from tabray.training.job import TrainingJob
from tabray.training.workers import Workers

_WARM_UP = 0.03  # the share of the steps over which the learning rates rise
_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8

Module = TypeVar("Module", bound=nn.Module)


class Batches(Protocol):
    """One worker's share of the rows, as a learner takes them. Each batch has its `ids`."""

    validation: Any

    def training(self, first_step: int) -> Iterator[tuple[list[Any], list[int]]]:
        """A few batches at a time without end, and the size of each over all workers."""


class Learner(ABC, Generic[Module]):
    """Trains a network. Its dense weights are views of one vector, to update in single calls."""

    def __init__(
        self,
        job: TrainingJob,
        network: Module,
        store: Store[Any],
        workers: Workers,
        n_steps: int | None = None,
    ) -> None:
        """The schedule is of `n_steps`, or else of the job's epochs."""
        self.store, self._workers = store, workers
        self._settings = settings = job.config.training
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
        self._update = Captured(self._update_dense_weights, workers.device)

    @classmethod
    @abstractmethod
    def open(
        cls, job: TrainingJob, workers: Workers, store: Store[Any], statistics: StatisticsStore
    ) -> tuple["Learner[Module]", Batches]:
        """The job's network at its start, and its rows, on the worker's device."""

    @abstractmethod
    def evaluate(self, validation: Any) -> tuple[float, int]:
        """The loss or `--metric` as an error, over every worker's validation rows; their number."""

    @abstractmethod
    def _gradients(self, batch: Any, embeddings: list[Tensor], row_share: float) -> list[Tensor]:
        """`_gradients_of` the batch's loss, given the rows of its ids."""

    def _gradients_of(self, loss: Tensor, embeddings: Sequence[Tensor]) -> list[Tensor]:
        """The gradient of the dense weights, then each table's."""
        inputs = [*embeddings, *self._parameters]
        gradients = torch.autograd.grad(loss, inputs, materialize_grads=True)
        dense = torch.cat([part.flatten() for part in gradients[len(embeddings) :]])
        return [dense, *gradients[: len(embeddings)]]

    def step(self, request: Any, batch: Any, global_size: int, step: int) -> None:
        """Trains on one batch. `request` is what the store planned for its ids."""
        settings, rate = self._settings, _schedule(step, self.n_steps)
        gradient, *of_embeddings = self._gradients(batch, self.store.pull(request), 1 / global_size)

        decay = -math.expm1(-rate * settings.embedding_decay / self._steps_per_epoch)
        update = Update(rate * settings.embedding_learning_rate, min(decay, 0.5))
        with self._workers.summing(gradient):
            self.store.push(request, of_embeddings, update)
        # The window grows with the run at first, so early evaluations are not held back.
        window = max(1.0, min(settings.averaging * self.n_steps, step / 4))
        self._update(gradient, rate * settings.learning_rate, 1 / window)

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

    def averaged_network(self) -> Module:
        for name, running in self._running_statistics().items():
            self._averaged.get_buffer(name).copy_(running)
        return self._averaged

    def state(self) -> dict[str, Tensor]:
        """The live tensors that training resumes from, embeddings aside."""
        return self._state | self._running_statistics()

    def _running_statistics(self) -> dict[str, Tensor]:
        return {n: b for n, b in self._network.named_buffers() if ".running_" in n}


def _schedule(step: int, n_steps: int) -> float:
    """A short warm-up, then half a cosine."""
    warm_up = min(1.0, (step + 1) / (_WARM_UP * n_steps))
    return warm_up * (1 + math.cos(math.pi * step / n_steps)) / 2


def _as_one_vector(network: nn.Module) -> Tensor:
    vector = nn.utils.parameters_to_vector(network.parameters()).detach()
    nn.utils.vector_to_parameters(vector, network.parameters())
    return vector
