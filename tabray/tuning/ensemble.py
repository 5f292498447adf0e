"""The ensemble of a search's trials: which would join it, and which are worth their disk."""

import math
from collections.abc import Sequence

import numpy as np

from tabray.config.ensemble import EnsembleSettings
from tabray.models.trial import load_scores
from tabray.scoring.ensemble import Candidate, greedy_picks, losses_by_round, select_ensemble
from tabray.scoring.truth import JointTruth
from tabray.storage import Location
from tabray.tuning.records import Ranking, TrialRecord


class TrialEnsemble:
    """Chooses among the trials whose folders are in `models`. The best network is always one."""

    def __init__(
        self,
        truth: JointTruth,
        models: Location,
        settings: EnsembleSettings,
        embedding_bytes: float = math.inf,
        training_seconds: float = math.inf,
    ) -> None:
        """The last two limit all members together: `sizes.max_mb`, and the time for a refit."""
        self._truth, self._models, self._settings = truth, models, settings
        self._limits = np.array([*settings.limits, embedding_bytes, training_seconds])
        self._loaded: dict[str, Candidate] = {}
        self.members: list[TrialRecord] = []
        self.log_loss = math.inf  # on the rows that chose the members, so it flatters

    def update(self, rankings: Sequence[Ranking]) -> float:
        """Chooses anew, without cross-fitting. Returns by how much the log of the loss fell."""
        if not (trials := self._load(rankings)):
            return 0.0
        picks = greedy_picks(self._truth, self._loaded, next(iter(trials)), self._limits)
        losses, before = losses_by_round(self._truth, self._loaded, picks), self.log_loss
        self.members = [trials[name] for name in dict.fromkeys(picks[: 1 + losses.argmin()])]
        self.log_loss = float(losses.min())
        return max(0.0, before - self.log_loss) if math.isfinite(before) else 0.0

    def select(self, rankings: Sequence[Ranking]) -> list[TrialRecord]:
        """The members to ship, chosen with cross-fitting."""
        if not (trials := self._load(rankings)):
            return []
        picks = select_ensemble(self._truth, self._loaded, next(iter(trials)), self._limits)
        return [trials[name] for name in dict.fromkeys(picks)]

    def worth_keeping(self, ranking: Ranking) -> list[TrialRecord]:
        """The members, and as many of a family's best as two ensembles could hold."""
        most, most_bytes = 2 * self._limits[:2]
        ranked = ranking.ranked[: int(most)]
        sizes = np.cumsum([trial.measured.get("model_bytes", 0) for trial in ranked])
        return [*self.members, *ranked[: np.searchsorted(sizes, most_bytes)]]

    def _load(self, rankings: Sequence[Ranking]) -> dict[str, TrialRecord]:
        """The trials that may join, the best network first. Format 1 kept no scores."""
        scored = [t for ranking in rankings for t in ranking.ranked if "row_seconds" in t.measured]
        on_disk = {folder.name for folder in self._models.glob("*")}
        trials = {trial.name: trial for trial in scored if trial.name in on_disk}
        self._loaded = {
            name: self._loaded.get(name) or self._candidate(trial) for name, trial in trials.items()
        }
        return trials if any(trial.family == "network" for trial in trials.values()) else {}

    def _candidate(self, trial: TrialRecord) -> Candidate:
        costs = (1, trial.measured["model_bytes"], trial.measured["row_seconds"])
        scores = load_scores(self._models / trial.name)
        return Candidate(scores, np.array([*costs, trial.n_bytes, trial.seconds]))
