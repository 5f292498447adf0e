"""One family's search: the defaults, then the starts, then sampled trials, then repeats."""

import math
from dataclasses import dataclass
from functools import partial
from statistics import mean
from typing import Any

from optuna.pruners import BasePruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.storages import BaseStorage

from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.records import (
    DEFAULTS,
    PORTFOLIO,
    SAMPLED,
    WIDEST,
    Ranking,
    TrialRecord,
    ended_trials,
)
from tabray.tuning.sampler import SearchState, StructuredSampler
from tabray.tuning.space import Space
from tabray.tuning.starts import Starts
from tabray.tuning.study import Study
from tabray.tuning.suggestions import Parameters

_NETWORK_RUNG, _BASELINE_RUNG = 25, 100  # the first step at which a trial may be stopped
_REPEATS_SHARE, _N_REPEATED = 0.2, 3  # of a family's trials, and how many of the best they repeat
_ENSEMBLE_MARGINS = 4  # for the portfolio and repeats: a worse model may still help an ensemble
_TO_SCREEN = 5  # the trials that there must be time for, since screening takes that of three
_MOST_FAILURES, _MOST_REFUSALS = 5, 20  # in a row
_LEAST_GAIN = 0.001  # of the loss, over `search.patience` trials
_N_STARTUP_TRIALS = 4  # for Optuna's samplers, which by default would draw ten at random


@dataclass(frozen=True)
class TimeBudget:
    """A family's share of the time, in seconds of one of the trials that run at once."""

    total: float  # for the family's whole search
    left: float
    wall: float  # until all trials must have ended


@dataclass(frozen=True)
class StudyOptions:
    """How a family's search is run."""

    seed: int
    margin: float  # a gap in the log of the loss that may be chance
    n_trials: int | None = None  # a cap
    is_exact: bool = False  # so many run even if none is new, or likely to pay
    sampler: BaseSampler | None = None  # the user's, as is the pruner
    pruner: BasePruner | None = None


class FamilySearch:
    """Decides which settings one family tries next."""

    def __init__(
        self,
        space: NetworkSpace | BaselineSpace,
        written: Space,
        storage: BaseStorage,
        options: StudyOptions,
    ) -> None:
        self.name, self.space = space.family, space
        self.networks = space if isinstance(space, NetworkSpace) else None  # which is screened
        self.is_network = self.name == "network"  # a table's or a log's
        self._written, self._options, self.patience = written, options, written.strategy.patience
        self._sampler = options.sampler or self._named_sampler()
        first_rung = _NETWORK_RUNG if self.is_network else _BASELINE_RUNG
        pruner = options.pruner or SuccessiveHalvingPruner(first_rung, reduction_factor=2)
        self.study = Study(storage, self.name, sampler=self._sampler, pruner=pruner)
        self._n_earlier = len(self.records)
        self._seconds_left = math.inf  # for the trial that is being chosen
        self._refused_after: int | None = None  # how many had ended when no sample last fitted

    @property
    def records(self) -> list[TrialRecord]:
        return self.study.records

    @property
    def ranking(self) -> Ranking:
        return Ranking(self.records, self._written.strategy.bytes_price)

    @property
    def typical_seconds(self) -> float:
        return mean([record.seconds for record in self.records if record.seconds][-10:] or [0.0])

    @property
    def needs_defaults(self) -> bool:
        return not self._has_tried(DEFAULTS)

    @property
    def has_converged(self) -> bool:
        """Whether its latest sampled trials gained next to nothing, alone or in the ensemble."""
        ended = ended_trials(self.records[self._n_earlier :], self.name)
        latest = [trial for trial in ended if trial.role == SAMPLED or "of" in trial.measured]
        gain = sum(trial.measured.get("gain", 0.0) for trial in latest[-self.patience :])
        return not self._options.is_exact and len(latest) >= self.patience and gain < _LEAST_GAIN

    @property
    def is_exhausted(self) -> bool:
        """Whether the space has no settings left that are new and within the limits."""
        if self._refused_after == self._n_ended and all(t.state != "running" for t in self.records):
            return True
        is_fixed = all(d.single() for d in self.space.suggestions.distributions.values())
        found_none = isinstance(self._sampler, StructuredSampler) and self._sampler.is_exhausted
        return not self._options.is_exact and (found_none or (is_fixed and len(self.records) > 1))

    @property
    def _n_ended(self) -> int:
        return len(ended_trials(self.records, self.name))

    def n_to_come(self) -> float:
        """The trials still to begin, were there no deadline."""
        latest = [record.state for record in self.records[self._n_earlier :][-_MOST_FAILURES:]]
        if latest == ["failed"] * _MOST_FAILURES or self.is_exhausted or self.has_converged:
            return 0
        return max(0, (self._options.n_trials or math.inf) - sum(r.counts for r in self.records))

    def seconds_to_come(self) -> float:
        """A guess at the time of those trials."""
        return (
            n_trials
            if math.isinf(n_trials := self.n_to_come())
            else n_trials * self.typical_seconds
        )

    def next(self, budget: TimeBudget) -> TrialRecord | None:
        """Begins a trial, unless there is none to begin just now."""
        if self.needs_defaults:
            return self._begin(DEFAULTS, self.space.suggestions.defaults, {})
        best, self._seconds_left = self.ranking.winner, min(budget.left, budget.wall)
        needed = self._expected_seconds(best.parameters) if best else 0.0
        if self._seconds_left <= needed or not self.n_to_come():
            return None
        n_to_come, n_in_time = self.n_to_come(), budget.left / (needed or 1e-9)
        is_screening = any(t.role == WIDEST and t.state == "running" for t in self.records)
        if is_screening and n_to_come <= len(self.records):  # keep trials to use what it finds
            return None
        n_affordable, starts = min(n_to_come, n_in_time), self._starts()
        screens = n_to_come > 1 and (n_in_time >= _TO_SCREEN or not self.ranking.leader)
        if self._written.strategy.sampler != "random" or self._options.sampler:
            for role, parameters, base in starts.in_order(screens):
                if not self._has_tried(role) and (role == WIDEST or self._is_allowed(parameters)):
                    return self._begin(role, parameters, base)
        if n_affordable < _REPEATS_SHARE * (n_affordable + len(self.records)) and (
            repeated := self._to_repeat()
        ):
            return self._begin(f"repeat of {repeated.number}", repeated.parameters, {}, repeated)
        return self._sample(starts.dropped)

    def should_stop(self, trial: TrialRecord) -> bool:
        """Whether to stop a trial as the pruner would. Curves cross, so for ours it must lag."""
        is_for_ensemble = PORTFOLIO in trial.role or "of" in trial.measured
        margin = self._options.margin * (_ENSEMBLE_MARGINS if is_for_ensemble else 1)
        is_behind = bool(self._options.pruner) or self.ranking.lag(trial) > margin
        return is_behind and trial.role not in (DEFAULTS, WIDEST)

    def _named_sampler(self) -> BaseSampler:
        options: dict[str, Any] = {"seed": self._options.seed}
        if (name := self._written.strategy.sampler) in ("tpe", "gp"):
            options |= {"n_startup_trials": _N_STARTUP_TRIALS}
        structured = partial(StructuredSampler, self.space.suggestions, state=self._state)
        kinds: dict[str, Any] = {"structured": structured, "tpe": TPESampler, "gp": GPSampler}
        return kinds.get(name, RandomSampler)(**options)

    def _has_tried(self, role: str) -> bool:
        """Whether a trial had that role, not counting any that an earlier command did not end."""
        return any(
            trial.role == role
            and (trial.number >= self._n_earlier or trial.state in ("finished", "pruned"))
            for trial in self.records
        )

    def _starts(self) -> Starts:
        return Starts(self.space, self._written, self.ranking)

    def _sample(self, fixed: Parameters) -> TrialRecord | None:
        """Samples until a trial is within the limits. After a refusal it has sizes that are."""
        if self._refused_after == self._n_ended:
            return None
        suggestions, leader = self.space.suggestions, self.ranking.leader
        best = suggestions.defaults | (leader.parameters if leader else {})
        for _ in range(_MOST_REFUSALS):
            if (trial := self._begin(SAMPLED, fixed, best)).state != "refused":
                return trial
            if not self._describe(best).get("is_over_cap"):
                fixed = fixed | suggestions.of_sizes(best)
        self._refused_after = self._n_ended
        return None

    def _to_repeat(self) -> TrialRecord | None:
        """Of the best few settings, those that have run on the fewest seeds."""
        originals = [trial for trial in self.ranking.ranked if "of" not in trial.measured]
        repeated = [trial.measured.get("of") for trial in self.records]
        return min(originals[:_N_REPEATED], key=lambda t: repeated.count(t.number), default=None)

    def _begin(
        self, role: str, fixed: Parameters, base: Parameters, of: TrialRecord | None = None
    ) -> TrialRecord:
        """Asks Optuna for a trial, whose sampler fills in what is not `fixed`."""
        suggestions = self.space.suggestions
        trial = self.study.ask(fixed)
        # Only the defaults and their repeats may have a value that the space does not list.
        parameters = suggestions.suggest(trial, fixed if of or role == DEFAULTS else None)
        attributes = {"role": role, **self._describe(parameters)}
        # Each trial has a seed of its own, so that an ensemble's models err apart.
        attributes["seed_offset"] = 0 if role == DEFAULTS else trial.number
        attributes["change"] = "another seed" if of else suggestions.change(base, parameters)
        attributes |= {"of": of.number, "sizes": of.sizes} if of else {}
        record = self.study.begin(trial, parameters, **attributes)
        if role == SAMPLED and record.is_over_cap:
            return self.study.end(record.number, state="refused")
        return record

    def _is_allowed(self, parameters: Parameters) -> bool:
        """Whether a trial would be within the limits, and end in time."""
        described = self._describe(parameters)
        is_known = bool(described.get("sizes")) or "learned" not in parameters.values()
        is_quick = self._expected_seconds(parameters) < self._seconds_left
        return is_known and is_quick and not described.get("is_over_cap")

    def _expected_seconds(self, parameters: Parameters) -> float:
        if not (best := self.ranking.winner):
            return 0.0
        if not self.networks:
            # Boosted trees are a model however early they are stopped.
            return best.seconds * (1 if self.is_network else 0.4)
        return best.seconds * self.networks.work(parameters) / self.networks.work(best.parameters)

    def _describe(self, parameters: Parameters) -> dict[str, Any]:
        return self.space.describe(parameters, self.records)

    def _state(self) -> SearchState:
        ranking, ended = self.ranking, ended_trials(self.records, self.name)
        return SearchState(
            leader=ranking.leader.parameters if ranking.leader else {},
            scores=[(trial.parameters, ranking.lag(trial)) for trial in ended],
            tried=[trial.parameters for trial in self.records if trial.counts],
            importances=next(
                (t.measured["importances"] for t in ended if "importances" in t.measured), {}
            ),
            is_allowed=self._is_allowed,
            fixed=self._starts().dropped,
        )
