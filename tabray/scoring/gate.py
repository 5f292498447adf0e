"""The one test that a model must pass, on validation rows, to ship in place of another."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import mean_difference

_STANDARD_ERRORS = 1.645  # 95%, one-sided
LEAST_GAIN = 0.001  # of the loss. Another seed moves it by as much, however many rows there are
# The log of a likelihood ratio of 20. A rare class may be missing from the rows, and then their
# spread shows nothing of the risk.
_LEAST_NATS = 3.0
# Fewer rows can show little, and the constant is a poor thing to fall back on. So it yields sooner.
_ROWS_FOR_THE_CONSTANT = 100
_FEWEST_ROWS = 30  # below which one odd row can undo a good model, so the constant comes last


@dataclass(frozen=True)
class Gate:
    """Compares raw scores [n, n_outputs] on some labelled rows."""

    truth: GroundTruth
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))  # those that count
    strictness: float = 1.0  # times the evidence that is asked for

    def passes(self, challenger: np.ndarray, incumbent: np.ndarray) -> bool:
        """Whether the challenger's error is lower by more than noise."""
        counted = self.truth.take(self.rows).clipped()
        if not (n_rows := len(counted.targets)):
            return False
        gain, error, _ = mean_difference(counted, incumbent[self.rows], challenger[self.rows])
        least = LEAST_GAIN * counted.error(incumbent[self.rows])
        if counted.metric == "logloss":
            least = max(least, self.strictness * _LEAST_NATS / n_rows)
        return gain > max(least, self.strictness * _STANDARD_ERRORS * error)

    def choose(self, candidates: Mapping[str, np.ndarray]) -> str:
        """The first candidate that the best does not beat by more than noise."""
        counted = self.truth.take(self.rows).clipped()
        if not (n_rows := len(counted.targets)):
            return next(iter(candidates))
        best = min(candidates.values(), key=lambda scores: counted.error(scores[self.rows]))
        lenient = replace(self, strictness=min(self.strictness, n_rows / _ROWS_FOR_THE_CONSTANT))
        order = sorted(candidates, key=lambda name: name == "constant" and n_rows < _FEWEST_ROWS)
        return next(
            name
            for name in order
            if not (lenient if name == "constant" else self).passes(best, candidates[name])
        )
