"""The trials that come after the defaults and before any is sampled."""

from dataclasses import dataclass
from functools import cached_property

from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.records import DEFAULTS, PORTFOLIO, SCREENED, WIDEST, Ranking, TrialRecord
from tabray.tuning.space import Space
from tabray.tuning.suggestions import Parameters

Start = tuple[str, Parameters]  # with its role


@dataclass(frozen=True)
class Starts:
    """Screening and its choices, the space's `starts`, then the portfolio, given the trials."""

    space: NetworkSpace | BaselineSpace
    written: Space
    ranking: Ranking
    margin: float  # a gap in the log of the loss that may be chance

    def in_order(self, screens: bool) -> list[Start]:
        suggestions, leader = self.space.suggestions, self.ranking.leader
        best = suggestions.defaults | (leader.parameters if leader else {})
        lists = (
            ("start", best, self.written.starts),
            (PORTFOLIO, self._base, self.written.portfolio),
        )
        starts = [
            (f"{name} {number}", changed)
            for name, base, changes in lists
            for number, change in enumerate(changes, 1)
            if suggestions.effective(changed := base | suggestions.start(change) | self.dropped)
            != suggestions.effective(base | self.dropped)
        ]
        if not isinstance(self.space, NetworkSpace):
            return starts
        if choices := self.space.choices(self.ranking.trials):
            return [(SCREENED, suggestions.defaults | choices), *starts]
        widest = self.space.widest() if screens else None
        return [(WIDEST, widest), *starts] if widest else starts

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
        """Of the trials that differ only in their columns, the best. The simplest wins a tie."""
        ranking, roles = self.ranking, (DEFAULTS, WIDEST, SCREENED)
        return min(
            (trial for trial in ranking.ranked if trial.role in roles),
            key=lambda trial: ranking.score(trial) - (trial.role == SCREENED) * self.margin / 4,
            default=None,
        )
