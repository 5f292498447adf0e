"""The trials that come after the defaults and before any is sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.records import DEFAULTS, PORTFOLIO, SCREENED, WIDEST, Ranking, TrialRecord
from tabray.tuning.space import Space
from tabray.tuning.suggestions import Parameters

# On the loss. Later trials inherit the columns, so the quicker network wins a near tie.
_HANDICAPS = {SCREENED: 0.9997, DEFAULTS: 1.0, WIDEST: 1.001}


class StartingTrial(NamedTuple):
    role: str
    parameters: Parameters
    base: Parameters  # that it changes


@dataclass(frozen=True)
class Starts:
    """Screening and its choices, the space's `starts`, then the portfolio, given the trials."""

    space: NetworkSpace | BaselineSpace
    written: Space
    ranking: Ranking

    def in_order(self, screens: bool) -> list[StartingTrial]:
        suggestions, leader = self.space.suggestions, self.ranking.leader
        best = suggestions.defaults | (leader.parameters if leader else {})
        lists = (
            ("start", best, self.written.starts),
            (PORTFOLIO, self._base, self.written.portfolio),
        )
        starts = [
            StartingTrial(f"{name} {number}", changed, base)
            for name, base, changes in lists
            for number, change in enumerate(changes, 1)
            if suggestions.effective(changed := base | suggestions.start(change) | self.dropped)
            != suggestions.effective(base | self.dropped)
        ]
        if not isinstance(self.space, NetworkSpace):
            return starts
        if choices := self.space.choices(self.ranking.trials):
            return [
                StartingTrial(SCREENED, suggestions.defaults | choices, suggestions.defaults),
                *starts,
            ]
        widest = self.space.widest() if screens else None
        return [StartingTrial(WIDEST, widest, suggestions.defaults), *starts] if widest else starts

    @cached_property
    def dropped(self) -> Parameters:
        """The inputs that screening found of no use, if a full trial bore that out."""
        if not (trial := self._for_columns) or trial.role != SCREENED:
            return {}
        columns = self.space.suggestions.of_columns(trial.parameters)
        return {name: value for name, value in columns.items() if value == "none"}

    @cached_property
    def _base(self) -> Parameters:
        """The defaults, with the settings of the columns that did best."""
        suggestions, trial = self.space.suggestions, self._for_columns
        return suggestions.defaults | suggestions.of_columns(trial.parameters if trial else {})

    @cached_property
    def _for_columns(self) -> TrialRecord | None:
        """Of the trials that differ only in their columns, the best."""
        return min(
            (trial for trial in self.ranking.ranked if trial.role in _HANDICAPS),
            key=lambda trial: trial.loss * _HANDICAPS[trial.role],
            default=None,
        )
