"""The family interface for boosted trees, whichever library grows them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tabray.features.profile import Profile
from tabray.formats.records import read_document, stored_as, write_document
from tabray.logs import logger
from tabray.models.family import (
    SCORES_FILE,
    Family,
    FitTask,
    Report,
    Trained,
    TrialResult,
    TrialRunner,
    TrialSpec,
)
from tabray.models.trees.boosting import TreeFit, TreeLibrary, TreeSettings
from tabray.models.trees.model import TreeModel, load_stages
from tabray.models.trees.trainer import TreeTrainer
from tabray.storage import Location, copy_file, find, info
from tabray.training.batches import row_bytes
from tabray.training.config import Overrides, section
from tabray.training.job import Limit, TrainingData

T = TypeVar("T")

_COPIES = 8  # of its rows that a library holds
_FITS_FILE = "fits.json"
_SECONDS_BETWEEN_LOGS = 15
_STEP_GROWTH = 1.25  # between a trial's reports


@dataclass(frozen=True)
class TrainedTrees(Trained):
    """Saved trees, and how each target's boosting went."""

    title: str
    fits: list[TreeFit]

    def held_back(self, target: int) -> list[str]:
        return [f"{self.title} was held back: {limit}." for limit in self.fits[target].limits]


@stored_as("Fits")
@dataclass(frozen=True)
class _Fits:
    fits: list[TreeFit]


class BoostedTrees(Family[TreeSettings], TreeLibrary):
    """A family with trees for each target, grown on the CPUs of a node that collects the rows."""

    def settings(self, profile: Profile, overrides: Overrides) -> TreeSettings:
        return self.sections[self.name](**section(overrides, self.name))

    def as_overrides(self, settings: TreeSettings) -> Overrides:
        return {(self.name, key): value for key, value in vars(settings).items()}

    def memory(self, data: TrainingData, settings: TreeSettings) -> int:
        return _COPIES * min(len(data.train), settings.max_rows) * row_bytes(data.train)

    def fit(self, task: FitTask, settings: TreeSettings) -> TrainedTrees:
        logger.info(f"Training {self.title}")
        logged, limit, name = time.time(), task.limit, task.data.error_name

        def log(target: int, n_trees: int, loss: float) -> None:
            nonlocal logged
            if time.time() - logged > _SECONDS_BETWEEN_LOGS:
                logger.info(f"  {self.title} tree {n_trees:,}: validation {name} {loss:.5g}")
                logged = time.time()

        fits = self._on_a_node(task, settings, lambda trainer: trainer.fit(limit, log))
        return TrainedTrees(settings, task.folder, self.title, fits)

    def refit(self, task: FitTask, trained: TrainedTrees) -> None:
        logger.info(f"Training {self.title} again")
        self._on_a_node(task, trained.settings, lambda trainer: trainer.refit(trained.fits))

    def update_ids(self, task: FitTask, settings: TreeSettings, targets: Sequence[int]) -> None:
        self._on_a_node(task, settings, lambda trainer: trainer.fit_offsets(targets))

    def trial(
        self, spec: TrialSpec, data: TrainingData, runner: TrialRunner, report: Report
    ) -> TrialResult:
        trainer = TreeTrainer(self, spec.folder, data, spec.settings, spec.seed, runner.threads)
        return runner.call(partial(_run_trial, trainer, spec.limit), report)

    def load_trial(self, spec: TrialSpec, data: TrainingData) -> tuple[TreeModel, int]:
        n_bytes = sum(info(file).size for file in find(spec.folder, f"*{self.suffix}"))
        return self.load(spec.folder, data.profile), n_bytes

    def save(self, task: FitTask, settings: TreeSettings, trial: Location) -> TrainedTrees:
        _copy_stages(trial, task.folder)
        fits = read_document(trial / _FITS_FILE, _Fits).fits
        return TrainedTrees(settings, task.folder, self.title, fits)

    def load(self, folder: Location, profile: Profile) -> TreeModel:
        targets, n_stages = range(len(profile.labels)), profile.n_updates + 1
        return TreeModel(self, profile, [load_stages(self, folder, t, n_stages) for t in targets])

    def _on_a_node(
        self, task: FitTask, settings: TreeSettings, work: Callable[[TreeTrainer], T]
    ) -> T:
        """Does the work where there is the memory, once any earlier stages are in the folder."""
        if task.earlier and not any(task.folder.glob("*")):
            _copy_stages(task.earlier.files.verified(task.model_name or self.name), task.folder)
        trainer = partial(TreeTrainer, self, task.folder, task.data, settings, task.seed)
        n_bytes = self.memory(task.data, settings)
        return task.engine.run_on_a_node(lambda threads: work(trainer(threads)), n_bytes)


def _run_trial(trainer: TreeTrainer, limit: Limit, report: Report) -> TrialResult:
    best, due = math.inf, 25.0

    def report_best(target: int, n_trees: int, loss: float) -> None:
        nonlocal best, due
        if target == 0:  # the others' losses are on other scales
            best = min(best, loss)
            if (step := n_trees * trainer.settings.rate_factor) >= due:
                due = step * _STEP_GROWTH
                report(int(step), best)

    fits = trainer.fit(limit, report_best)
    write_document(trainer.folder / _FITS_FILE, _Fits(fits))
    loss = math.prod(fit.loss ** (1 / len(fits)) for fit in fits)
    return TrialResult(loss, is_whole=not any(fit.is_cut for fit in fits))


def _copy_stages(source: Location, folder: Location) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in find(source, "*") - {source / _FITS_FILE, source / SCORES_FILE}:
        copy_file(file, folder / file.name)
