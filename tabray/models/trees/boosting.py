"""What a boosting library is given to grow one target's trees, and how that went."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.formats.records import stored_as
from tabray.scoring.truth import GroundTruth
from tabray.training.job import Limit

PATIENCE = 100  # trees without a better validation loss
_N_COMPONENTS = 32


@dataclass(frozen=True)
class TreeSettings:
    """The settings that every family of boosted trees has."""

    rate_factor: float = 1.0  # times the family's default learning rate
    max_trees: int = 5000
    max_rows: int = 5_000_000
    max_seconds: float | None = None  # over all targets
    seed_offset: int = 0  # added to --seed for this model alone, so that the split stays

    def __post_init__(self) -> None:
        require_range(self, rate_factor=(0.001, 1000), max_trees=(1, 10**6), seed_offset=(0, 10**9))
        require_range(self, max_rows=(10, 10**10), max_seconds=(0, 10**9))


@stored_as("Fit")
@dataclass(frozen=True)
class TreeFit:
    """How the boosting of one target went."""

    loss: float  # on the validation rows
    curve: list[float]  # that loss after each tree
    limits: list[str]  # how it was held back, if it was
    is_cut: bool = False  # by the `Limit`
    rate: float | None = None  # its learning rate
    caps: list[str] = field(default_factory=list)  # the settings behind its `limits`


@dataclass(frozen=True)
class TargetRows:
    """The rows that have one target."""

    block: Block
    actual: np.ndarray  # the targets in model units
    weights: np.ndarray | None
    start: np.ndarray | None = None  # in an update, the earlier stages' scores

    @classmethod
    def of(cls, block: Block, label: Label, target: int) -> "TargetRows":
        block = block[~np.isnan(block.targets[:, target])]
        actual = label.objective.in_model_units(label.clipped(block.targets[:, target]))
        # A sample or an update may lack a class, which CatBoost refuses. It gets a weightless row.
        absent = np.setdiff1d(np.arange(len(label.shares)), actual)
        if not len(absent) or block.query is not None:
            return cls(block, actual, block.weight)
        weights = np.ones(len(actual)) if block.weight is None else block.weight
        block = Block.concatenate([block, block[np.zeros(len(absent), int)]])
        return cls(block, np.append(actual, absent), np.append(weights, np.full(len(absent), 1e-9)))

    def truth(self, label: Label, target: int) -> GroundTruth:
        targets = self.block.targets[:, target]
        return GroundTruth(label, targets, self.weights, queries=self.block.query).clipped()


@dataclass(frozen=True)
class Boosting:
    """One target's trees to grow, and the local file to save them in."""

    profile: Profile
    label: Label
    train: TargetRows
    settings: Any
    seed: int
    threads: int
    file: Path


@dataclass
class TreeMonitor:
    """Records the validation error after each tree, and decides if there is time for another."""

    truth: GroundTruth  # of the validation rows
    limit: Limit
    report: Callable[[int, float], None]
    curve: list[float] = field(default_factory=list)
    _next_check: float = 0.0

    def goes_on(self, loss: float) -> bool:
        self.curve.append(loss)
        self.report(len(self.curve), loss)
        if (asked := time.time()) < min(self._next_check, self.limit.deadline):
            return True
        is_reached = self.limit.is_reached()
        self._next_check = asked + 20 * (time.time() - asked)  # on S3, a check takes a tree's time
        return not is_reached


def numeric_columns(block: Block, profile: Profile) -> list[np.ndarray]:
    """The rows' numbers, then the leading principal components of their vectors."""
    components = [
        component
        for name, span in profile.fields.vector_spans.items()
        for component in profile.spaces[name].components(block.vectors[:, span], _N_COMPONENTS).T
    ]
    return [*block.numbers.T, *components]


class Stage(Protocol):
    """One term of a target's sum: the first trees, or what an update added."""

    def scores(self, block: Block, inputs: Any) -> Any:
        """Raw scores [n, n_outputs]. `inputs` are the block's rows as the library takes them."""


class TreeLibrary(ABC):
    """The calls to one boosting library."""

    suffix: str  # of a stage's file

    @abstractmethod
    def library_errors(self) -> tuple[type[Exception], ...]:
        """What the library raises for bad settings or files. Refuses if it is not installed."""

    @abstractmethod
    def inputs(self, block: Block, profile: Profile) -> Any:
        """The rows as the library's stages take them."""

    @abstractmethod
    def boost(self, boosting: Boosting, valid: TargetRows, monitor: TreeMonitor) -> float:
        """Saves the trees up to the best validation loss, and returns their learning rate."""

    @abstractmethod
    def boost_again(self, boosting: Boosting, n_trees: int, rate: float | None) -> None:
        """Saves that many trees, without validating."""

    @abstractmethod
    def load_stage(self, file: Path) -> Stage:
        """Opens a file that `boost` saved."""

    def other_limits(self, label: Label, settings: Any) -> dict[str, str]:
        """The reasons, by setting, for which it is held back besides rows, trees and time."""
        return {}
