"""The interface of a model family: all that the pipeline knows of a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np

from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.models import FAMILIES
from tabray.storage import Location
from tabray.training.config import Overrides
from tabray.training.history import Evaluation
from tabray.training.job import Limit, TrainingData, TrainingJob
from tabray.training.plan import WorkerOptions

T = TypeVar("T")
# Takes a step and the best validation loss up to it. A network's step is the percentage done, and
# that of boosted trees the number that the default learning rate would have needed.
Report = Callable[[int, float], None]
if TYPE_CHECKING:
    from tabray.models.network.screening import Alternative
    from tabray.models.saved import SavedModel

Settings = TypeVar("Settings")
SCORES_FILE = "scores.safetensors"  # in a trial's folder


@dataclass(frozen=True)
class TrialSpec:
    """What one trial is to train."""

    name: str
    family: str
    settings: Any
    seed: int
    folder: Location  # for its model
    limit: Limit
    parameters: Mapping[str, Any] = field(default_factory=dict)  # those settings that are searched
    keeps_scores: bool = True  # on the validation rows, for an ensemble
    wants_importances: bool = False
    sized_columns: tuple[str, ...] = ()  # whose sizes are to be learned from this trial
    alternatives: Sequence["Alternative"] = ()  # to be screened with its network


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


@dataclass(frozen=True)
class FitTask:
    """The rows that a family is to learn from, the means to do it, and where the model goes."""

    data: TrainingData
    identity: str  # of the rows: checkpoints are resumed only under the same one
    seed: int
    engine: Engine
    folder: Location  # for the model's files
    checkpoints: Location  # kept until the run has finished
    scratch: Location  # kept until the command ends
    workers: WorkerOptions = field(default_factory=WorkerOptions)
    limit: Limit = field(default_factory=Limit)
    earlier: "SavedModel | None" = None  # in an update, the run to go on from
    model_name: str | None = None  # its name there, if it is an ensemble's further model
    start: Location | None = None  # weights that the network goes on from, if not `earlier`'s


@dataclass(frozen=True)
class Trained(ABC):
    """A saved model of one family, and how its training went."""

    settings: Any
    folder: Location

    @abstractmethod
    def held_back(self, target: int) -> list[str]:
        """A sentence for each way in which training was cut short on the target of that index."""


class Scorer(Protocol):
    """A loaded model of one family."""

    def scores(self, block: Block) -> list[np.ndarray]:
        """Raw scores [n, n_outputs] for each target."""


class Family(ABC, Generic[Settings]):
    """A kind of model, which learns every target of a table."""

    name: str  # as in `FAMILIES`
    title: str  # as in a sentence
    sections: Mapping[str, type]  # its dataclasses of settings, by their names in `--set`
    search_space: Path | None = None  # used if the search's own space does not mention the family

    def library_errors(self) -> tuple[type[Exception], ...]:
        """What its library raises for bad settings or files. Refuses if that is not installed."""
        return ()

    @abstractmethod
    def settings(self, profile: Profile, overrides: Overrides) -> Settings:
        """Its defaults for this table, with the user's overrides."""

    @abstractmethod
    def as_overrides(self, settings: Settings) -> Overrides:
        """Every setting by its path, from which `settings` would give the same again."""

    @abstractmethod
    def memory(self, data: TrainingData, settings: Settings) -> int:
        """About how many bytes training takes."""

    @abstractmethod
    def fit(self, task: FitTask, settings: Settings) -> Trained:
        """Trains and saves a model, stopping early by the validation rows."""

    @abstractmethod
    def refit(self, task: FitTask, trained: Any) -> None:
        """Trains and saves a model on other rows, for as long as `trained` was trained."""

    @abstractmethod
    def update_ids(self, task: FitTask, settings: Settings, targets: Sequence[int]) -> None:
        """Saves the earlier model, in which at least these targets learned only about each id."""

    @abstractmethod
    def trial(
        self, spec: TrialSpec, data: TrainingData, runner: TrialRunner, report: Report
    ) -> TrialResult:
        """Runs one trial of a search, into the spec's folder."""

    @abstractmethod
    def load_trial(self, spec: TrialSpec, data: TrainingData) -> tuple[Scorer, int]:
        """Opens a trial's model, and tells about how many bytes it would take once saved."""

    @abstractmethod
    def save(self, task: FitTask, settings: Settings, trial: Location) -> Trained:
        """Saves the model that a trial left in that folder."""

    @abstractmethod
    def load(self, folder: Location, profile: Profile) -> Scorer:
        """Opens a saved model."""
