"""The ensemble of a search's trials: which would join it, and which are worth their disk."""

import math
from collections.abc import Sequence

import numpy as np

from tabray.config.ensemble import EnsembleSettings
from tabray.models.trial import load_scores
from tabray.scoring.ensemble import ScoredModel, select_ensemble
from tabray.scoring.truth import JointTruth
from tabray.storage import Location
from tabray.tuning.records import Ranking, TrialRecord


class TrialEnsemble:
    """Chooses among the trials whose folders are in `models`. The best network is always one."""

    def __init__(
        self,
        truth: JointTruth | None,
        models: Location,
        settings: EnsembleSettings,
        embedding_bytes: float = math.inf,
        training_seconds: float = math.inf,
    ) -> None:
        """The last two limit its models together: `sizes.max_mb`, and the time for a refit.

        Without a `truth`, as for a log, trials keep no scores and none is chosen.
        """
        self.has_truth = truth is not None
        self._truth, self._models, self._settings = truth, models, settings
        self._limits = np.array([*settings.limits, embedding_bytes, training_seconds])
        self._loaded: dict[str, ScoredModel] = {}
        self.chosen: list[TrialRecord] = []  # the best network first
        self.pays = False  # whether they beat the best single trial, cross-fitted
        self._lowest = math.inf

    def update(self, rankings: Sequence[Ranking]) -> float:
        """Chooses anew. Returns by how much the log of the error fell below its lowest so far."""
        if self._truth is None or not (trials := self._load(rankings)):
            return 0.0
        ensemble, before = select_ensemble(self._truth, self._loaded, self._limits), self._lowest
        self.chosen = [trials[name] for name in ensemble.chosen]
        self.pays = ensemble.pays
        self._lowest = min(before, ensemble.log_error)
        return before - self._lowest if math.isfinite(before) else 0.0

    def has_room_for(self, trials: Sequence[TrialRecord]) -> bool:
        """Whether these together are within the `ensemble` limits."""
        costs = sum(_costs(trial) for trial in trials)
        return bool((costs <= self._limits)[:3].all())

    def worth_keeping(self, ranking: Ranking) -> list[TrialRecord]:
        """The chosen models, and as many of a family's best as two ensembles could hold."""
        most, most_bytes = 2 * self._limits[:2]
        ranked = ranking.ranked[: int(most)]
        sizes = np.cumsum([trial.measured.get("model_bytes", 0) for trial in ranked])
        return [*self.chosen, *ranked[: np.searchsorted(sizes, most_bytes)]]

    def _load(self, rankings: Sequence[Ranking]) -> dict[str, TrialRecord]:
        """The trials that may join, the best network first. Format 1 kept no scores."""
        scored = [t for ranking in rankings for t in ranking.ranked if "row_seconds" in t.measured]
        on_disk = {folder.name for folder in self._models.glob("*")}
        trials = {trial.name: trial for trial in scored if trial.name in on_disk}
        self._loaded = {
            name: self._loaded.get(name) or self._candidate(trial) for name, trial in trials.items()
        }
        return trials if any(trial.family == "network" for trial in trials.values()) else {}

    def _candidate(self, trial: TrialRecord) -> ScoredModel:
        return ScoredModel(load_scores(self._models / trial.name), _costs(trial))


def _costs(trial: TrialRecord) -> np.ndarray:
    n_bytes, seconds = (trial.measured.get(key, 0) for key in ("model_bytes", "row_seconds"))
    return np.array([1, n_bytes, seconds, trial.n_bytes, trial.seconds])
