"""The interface between the training loop and the embedding tables, wherever their rows live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch import Tensor

from tabray.storage import Location

Ids = Sequence[Tensor]  # for each table, int64 [n, slots]; a slot may be `PADDING`
Write = Callable[[], None]
RequestT = TypeVar("RequestT")


@dataclass(frozen=True)
class TableShape:
    """The size of one fused table, which holds every column of width `d`, each at an offset."""

    n_rows: int
    d: int

    @property
    def n_bytes(self) -> int:
        """The table's memory in training, with the optimiser's two floats a row."""
        return 4 * self.n_rows * (self.d + 2)


@dataclass(frozen=True)
class Update:
    """The settings of one step of row-wise Adam.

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


class Store(Protocol[RequestT]):
    """Embedding tables with their optimiser. Each list has one entry per table."""

    def plan(self, batches: Sequence[Ids]) -> list[RequestT]:
        """Work out from the host's ids what each of the coming batches needs, and from whom."""

    def pull(self, request: RequestT) -> list[Tensor]:
        """Return a copy of the batch's rows, as float32 [n, slots, d] on the worker's device."""

    def push(self, request: RequestT, gradients: Sequence[Tensor], update: Update) -> None:
        """Sum the [n, slots, d] gradients by id, over all workers, and update each row once."""

    def save(self, folder: Location) -> Write:
        """Write `embeddings-*.safetensors` and `moments-*.safetensors` into an existing folder.

        Each shard writes its own files. One that can afford a copy of its rows returns the writing
        instead, which may run while training goes on.
        """

    def load(self, folder: Location) -> None:
        """Read what any placement saved. With no moments files, the optimiser starts afresh."""
