"""Screening: what other settings for each column would cost, from a single trained network.

The network has wide embeddings and every input that the search may use. A sample of rows is encoded
once. An alternative then hides or re-encodes one column's inputs, and the dense weights get a few
steps to adapt. All get the same steps on the same rows, so their losses differ by little chance.
"""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.store import Update
from tabray.features.aggregates import AGGREGATES
from tabray.features.aggregates.spec import NONE
from tabray.features.block import Block
from tabray.features.encoder import Encoder
from tabray.features.encodings import KINDS
from tabray.features.inputs import Inputs
from tabray.features.key_stats import StatisticsStore
from tabray.formats.records import stored_as
from tabray.machine.transfer import CPU
from tabray.models.importance import affordable_rows
from tabray.models.network.model import NetworkModel
from tabray.network.network import Network, mix
from tabray.scoring.truth import JointTruth
from tabray.scoring.verdict import loss_difference
from tabray.storage import Location
from tabray.training.batches import SCORING_ROWS
from tabray.training.checkpoints import load_network
from tabray.training.config import NetworkConfig, Overrides
from tabray.training.job import Limit, TrainingData, TrainingJob
from tabray.training.table_learner import TableLearner
from tabray.training.workers import Workers

_N_STEPS, _BATCH_ROWS, _RATE_SHARE = 12, 256, 0.3
_MOST_VALID_ROWS, _MOST_REMOVALS, _MOST_VARIANTS = 16_384, 48, 20
# In the log of the loss. An input goes if that costs less than the first, or little more than
# chance; all that go may cost the second. Another encoding must gain the third, and beat chance.
_FREE, _FREE_IN_ALL, _LEAST_GAIN = 2e-4, 1e-3, 3e-4
_STANDARD_ERRORS = 2.0
_OF_ONE_SHAPE = {"ordered", "analytic", "kfold", "loo", "noisy_loo", "greedy"}  # statistics

# By column: a size that it was cut to, and the rise in the log of the loss.
SizeCosts = dict[str, dict[int, float]]
Scores = list[np.ndarray]  # raw, for each target


@stored_as("Alternative")
@dataclass(frozen=True)
class Alternative:
    """Other settings for one column, and what screening made of them."""

    column: str
    settings: dict[str, Any]
    rise: float = 0.0  # in the log of the validation loss
    is_taken: bool = False

    @property
    def overrides(self) -> Overrides:
        return {("columns", self.column, key): value for key, value in self.settings.items()}

    @property
    def is_removal(self) -> bool:
        return NONE in self.settings.values()


def with_taken(config: NetworkConfig, alternatives: Sequence[Alternative]) -> NetworkConfig:
    taken = (each.overrides for each in alternatives if each.is_taken)
    return config.with_overrides({path: v for overrides in taken for path, v in overrides.items()})


@dataclass(frozen=True)
class _Sample:
    """Encoded rows, with their embeddings [n, n_slots, d] for each fused table."""

    inputs: Inputs
    embeddings: list[Tensor]

    def take(self, rows: slice | np.ndarray) -> "_Sample":
        inputs = self.inputs.with_tensors(tensor[rows] for tensor in self.inputs.ids_and_tensors)
        return _Sample(inputs, [table[rows] for table in self.embeddings])

    def batches(self, n_rows: int) -> Iterator[tuple[Inputs, list[Tensor]]]:
        for start in range(0, len(self.inputs.dense), n_rows):
            batch = self.take(slice(start, start + n_rows))
            yield batch.inputs, batch.embeddings


class _GivenRows:
    """A store whose requests are the rows themselves, which do not learn."""

    def pull(self, request: list[Tensor]) -> list[Tensor]:
        return request

    def push(self, request: list[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        pass


class Screening:
    """Changes one column of a trained network at a time, and scores some validation rows again."""

    def __init__(
        self,
        data: TrainingData,
        config: NetworkConfig,
        weights: Location,
        limit: Limit | None = None,
    ) -> None:
        self._data, self._config, self._weights, self._limit = (
            data,
            config,
            weights,
            limit or Limit(),
        )
        self._statistics = StatisticsStore(data.id_stats)
        self._model = NetworkModel(weights, data.profile, config, self._statistics)
        n_rows = affordable_rows(data.profile, _MOST_REMOVALS // 4, _MOST_VALID_ROWS)
        self._valid_rows = data.valid.sample(n_rows)
        self._truth = JointTruth.of(self._valid_rows, data.profile.labels)
        self._valid = self._with_embeddings(self._model.encoder.transform(self._valid_rows))
        self._restated: dict[tuple[int, Any], list[Tensor]] = {}

    def size_costs(self, columns: Collection[str]) -> SizeCosts:
        """Measures the loss as each embedding is projected on fewer principal components."""
        network, sample, costs = self._model.network, self._valid, SizeCosts()
        whole = self._truth.log_loss(self._scores(network, sample))
        for table, slots in zip(sample.embeddings, self._slots(self._config), strict=True):
            for name in dict.fromkeys(owner for owner, _ in slots if owner in columns):
                own = [slot for slot, (owner, _) in enumerate(slots) if owner == name]
                original, costs[name] = table[:, own], {table.shape[2]: 0.0}
                for size, projected in _projections(original):
                    table[:, own] = projected
                    costs[name][size] = self._truth.log_loss(self._scores(network, sample)) - whole
                table[:, own] = original
        return costs

    def weigh(self, alternatives: Sequence[Alternative]) -> list[Alternative]:
        """Tries them in turn, each on top of those taken before. Moot ones are left out."""
        removals = [alternative for alternative in alternatives if alternative.is_removal]
        weighed = self._in_turn(removals, self._config, self._adapted_on_validation_rows)
        config = with_taken(self._config, weighed)
        variants = [
            alternative
            for alternative in alternatives
            if not alternative.is_removal
            and config.encodings.ids[alternative.column].statistic != NONE
        ]
        return weighed + self._in_turn(variants, config, self._adapted_on_training_rows)

    def _in_turn(
        self,
        alternatives: Sequence[Alternative],
        config: NetworkConfig,
        adapted: Callable[[NetworkConfig], Scores],
    ) -> list[Alternative]:
        first = best = adapted(config) if alternatives else []
        weighed = list[Alternative]()
        for alternative in alternatives:
            changed = config.with_overrides(alternative.overrides)
            most = _MOST_REMOVALS if alternative.is_removal else _MOST_VARIANTS
            if len(weighed) == most or self._limit.is_reached():
                break
            if not self._differs(changed, config):
                continue
            rise, error = self._rise(best, scores := adapted(changed))
            is_taken = rise < -max(_LEAST_GAIN, _STANDARD_ERRORS * error)
            if alternative.is_removal:
                in_all, error_in_all = self._rise(first, scores)
                is_free = rise < _FREE + _STANDARD_ERRORS * error
                is_taken = is_free and in_all < _FREE_IN_ALL + error_in_all
            if is_taken:
                config, best = changed, scores
            if math.isfinite(rise):
                weighed.append(replace(alternative, rise=rise, is_taken=is_taken))
        return weighed

    def _rise(self, before: Scores, after: Scores) -> tuple[float, float]:
        """The rise in the log of the loss, and its standard error."""
        errors = []
        for at, (truth, rows) in self._truth.by_target.items():
            _, error, _ = loss_difference(truth, after[at][rows], before[at][rows])
            errors.append(error / max(1e-12, truth.loss(before[at][rows])))
        rise = self._truth.log_loss(after) - self._truth.log_loss(before)
        return rise, math.hypot(*errors) / len(errors)

    def _differs(self, one: NetworkConfig, other: NetworkConfig) -> bool:
        """Whether the first has other inputs, all of which fit the trained network's."""
        ids = one.encodings.ids
        fits = all(
            ids[name].statistic in (NONE, trained.statistic)
            or {ids[name].statistic, trained.statistic} <= _OF_ONE_SHAPE
            for name, trained in self._config.encodings.ids.items()
        )
        return fits and self._inputs_of(one) != self._inputs_of(other)

    def _inputs_of(self, config: NetworkConfig) -> tuple[Any, ...]:
        statistics = config.encodings.statistics(self._data.profile)
        in_use = [s.of_statistic for s in statistics if s.statistic != NONE]
        return self._slots(config), self._positions(config), in_use

    def _adapted_on_validation_rows(self, config: NetworkConfig) -> Scores:
        """Scores each half of the sample, after the network has adapted on the other half.

        On training rows it would make up for a missing input by what the embeddings have memorised.
        """
        sample, halves = self._with_inputs_of(config, is_training=False), self._truth.rows.folds(2)
        scores = [np.zeros((len(halves), label.n_outputs)) for label in self._data.profile.labels]
        for half in np.unique(halves):
            rest = np.random.default_rng(0).permutation(np.flatnonzero(halves != half))
            network = self._adapted(sample.take(rest[: _N_STEPS * _BATCH_ROWS]))
            own = np.flatnonzero(halves == half)
            for whole, part in zip(scores, self._scores(network, sample.take(own)), strict=True):
                whole[own] = part
        return scores

    def _adapted_on_training_rows(self, config: NetworkConfig) -> Scores:
        """Statistics differ in what training rows see. Embeddings know those, so they are off."""
        config = config.with_overrides({("categorical", "encoder"): NONE})
        network = self._adapted(self._with_inputs_of(config, is_training=True))
        return self._scores(network, self._with_inputs_of(config, is_training=False))

    def _adapted(self, sample: _Sample) -> Network:
        """The network after one pass over the sample, in which only its dense weights learn."""
        n_rows = max(1, math.ceil(len(sample.inputs.dense) / _N_STEPS))
        batches, usual = list(sample.batches(n_rows)), self._config.training
        rate = _RATE_SHARE * usual.learning_rate
        training = replace(usual, learning_rate=rate, precision="float32")
        job = TrainingJob(self._data, replace(self._config, training=training))
        rows: Any = _GivenRows()
        learner = TableLearner(
            job, copy.deepcopy(self._trainable), rows, Workers(CPU), len(batches)
        )
        for step, (batch, embeddings) in enumerate(batches):
            draws = torch.arange(len(batch.dense)) + step * n_rows  # for dropout, as in training
            learner.step(embeddings, replace(batch, draws=draws), n_rows, step)
        return learner.averaged_network()

    def _with_inputs_of(self, config: NetworkConfig, is_training: bool) -> _Sample:
        """The training or validation sample, in which what the config lacks is at its mean."""
        whole, profile = self._train if is_training else self._valid, self._data.profile
        dense, embeddings = whole.inputs.dense.clone(), [*map(torch.clone, whole.embeddings)]
        before, after = (c.encodings.statistics(profile) for c in (self._config, config))
        in_use = self._positions(config)
        for at, span in self._model.encoder.spans.items():
            if at not in in_use:
                dense[:, span] = self._valid.inputs.dense[:, span].mean(dim=0)
            elif at < len(profile.ids) and before[at].of_statistic != after[at].of_statistic:
                dense[:, span] = self._statistic(config, at)[is_training]
        kept = {slot for slots in self._slots(config) for slot in slots}
        for index, slots in enumerate(self._slots(self._config)):
            hidden = [at for at, slot in enumerate(slots) if slot not in kept]
            embeddings[index][:, hidden] = self._valid.embeddings[index][:, hidden].mean(dim=0)
        return _Sample(replace(whole.inputs, dense=dense), embeddings)

    def _statistic(self, config: NetworkConfig, at: int) -> list[Tensor]:
        """The inputs of one id's statistic, for the validation and the training sample."""
        name = list(self._data.profile.ids)[at]
        settings = config.encodings.ids[name].of_statistic
        if (at, settings) not in self._restated:
            alone: dict[tuple[str, ...], Any] = {(kind, "encoder"): NONE for kind in KINDS}
            alone |= {("categorical", key): NONE for key in (*AGGREGATES, "statistic")}
            alone |= {("combinations", "count"): 0, ("combinations", "timeline"): NONE}
            alone["columns", name, "statistic"] = settings.statistic
            encodings = config.with_overrides(alone).encodings
            encoder = Encoder(self._data.profile, encodings, self._statistics)
            both = encoder.transform(self._valid_rows), encoder.for_training(0)(self._train_rows)
            self._restated[at, settings] = [each.dense[:, encoder.spans[at]] for each in both]
        return self._restated[at, settings]

    def _slots(self, config: NetworkConfig) -> list[list[tuple[str, str]]]:
        """For each fused table's slots, the column that owns the rows and the one that asks."""
        profile = self._data.profile
        bags = config.encodings.bags(profile)
        return [
            [(name, name) for name, _ in fused if name in profile.ids]
            + [(bag.owner, bag.field) for bag in bags if bag.d == d for _ in range(bag.n_slots)]
            for d, fused in config.encodings.lookups(profile).items()
        ]

    def _positions(self, config: NetworkConfig) -> set[int]:
        """Those of the id statistics from which the config has dense inputs."""
        profile, encodings = self._data.profile, config.encodings
        statistics = {
            at for at, s in enumerate(encodings.statistics(profile)) if s.statistic != NONE
        }
        return {*statistics, *encodings.aggregates(profile), *encodings.class_counts(profile)}

    def _with_embeddings(self, inputs: Inputs) -> _Sample:
        return _Sample(inputs, self._model.rows.pull(inputs.ids))

    @cached_property
    def _train_rows(self) -> Block:
        block = self._data.train.sample(_N_STEPS * _BATCH_ROWS)
        return block[np.random.default_rng(0).permutation(len(block))]

    @cached_property
    def _train(self) -> _Sample:
        return self._with_embeddings(self._model.encoder.for_training(0)(self._train_rows))

    @cached_property
    def _trainable(self) -> Network:
        shape, labels = self._model.encoder.shape, self._data.profile.labels
        load_network(network := Network(shape, labels, self._config.network, 0), self._weights)
        return network

    @torch.no_grad()
    def _scores(self, network: Network, sample: _Sample) -> Scores:
        parts = [
            list(map(mix, network.member_weights, network(embeddings, batch)))
            for batch, embeddings in sample.batches(SCORING_ROWS)
        ]
        return [torch.cat(scores).double().numpy() for scores in zip(*parts, strict=True)]


def _projections(rows: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Projects rows [n, n_lookups, d] to half their size, a quarter, and so on down to 1."""
    mean = rows.mean(dim=0, keepdim=True)
    centred = (rows - mean).transpose(0, 1)
    components = torch.linalg.eigh(centred.mT @ centred).eigenvectors  # the largest last
    size = rows.shape[2]
    while (size := size // 2) > 0:
        kept = components[:, :, -size:]
        yield size, (centred @ kept @ kept.mT).transpose(0, 1) + mean
