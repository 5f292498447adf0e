"""The interface of a model family that learns from a log."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np

from tabray.features.profile import Profile
from tabray.models.family import FitTask
from tabray.retrieval.requests import Requests
from tabray.storage import Location
from tabray.training.config import Overrides
from tabray.training.history import Evaluation

if TYPE_CHECKING:
    from tabray.models.recommenders.saved import LogModels

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class Fitted:
    """A saved model of a log, and how its training went."""

    settings: Any  # with what was tuned
    folder: Location
    limits: tuple[str, ...] = ()  # how it was held back, if it was
    notes: tuple[str, ...] = ()
    history: list[Evaluation] = field(default_factory=list)


class Retriever(Protocol):
    """A loaded model, whose score is the dot product of a request's vector and an item's."""

    @property
    def item_vectors(self) -> np.ndarray:
        """float32 [n_items, d]"""

    def user_vectors(self, requests: Requests) -> Any:
        """float32 [n_requests, d], which may be sparse."""


class LogFamily(ABC, Generic[Settings]):
    """A kind of model that recommends items to users."""

    name: str  # as in `LOG_FAMILIES`
    title: str  # as in a sentence
    sections: Mapping[str, type]  # its own dataclasses of settings, by their names in `--set`

    @abstractmethod
    def settings(self, profile: Profile, overrides: Overrides) -> Settings:
        """Its defaults for this log, with the user's overrides."""

    @abstractmethod
    def as_overrides(self, settings: Settings) -> Overrides:
        """Every setting by its path, from which `settings` would give the same again."""

    def why_not(self, profile: Profile, settings: Settings) -> str | None:
        """A sentence on why it cannot be trained on this log, if it cannot."""
        return None

    @abstractmethod
    def fit(self, task: FitTask, settings: Settings) -> Fitted:
        """Trains and saves a model, by the validation rows of the task's `LogData`."""

    @abstractmethod
    def refit(self, task: FitTask, fitted: Fitted) -> None:
        """Trains and saves a model on other rows, as `fitted` was trained."""

    @abstractmethod
    def load(self, folder: Location, models: "LogModels") -> Retriever:
        """Opens a saved model."""
