"""What the training loop sees of the embedding tables, wherever their rows live."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class TableShape:
    """One fused table: every column of width `d`, each at its own offset."""

    n_rows: int
    d: int


@dataclass(frozen=True)
class Update:
    """One step of row-wise Adam.

    There is no first moment. A row keeps one second moment, the running mean of its squared
    gradient, and a bias correction for its own number of steps. Before the gradient step,
    every row of every table, in the batch or not, is multiplied by `1 - decay`.
    """

    learning_rate: float
    decay: float = 0.0
    beta2: float = 0.99
    epsilon: float = 1e-12

    def __post_init__(self) -> None:
        for name, value in (("decay", self.decay), ("beta2", self.beta2)):
            if not 0 <= value < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")


class Store(Protocol):
    """Embedding tables with their optimiser. Each list has one entry per table."""

    def pull(self, ids: Sequence[Tensor]) -> list[Tensor]:
        """int64 [n, slots] -> fresh float32 [n, slots, d] on the ids' device. Never writes."""

    def push(self, ids: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        """Sum the [n, slots, d] gradients by id, over all workers, and update each row once."""

    def save(self, folder: Path) -> None:
        """Write `embeddings-*.safetensors` and `moments-*.safetensors` into an existing folder."""

    def load(self, folder: Path) -> None:
        """Read what any placement saved. With no moments files, the optimiser starts afresh."""
