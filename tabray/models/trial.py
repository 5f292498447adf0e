"""What a search asks of a model family for one trial, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from tabray.errors import InputError
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.models import FAMILIES
from tabray.storage import Location
from tabray.training.history import Evaluation
from tabray.training.job import Limit, TrainingJob

T = TypeVar("T")
# Takes a step and the best validation loss up to it. A network's step is the percentage done, and
# that of boosted trees the number that the default learning rate would have needed.
Report = Callable[[int, float], None]


@dataclass(frozen=True)
class TrialSpec:
    """What one trial is to train."""

    name: str
    family: str
    settings: Any
    seed: int
    folder: Location  # for its model
    limit: Limit
    wants_importances: bool = False
    sized_columns: tuple[str, ...] = ()  # whose sizes are to be learned from this trial


@dataclass(frozen=True)
class TrialResult:
    """A trial's best validation loss, and whatever else it measured."""

    loss: float
    is_whole: bool  # rather than stopped by its limit
    measured: dict[str, Any] = field(default_factory=dict)


class TrialRunner(Protocol):
    """Runs a trial's work on the CPUs and GPUs that the trial was given."""

    threads: int

    def train(self, job: TrainingJob, report: Callable[[Sequence[Evaluation]], None]) -> None: ...

    def call(self, task: Callable[[Report], T], report: Report) -> T:
        """Runs the task in one process. Its reports may be dropped."""


def is_due_to_settings(spec: TrialSpec, error: Exception) -> bool:
    """Whether trials with other settings may do without this error."""
    # With a context, a library only passes on what went wrong in a callback.
    is_from_library = isinstance(error, FAMILIES[spec.family].library_errors())
    is_refused = (is_from_library and error.__context__ is None) or isinstance(error, InputError)
    return (is_refused or is_out_of_memory(error)) and not is_out_of_disk(error)
