"""What a search remembers of each trial."""

from dataclasses import dataclass, field
from typing import Any, Literal

# `cut` ran out of time, and still has a model. `lost` was running when the search was killed.
State = Literal["running", "finished", "cut", "pruned", "failed", "lost"]
DEFAULTS, WIDEST = "defaults", "widest sizes"  # two of the roles


@dataclass(frozen=True)
class TrialRecord:
    """One trial of one family, as the journal has it."""

    family: str
    number: int
    role: str  # why it was tried: `defaults`, `start 1`, `sampled`, `repeat of 3`, ...
    state: State
    parameters: dict[str, Any] = field(default_factory=dict)
    curve: dict[int, float] = field(default_factory=dict)  # the best validation loss by step
    seconds: float = 0.0  # of training and scoring
    cpu_seconds: float = 0.0
    n_bytes: int = 0  # of a network's embeddings
    is_over_cap: bool = False  # so it cannot win
    measured: dict[str, Any] = field(default_factory=dict)  # whatever else the trial measured
    value: float | None = None  # its model's validation loss

    @property
    def loss(self) -> float:
        return min(self.curve.values(), default=float("inf")) if self.value is None else self.value

    @property
    def sizes(self) -> dict[str, int]:
        """What `learned` meant in this trial."""
        return self.measured.get("sizes", {})

    @property
    def has_model(self) -> bool:
        return self.state in ("finished", "cut")
