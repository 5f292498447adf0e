"""One trial of either side, in whichever process it is given to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol, TypeVar

from tabray.errors import InputError
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.models.catboost_fit import CatBoostSettings, fit_catboost, save_fits
from tabray.models.probe import Probe
from tabray.storage import Location
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import Evaluation, best_of, is_finished
from tabray.training.job import Limit, TrainingData, TrainingJob
from tabray.training.recipe import Recipe
from tabray.tuning.sizes import size_front

T = TypeVar("T")
# Takes a step and the best validation loss up to it. A network's step is the percentage done, and
# CatBoost's the trees that its default learning rate would have needed.
Report = Callable[[int, float], None]
_STEP_GROWTH = 1.25  # between CatBoost's reports


@dataclass(frozen=True)
class Order:
    name: str
    settings: Recipe | CatBoostSettings
    seed: int
    folder: Location  # for its model
    limit: Limit
    wants_importances: bool = False
    sized_columns: tuple[str, ...] = ()  # whose sizes are to be learned from this trial


@dataclass(frozen=True)
class TrialResult:
    loss: float
    is_whole: bool  # rather than stopped by its limit
    findings: dict[str, Any] = field(default_factory=dict)


class Place(Protocol):
    """Where a trial's work is done."""

    threads: int

    def train(self, job: TrainingJob, report: Callable[[Sequence[Evaluation]], None]) -> None: ...

    def call(self, task: Callable[[Report], T], report: Report) -> T:
        """The task's reports may be dropped."""


def run_trial(order: Order, data: TrainingData, place: Place, report: Report) -> TrialResult:
    if isinstance(order.settings, Recipe):
        return _network(order, order.settings, data, place, report)
    settings, threads = order.settings, place.threads
    return place.call(lambda own: _catboost(order, settings, data, threads, own), report)


def is_due_to_settings(error: Exception) -> bool:
    """Whether trials with other settings may do without this error."""
    from catboost import CatBoostError

    # With a context, CatBoost only passes on what went wrong in a callback.
    is_catboosts = isinstance(error, CatBoostError) and error.__context__ is None
    is_refused = is_catboosts or isinstance(error, InputError)
    return (is_refused or is_out_of_memory(error)) and not is_out_of_disk(error)


def _network(
    order: Order, recipe: Recipe, data: TrainingData, place: Place, report: Report
) -> TrialResult:
    job = TrainingJob(data, recipe, order.seed, checkpoints=order.folder, limit=order.limit)

    def report_scheduled(history: Sequence[Evaluation]) -> None:
        if not history[-1].is_interim:  # no other trial has a loss at that step to compare with
            report(int(100 * history[-1].done), best_of(history).loss)

    place.train(job, report_scheduled)
    checkpoints = Checkpoints(order.folder)
    if not (history := checkpoints.history()):
        return TrialResult(math.nan, is_whole=False)
    is_whole = is_finished(history, recipe.training.patience)

    def probe(_: Report) -> dict[str, Any]:
        probed, findings = Probe(data, recipe, checkpoints), dict[str, Any]()
        if order.wants_importances:
            findings["importances"] = probed.importances()
        if order.sized_columns:
            front = size_front(probed.size_costs(order.sized_columns), recipe, data.profile)
            findings["front"] = [asdict(cut) for cut in front]
        return findings

    is_probed = is_whole and (order.wants_importances or order.sized_columns)
    findings = place.call(probe, report) if is_probed and not order.limit.is_reached() else {}
    # One that diverged later on has run its course too, and its best checkpoint stands.
    return TrialResult(best_of(history).loss, is_whole or not order.limit.is_reached(), findings)


def _catboost(
    order: Order, settings: CatBoostSettings, data: TrainingData, threads: int, report: Report
) -> TrialResult:
    best, due = math.inf, 25.0

    def watch(target: int, trees: int, loss: float) -> None:
        nonlocal best, due
        if target == 0:  # the others' losses are on other scales
            best = min(best, loss)
            if (step := trees * settings.rate_factor) >= due:
                due = step * _STEP_GROWTH
                report(int(step), best)

    fits = fit_catboost(order.folder, data, settings, order.seed, watch, order.limit, threads)
    save_fits(order.folder, fits)
    loss = math.prod(fit.loss ** (1 / len(fits)) for fit in fits)
    return TrialResult(loss, is_whole=not any(fit.is_cut for fit in fits))
