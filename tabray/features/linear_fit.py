"""A linear fit of the targets on a sample, by which combinations and aggregates are chosen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

import numpy as np

from tabray.features.block import Block
from tabray.features.id_stats import unordered_sums
from tabray.features.keys import Key, key_hasher
from tabray.features.labels import row_sums
from tabray.features.profile import Profile
from tabray.features.statistics import Prior, StatisticSettings, draw_folds
from tabray.machine.transfer import CPU, to_device

_NUMBERS_AT_ONCE = 5_000_000  # of the candidates that are compared with the fit in one product


@dataclass(eq=False)
class Candidate:
    """A key whose statistic may join the fit."""

    key: Key
    statistic: np.ndarray  # [n_channels, n], with what is already explained taken out
    n_entries: Callable[[], float]  # expected over the whole table


class LinearFit:
    """The linear fit so far, kept by Gram-Schmidt for each channel of the targets."""

    def __init__(self, sample: Block, profile: Profile) -> None:
        """Puts the sample in order of fold. Under --time, each subfold is one."""
        self._settings = StatisticSettings()
        folds = (
            sample.subfold if profile.time else draw_folds(0, self._settings.folds)[sample.subfold]
        )
        self.sample = sample = sample[np.argsort(folds, kind="stable")]
        self._cuts = np.cumsum([0, *np.bincount(folds)], dtype=np.int32)
        self.profile, self._hashes = profile, key_hasher(sample)
        self._evidence = row_sums(profile.labels, sample.targets, sample.weight)
        self._prior = Prior.of(profile.labels, self._settings.prior_weight)
        # Rows scaled by the root of their weight make plain least squares a weighted one.
        self._scales = np.sqrt(self._prior.masses(self._evidence)[:, self._prior.targets].T)
        self._residual = self._centred(row_sums(profile.labels, sample.targets))
        self._basis = np.zeros((len(self._residual), 0, len(sample)), np.float32)
        self._variance = self._residual_variance()

    def copy(self) -> "LinearFit":
        """A fit that can go on without changing this one."""
        other = copy(self)
        other._residual = self._residual.copy()
        return other

    def candidates(self, keys: Iterable[Key]) -> Iterator[Candidate]:
        rest = iter(keys)
        while some := list(islice(rest, 1 + _NUMBERS_AT_ONCE // self._residual.size)):
            statistics = np.stack([self._statistic(key) for key in some], axis=1)
            statistics -= statistics @ self._basis.mT @ self._basis
            for key, statistic in zip(some, statistics.swapaxes(0, 1), strict=True):
                yield Candidate(key, statistic.copy(), cache(partial(self._n_entries, key)))

    def gain(self, candidate: Candidate) -> float:
        # A negative weight on a statistic is an artefact of the folds, not a signal.
        agreement = np.maximum(np.vecdot(candidate.statistic, self._residual), 0)
        size = np.vecdot(candidate.statistic, candidate.statistic) + 1e-3
        return float(np.mean(agreement**2 / size / self._variance))

    def explain(self, statistic: np.ndarray, others: Sequence[Candidate]) -> None:
        direction = statistic / np.sqrt(np.vecdot(statistic, statistic) + 1e-6)[:, None]
        self._basis = np.concatenate([self._basis, direction[:, None]], axis=1)
        for values in (self._residual, *(candidate.statistic for candidate in others)):
            values -= np.vecdot(values, direction)[:, None] * direction
        self._variance = self._residual_variance()

    def held_out_gain(self, inputs: np.ndarray) -> float:
        """The error that inputs [n, d] remove from each half of the rows, fitted on the other."""
        halves, gains = [np.flatnonzero(self.sample.subfold % 2 == half) for half in (0, 1)], []
        for rows, residual in zip(self._unexplained(inputs), self._residual, strict=True):
            one, other = (_moments(rows.take(half, 0), residual[half]) for half in halves)
            gains.append(_gain(_solve(*one), *other) + _gain(_solve(*other), *one))
        return float(np.mean(gains / self._variance))

    def explain_all(self, inputs: np.ndarray) -> None:
        by_channel = zip(self._unexplained(inputs), self._residual, strict=True)
        fitted = [rows @ _solve(*_moments(rows, residual)) for rows, residual in by_channel]
        self.explain(np.array(fitted, np.float32), [])

    def _statistic(self, key: Key) -> np.ndarray:
        """Its `kfold` statistic, or under --time its `ordered` one, straight from the rows."""
        from tabray.features import kernels

        (distinct, groups), is_timed = kernels.group(self._hashes(key)), bool(self.profile.time)
        sums = kernels.sums_of_other_folds(
            groups, len(distinct), self._evidence, self._cuts, is_timed
        )
        return self._centred(self._prior.estimate(to_device(sums, CPU)).numpy())

    def _n_entries(self, key: Key) -> float:
        entries = unordered_sums(self._hashes(key), self.sample.subfold, self._evidence)
        return entries.expected_entries(
            self._prior.n_targets, self.profile.n_rows / len(self.sample)
        )

    def _unexplained(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """For each channel, what the fit so far leaves of the inputs."""
        for basis, scales in zip(self._basis, self._scales, strict=True):
            rows = inputs - np.ones(len(inputs), np.float32) @ inputs / len(inputs)
            rows *= scales[:, None]
            rows -= basis.T @ (basis @ rows)
            yield rows

    def _centred(self, estimates: np.ndarray) -> np.ndarray:
        channels = estimates[:, self._prior.channels] - self._prior.means
        return np.ascontiguousarray(channels.T * self._scales)

    def _residual_variance(self) -> np.ndarray:
        n_labelled = np.maximum(np.square(self._scales).sum(axis=1), 1)
        return np.vecdot(self._residual, self._residual) / n_labelled + 1e-9


def _moments(rows: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (rows.T @ rows).astype(np.float64), (residual @ rows).astype(np.float64)


def _solve(gram: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    """Least squares, with a little ridge since inputs may repeat each other."""
    return np.linalg.solve(gram + np.diag(1 + 1e-3 * gram.diagonal()), agreement)


def _gain(weights: np.ndarray, gram: np.ndarray, agreement: np.ndarray) -> float:
    return float(2 * weights @ agreement - weights @ gram @ weights)
