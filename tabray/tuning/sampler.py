"""An Optuna sampler for a hundred settings and a few dozen trials.

Most random settings are worse than the defaults, so each trial changes only a few things about
the best so far. At first a change moves all the columns of a rule together; later it may free one
column, the important ones most often. Among many such candidates, Thompson sampling from an
additive model of the trials picks the one to run.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial

from tabray.tuning.dimensions import Dimension, Range
from tabray.tuning.suggestions import Parameters, Suggestions

_N_CANDIDATES = 100
_MOST_MOVES = 3
_SHARED_TRIALS = 8  # before columns are freed
_REMEMBERED = 200  # trials
# In standard deviations of the trials' ranks.
_EFFECT, _NOISE, _MOVE_COST = 0.5, 0.4, 0.15


@dataclass(frozen=True)
class SearchState:
    """What the sampler knows of the trials so far."""

    leader: Parameters
    scores: Sequence[tuple[Parameters, float]]  # lower is better
    tried: Sequence[Parameters]  # running ones too
    importances: Mapping[str, float]
    is_allowed: Callable[[Parameters], bool]
    fixed: Parameters = field(default_factory=dict)  # which no move may change


class StructuredSampler(RandomSampler):
    """Proposes a few changes to the best trial. A parameter that it leaves open is random."""

    def __init__(
        self, suggestions: Suggestions, seed: int, state: Callable[[], SearchState]
    ) -> None:
        super().__init__(seed)
        self.is_exhausted = False  # it found nothing new for its latest trial
        self._suggestions, self._seed, self._state = suggestions, seed, state
        self._dimensions = {
            name: suggestions.dimensions[path] for name, path in suggestions.paths.items()
        }
        self._columns = {n: p[1] for n, p in suggestions.paths.items() if p[0] == "columns"}
        groups: dict[Hashable, list[str]] = {}
        for name, path in suggestions.paths.items():
            if not suggestions.distributions[name].single():
                shared = (path[-1], self._dimensions[name]) if name in self._columns else name
                groups.setdefault(shared, []).append(name)
        self._groups = list(groups.values())

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        distributions = self._suggestions.distributions
        return {name: distributions[name] for group in self._groups for name in group}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Parameters:
        rng, known = np.random.default_rng([self._seed, trial.number]), self._state()
        base = {name: _move(dimension, None, rng) for name, dimension in self._dimensions.items()}
        base |= self._suggestions.defaults | known.leader
        weights = self._weights(known.importances)
        freeing = float(np.clip((trial.number - _SHARED_TRIALS) / (2 * _SHARED_TRIALS), 0, 0.5))
        tried = {frozenset(parameters.items()) for parameters in known.tried}
        scores = [(self._features(base | p, weights), s) for p, s in known.scores[-_REMEMBERED:]]
        # Where the near neighbours have all been tried, look further.
        near, far = (_MOST_MOVES, freeing, self._leading(weights)), (4 * _MOST_MOVES, 0.5, weights)
        for most_moves, share, odds in (near, far):
            counts = rng.integers(0, most_moves + 1, _N_CANDIDATES)
            candidates = [
                self._moved(base, count, share, odds, rng) | known.fixed for count in counts
            ]
            features = [self._features(candidate, weights) for candidate in candidates]
            for index in np.argsort(_draw_scores(scores, features, rng) + _MOVE_COST * counts):
                effective = self._suggestions.effective(candidates[index])
                if frozenset(effective.items()) not in tried and known.is_allowed(effective):
                    self.is_exhausted = False
                    return candidates[index]
        self.is_exhausted = True
        return base

    def _weights(self, importances: Mapping[str, float]) -> dict[str, float]:
        """Each parameter's share of its group, by the importance of its column."""
        floor = max([*importances.values(), 1e-9]) / 20
        return self._shares(lambda n, _: max(importances.get(self._columns.get(n, ""), 0), floor))

    def _leading(self, weights: Mapping[str, float]) -> dict[str, float]:
        """The shares of the important columns alone: the model would favour harmless changes."""
        return self._shares(lambda n, group: weights[n] * (weights[n] >= 0.99 / len(group)))

    def _shares(self, weigh: Callable[[str, list[str]], float]) -> dict[str, float]:
        """Each parameter's weight, scaled so that those of a group add up to one."""
        shares: dict[str, float] = {}
        for group in self._groups:
            weights = np.array([weigh(name, group) for name in group])
            shares |= dict(zip(group, (weights / weights.sum()).tolist(), strict=True))
        return shares

    def _moved(
        self,
        base: Parameters,
        n_moves: int,
        freeing: float,
        odds: Mapping[str, float],
        rng: np.random.Generator,
    ) -> Parameters:
        moved = dict(base)
        for index in rng.integers(len(self._groups), size=n_moves):
            group = self._groups[index]
            name = group[rng.choice(len(group), p=[odds[name] for name in group])]
            value = _move(self._dimensions[name], moved[name], rng)
            moved |= dict.fromkeys([name] if rng.random() < freeing else group, value)
        return moved

    def _features(self, parameters: Parameters, weights: Mapping[str, float]) -> dict[Any, float]:
        """The model's inputs. A column's setting has an effect, and counts towards its group's."""
        features: dict[Any, float] = {}
        parameters = self._suggestions.effective(parameters)
        for index, group in enumerate(self._groups):
            for name in filter(parameters.__contains__, group):
                for knot, share in _knots(self._dimensions[name], parameters[name]):
                    features[index, knot] = features.get((index, knot), 0) + share * weights[name]
                    if len(group) > 1:
                        features[name, knot] = share * weights[name]
        return features


def _draw_scores(
    seen: Sequence[tuple[dict[Any, float], float]],
    candidates: Sequence[dict[Any, float]],
    rng: np.random.Generator,
) -> np.ndarray:
    """One draw from a Bayesian linear model of the ranks, which no diverged trial can upset."""
    rows = [*(features for features, _ in seen), *candidates]
    columns = {key: i for i, key in enumerate(dict.fromkeys(key for row in rows for key in row))}
    matrix = np.zeros((len(rows), len(columns)))
    for values, row in zip(matrix, rows, strict=True):
        values[[columns[key] for key in row]] = list(row.values())
    effects = _EFFECT * rng.normal(size=len(columns))
    if len(seen) > 1:
        past = matrix[: len(seen)] - matrix[: len(seen)].mean(axis=0)
        places = pd.Series([score for _, score in seen], dtype=float).rank().to_numpy()
        ranks = (places - (len(seen) + 1) / 2) * 12**0.5 / len(seen)
        surprise = ranks - past @ effects - _NOISE * rng.normal(size=len(seen))
        kernel = past @ past.T + (_NOISE / _EFFECT) ** 2 * np.eye(len(seen))
        effects += past.T @ np.linalg.solve(kernel, surprise)
    return matrix[len(seen) :] @ effects


def _position(dimension: Dimension, value: Any) -> float | None:
    """Where a number lies in its dimension, from 0 to 1. None for any other value."""
    if type(value) not in (int, float):
        return None
    if isinstance(dimension, Range):
        ends = (dimension.low, value, dimension.high)
        low, middle, high = np.log(ends) if dimension.log else ends
        return (middle - low) / (high - low)
    numbers = sorted(other for other in dimension if type(other) in (int, float))
    return numbers.index(value) / max(1, len(numbers) - 1)


def _knots(dimension: Dimension, value: Any) -> list[tuple[Any, float]]:
    """A value's features: an indicator if it is listed, and for a number three spline weights."""
    listed = [] if isinstance(dimension, Range) else [(str(value), 1.0)]
    if (position := _position(dimension, value)) is None:
        return listed
    shared = [(knot, max(0.0, 1 - abs(2 * position - knot))) for knot in range(3)]
    return [(knot, share / (1 + len(listed)) ** 0.5) for knot, share in (*listed, *shared)]


def _move(dimension: Dimension, value: Any, rng: np.random.Generator) -> Any:
    """Another value, a near one more often than a far one."""
    position = _position(dimension, value)
    if isinstance(dimension, Range):
        share = rng.random() if position is None else np.clip(rng.normal(position, 0.35), 0, 1)
        low, high = dimension.low, dimension.high
        moved = low * (high / low) ** share if dimension.log else low + (high - low) * share
        return round(moved) if type(low) is int else min(high, max(low, float(f"{moved:.3g}")))
    others = [other for other in dimension if other != value] or [value]
    positions = [_position(dimension, other) for other in others]
    gaps = [0.4 if position is None or p is None else abs(p - position) for p in positions]
    odds = np.exp(-2 * np.array(gaps))
    return others[rng.choice(len(others), p=odds / odds.sum())]
