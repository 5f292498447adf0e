"""What the baselines of a log share: they are solved on one node, and tune themselves."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save_file
from safetensors.torch import load_file

from tabray.engine.protocol import Engine, T
from tabray.errors import require_range
from tabray.features.profile import Profile
from tabray.formats.records import reading
from tabray.logs import logger
from tabray.machine.hardware import Hardware, using
from tabray.models.family import FitTask
from tabray.models.recommenders.family import Fitted, LogFamily
from tabray.retrieval.data import LogData, as_log
from tabray.retrieval.exact import exact_lists
from tabray.retrieval.histories import Histories
from tabray.retrieval.requests import Requests
from tabray.storage import Location, fetched, writing
from tabray.training.config import Overrides, section
from tabray.training.job import Limit

if TYPE_CHECKING:
    from tabray.models.recommenders.saved import LogModels

Arrays = dict[str, np.ndarray]
Point = dict[str, float]

# The weight of popularity in a score, by which a new user's list goes, and ties are broken.
TIE_BREAK = 1e-4
_FILE = "weights.safetensors"
_LEAST_GAIN = 0.002  # of the NDCG, for a step to be taken
HALF_LIVES = (0.001, 1000.0)


@dataclass(frozen=True)
class BaselineSettings:
    """The settings that every baseline of a log has. One that is unset is tuned."""

    half_life: float | None = None  # under --time, as `towers.half_life`
    max_seconds: float = 600.0  # after which no further settings are tried

    def __post_init__(self) -> None:
        require_range(self, half_life=HALF_LIVES, max_seconds=(0, 10**9))


@dataclass(frozen=True)
class Tuned:
    """A setting that is tuned: where it starts, and its bounds."""

    start: float
    low: float
    high: float


class Baseline(LogFamily[Any]):
    """A family that is a few arrays, which follow from the histories."""

    # The factors by which settings are raised or lowered together.
    steps: Sequence[Point] = ()

    def tuned(self, profile: Profile) -> dict[str, Tuned]:
        return {"half_life": Tuned(0.4, *HALF_LIVES)}

    @abstractmethod
    def solve(self, histories: Histories, n_items: int, settings: Any, seed: int) -> Arrays: ...

    @abstractmethod
    def item_vectors(self, arrays: Arrays) -> np.ndarray: ...

    @abstractmethod
    def user_vectors(self, arrays: Arrays, requests: Requests, histories: Histories) -> Any: ...

    def memory(self, profile: Profile, settings: Any) -> int:
        return 64 * profile.n_rows

    def settings(self, profile: Profile, overrides: Overrides) -> Any:
        untimed = {} if profile.time else {"half_life": HALF_LIVES[1]}
        return self.sections[self.name](**untimed | section(overrides, self.name))

    def as_overrides(self, settings: Any) -> Overrides:
        return {(self.name, key): value for key, value in vars(settings).items()}

    def fit(self, task: FitTask, settings: Any) -> Fitted:
        logger.info(f"Training {self.title}")
        data, n_bytes = as_log(task.data), self.memory(task.data.profile, settings)
        tune = partial(self._tune, data, settings, task.seed, task.limit, task.folder)
        return on_a_node(task.engine, tune, n_bytes)

    def refit(self, task: FitTask, fitted: Fitted) -> None:
        self.fit(task, fitted.settings)

    def load(self, folder: Location, models: "LogModels") -> "_Solved":
        with reading(folder / _FILE):
            arrays = {name: t.numpy() for name, t in load_file(fetched(folder / _FILE)).items()}
            return _Solved(self.item_vectors(arrays), partial(self.user_vectors, arrays), models)

    def _tune(self, data: LogData, given: Any, seed: int, limit: Limit, folder: Location) -> Fitted:
        histories, valid = data.histories.get(), data.validation.get()
        tuned = {k: v for k, v in self.tuned(data.profile).items() if getattr(given, k) is None}
        limit = replace(limit, deadline=min(limit.deadline, time.time() + given.max_seconds))

        def attempt(point: Point) -> tuple[float, Arrays]:
            arrays = self.solve(histories, data.items.n_rows, replace(given, **point), seed)
            if not tuned:
                return 0.0, arrays
            users = self.user_vectors(arrays, valid.requests, histories)
            lists = exact_lists(users, self.item_vectors(arrays), data.k, valid.seen)
            ndcg = float(valid.ndcg(lists.items, data.k).mean())
            settings = ", ".join(f"{key} {value:.3g}" for key, value in point.items())
            logger.info(f"  {self.title} with {settings}: validation {data.metric} {ndcg:.5g}")
            return ndcg, arrays

        best, arrays, is_whole = climb(tuned, [*self.steps, {"half_life": 0.5}], attempt, limit)
        folder.mkdir(parents=True, exist_ok=True)
        with writing(folder / _FILE) as local:
            save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()}, local)
        late = f"{self.title} was held back: its tuning ran out of time."
        return Fitted(replace(given, **best), folder, () if is_whole else (late,))


@dataclass(frozen=True)
class _Solved:
    item_vectors: np.ndarray
    of_users: Callable[[Requests, Histories], Any]
    models: "LogModels"

    def user_vectors(self, requests: Requests) -> Any:
        return self.of_users(requests, self.models.histories)


def climb(
    tuned: Mapping[str, Tuned],
    steps: Sequence[Point],
    attempt: Callable[[Point], tuple[float, T]],
    limit: Limit,
) -> tuple[Point, T, bool]:
    """Takes each step, up or down, for as long as it gains. False if the limit ended that."""
    best = {name: each.start for name, each in tuned.items()}
    (highest, model), tried, has_moved = attempt(best), [best], True
    while has_moved:
        has_moved = False
        for step, sign in ((step, sign) for step in steps for sign in (1, -1)):
            while (point := _moved(best, step, sign, tuned)) not in tried:
                if limit.is_reached():
                    return best, model, False
                tried.append(point)
                score, candidate = attempt(point)
                if score > highest * (1 + _LEAST_GAIN):
                    best, highest, model, has_moved = point, score, candidate, True
    return best, model, True


def _moved(point: Point, step: Point, sign: int, tuned: Mapping[str, Tuned]) -> Point:
    moved = {name: value * step.get(name, 1) ** sign for name, value in point.items()}
    return {
        name: type(point[name])(f"{min(max(value, tuned[name].low), tuned[name].high):.6g}")
        for name, value in moved.items()
    }


def popularity_shares(histories: Histories, n_items: int, half_life: float) -> np.ndarray:
    """Each item's popularity over that of the most popular."""
    counts = histories.popularity(n_items, half_life)
    return counts / counts.max()


def on_a_node(engine: Engine, task: Callable[[], T], n_bytes: int) -> T:
    """Runs the task with all the CPUs of a node that has the memory."""

    def run(threads: int) -> T:
        with using(Hardware(threads, "cpu")):
            return task()

    return engine.run_on_a_node(run, n_bytes)
