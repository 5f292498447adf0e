"""One family's search: the defaults, then the starts, then sampled trials, then repeats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean
from typing import Any

from optuna.pruners import NopPruner, SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler
from optuna.storages import BaseStorage

from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.records import DEFAULTS, WIDEST, Ranking, TrialRecord, ended_trials
from tabray.tuning.sampler import SearchState, StructuredSampler
from tabray.tuning.space import Space
from tabray.tuning.study import Study
from tabray.tuning.suggestions import Parameters

_NETWORK_RUNG, _BASELINE_RUNG = 25, 100  # the first step at which a trial may be stopped
_REPEATS_SHARE = 0.25  # the most of a family's time
_REPEAT_PLANS = ((3, 2), (3, 1), (2, 1))  # finalists and further seeds, the dearest first
_TRIALS_FOR_SIZES = 3  # learning them takes two, and the first is twice as slow
_MOST_FAILURES = 5  # in a row


@dataclass(frozen=True)
class TimeBudget:
    """A family's share of the time, in seconds of one of the trials that run at once."""

    total: float  # for the family's whole search
    left: float
    wall: float  # until all trials must have ended
    may_grow: bool = False


class FamilySearch:
    """Decides which settings one family tries next."""

    def __init__(
        self,
        space: NetworkSpace | BaselineSpace,
        written: Space,
        storage: BaseStorage,
        seed: int,
        margin: float,
        n_trials: int | None,
        is_exact: bool = False,
    ) -> None:
        """`n_trials` caps the trials. Unless it is exact, they end once none would be new."""
        self.name, self.space = space.family, space
        self.networks = space if isinstance(space, NetworkSpace) else None  # None for a baseline
        self._n_trials, self._is_exact = n_trials, is_exact
        self._written, self._margin = written, margin
        self._sampler = {
            "structured": lambda: StructuredSampler(space.suggestions, seed, self._state),
            "tpe": lambda: TPESampler(seed=seed),
            "random": lambda: RandomSampler(seed),
        }[written.strategy.sampler]()
        first_rung = _NETWORK_RUNG if self.networks else _BASELINE_RUNG
        pruner = SuccessiveHalvingPruner(first_rung, reduction_factor=2)
        self.trials = Study(storage, self.name, self.name, sampler=self._sampler, pruner=pruner)
        self.repeats = Study(storage, f"{self.name} repeats", self.name, pruner=NopPruner())
        self._n_earlier = len(self.trials.records)
        self._repeats_due: list[tuple[TrialRecord, int]] | None = None  # set when the trials end

    @property
    def ranking(self) -> Ranking:
        price = self._written.strategy.bytes_price
        return Ranking(self.trials.records, self.repeats.records, self._margin, price)

    @property
    def records(self) -> list[TrialRecord]:
        return self.trials.records + self.repeats.records

    @property
    def typical_seconds(self) -> float:
        return mean([r.seconds for r in self.trials.records if r.seconds][-10:] or [0.0])

    @property
    def needs_defaults(self) -> bool:
        return not self._has_tried(DEFAULTS)

    @property
    def may_repeat(self) -> bool:
        return self._repeats_due is None

    def seconds_to_come(self) -> float:
        """A guess at the time of the trials and repeats to come, were there no deadline."""
        if self._repeats_due is not None:
            return _seconds(self._repeats_due)
        return math.inf if self._n_trials is None else self._n_to_come() * self.typical_seconds

    def next(self, budget: TimeBudget) -> tuple[Study, TrialRecord] | None:
        """Begins a trial or a repeat, unless there is none to begin just now."""
        if self.needs_defaults:
            return self._begin(DEFAULTS, self.space.suggestions.defaults)
        if self._repeats_due is None:
            repeats = self._plan_repeats(budget)
            leader = self.ranking.leader
            # Boosted trees are a model however early they are stopped.
            needed = (leader.seconds if leader else 0) * (1 if self.networks else 0.4)
            for_repeats = _seconds(self._plan_repeats(replace(budget, left=math.inf)))
            has_time = min(budget.left - for_repeats, budget.wall) > needed
            if has_time and self._n_to_come() > 0:
                starts = self._starts(min(self._n_to_come(), budget.left / (needed or 1e-9)))
                fixed = next((start for start in starts if not self._has_tried(start[0])), None)
                return self._begin(*fixed or ("sampled", None))
            if budget.may_grow or any(t.state == "running" for t in self.trials.records):
                return None
            self._repeats_due = repeats
        while self._repeats_due:
            trial, offset = self._repeats_due.pop(0)
            if trial.seconds < budget.wall:
                return self._repeat(trial, offset)
        return None

    def should_stop(self, trial: TrialRecord) -> bool:
        """Whether to stop a trial that ASHA would prune. Curves cross, so it must lag clearly."""
        return trial.role not in (DEFAULTS, WIDEST) and self.ranking.lag(trial) > self._margin

    def _n_to_come(self) -> float:
        records = self.trials.records
        latest = records[self._n_earlier :][-_MOST_FAILURES:]
        if [record.state for record in latest] == ["failed"] * _MOST_FAILURES:
            return 0
        is_fixed = all(d.single() for d in self.space.suggestions.distributions.values())
        is_exhausted = getattr(self._sampler, "is_exhausted", False)
        if not self._is_exact and (is_exhausted or (is_fixed and len(records) > 1)):
            return 0
        return max(0, (self._n_trials or math.inf) - sum(r.state != "lost" for r in records))

    def _has_tried(self, role: str) -> bool:
        """Whether a trial had that role, not counting any that an earlier command did not end."""
        return any(
            trial.role == role
            and (trial.number >= self._n_earlier or trial.state in ("finished", "pruned"))
            for trial in self.trials.records
        )

    def _starts(self, n_affordable: float) -> list[tuple[str, Parameters]]:
        """The roles and parameters of the trials that come before any is sampled."""
        suggestions, networks, leader = self.space.suggestions, self.networks, self.ranking.leader
        base = suggestions.defaults | (leader.parameters if leader else {})
        changes = [
            (f"start {n}", suggestions.parameters(s)) for n, s in enumerate(self._written.starts, 1)
        ]
        if networks and networks.learned_sizes(self.trials.records):
            changes.insert(0, ("learned sizes", networks.learned))
        starts = [
            (role, base | change)
            for role, change in changes
            if self._written.strategy.sampler != "random"
            and suggestions.effective(base | change) != suggestions.effective(base)
            and self._is_allowed(base | change)
        ]
        if networks and (widest := networks.widest(base)):
            n_untried = sum(not self._has_tried(role) for role, _ in starts)
            is_short = n_affordable < _TRIALS_FOR_SIZES + n_untried
            starts.insert(len(starts) if is_short else 0, (WIDEST, widest))
        return starts

    def _begin(self, role: str, fixed: Parameters | None) -> tuple[Study, TrialRecord]:
        trial = self.trials.ask(fixed)
        parameters = self.space.suggestions.suggest(trial, only_defaults=role == DEFAULTS)
        described = self._describe(parameters)
        return self.trials, self.trials.begin(trial, parameters, role=role, **described)

    def _repeat(self, trial: TrialRecord, offset: int) -> tuple[Study, TrialRecord]:
        attributes = {"of": trial.number, "seed_offset": offset, "sizes": trial.sizes}
        repeat, role = self.repeats.ask(), f"repeat of {trial.number}"
        return self.repeats, self.repeats.begin(repeat, trial.parameters, role=role, **attributes)

    def _plan_repeats(self, budget: TimeBudget) -> list[tuple[TrialRecord, int]]:
        done = {
            (repeat.measured["of"], repeat.measured["seed_offset"])
            for repeat in self.repeats.records
            if repeat.state == "finished"
        }
        finalists = self.ranking.finalists
        for n_finalists, n_seeds in _REPEAT_PLANS:
            plan = [(t, seed + 1) for seed in range(n_seeds) for t in finalists[:n_finalists]]
            due = [(trial, offset) for trial, offset in plan if (trial.number, offset) not in done]
            if _seconds(due) <= min(budget.left, _REPEATS_SHARE * budget.total):
                return due
        return []

    def _is_allowed(self, parameters: Parameters) -> bool:
        described = self._describe(parameters)
        is_known = bool(described.get("sizes")) or "learned" not in parameters.values()
        return is_known and not described.get("is_over_cap")

    def _describe(self, parameters: Parameters) -> dict[str, Any]:
        return self.networks.describe(parameters, self.trials.records) if self.networks else {}

    def _state(self) -> SearchState:
        ranking, records = self.ranking, self.trials.records
        ended = ended_trials(records, self.name)
        return SearchState(
            leader=ranking.leader.parameters if ranking.leader else {},
            scores=[(trial.parameters, ranking.lag(trial)) for trial in ended],
            tried=[trial.parameters for trial in records if trial.state != "lost"],
            importances=next(
                (t.measured["importances"] for t in ended if "importances" in t.measured), {}
            ),
            is_allowed=self._is_allowed,
        )


def _seconds(repeats: Sequence[tuple[TrialRecord, int]]) -> float:
    return sum(trial.seconds for trial, _ in repeats)
