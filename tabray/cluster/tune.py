"""Runs a search's trials with Ray Tune, both sides in the same reused actors."""

import time
import traceback
from collections import Counter
from contextlib import suppress
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.search import Searcher

from tabray.cluster.errors import is_worth_retrying, plain_input_errors
from tabray.cluster.places import Places
from tabray.cluster.session import storage_options
from tabray.storage import Location
from tabray.training.job import TrainingData
from tabray.tuning.director import Director
from tabray.tuning.trial import Order, is_due_to_settings, run_trial

_RETRIES = 2  # of a trial whose process or node is lost; a network goes on from its checkpoint


def run_trials(director: Director, data: TrainingData, places: Places, records: Location) -> None:
    """A bug or a full disk in one trial stops them all, and is raised here."""
    if (first := director.next()) is None:
        return
    searcher = _Searcher(director, first)
    trial = tune.with_parameters(_trial, data=data, places=places)
    tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([places.of_actor])),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1,
            max_concurrent_trials=places.count,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.config["order"]().name,
        ),
        run_config=tune.RunConfig(name="tune", verbose=0, **storage_options(records)),
    ).fit()
    with plain_input_errors():
        searcher.raise_errors()


class _Searcher(Searcher):
    """Tune's own OptunaSearch has one study, and cannot tell it that a trial was pruned.

    It also does the retrying: Tune gives a trial up if it hears twice of the same lost actor.
    """

    def __init__(self, director: Director, first: Order) -> None:
        super().__init__(metric="loss", mode="min")
        self._director, self._waiting = director, [first]
        self._orders: dict[str, Order] = {}
        self._failures = Counter[str]()
        self._fatal: RayTaskError | None = None
        # By the type of settings: the first error, until a trial ends without one.
        self._errors: dict[type, RayTaskError | None] = {}

    def raise_errors(self) -> None:
        """Also one that failed only its own trial, if no trial of that side did better."""
        has_run_out = not self._director.is_interrupted
        for error in filter(None, [self._fatal, *(self._errors.values() if has_run_out else ())]):
            raise error.as_instanceof_cause()

    def suggest(self, trial_id: str) -> Any:
        if self._fatal:
            return Searcher.FINISHED
        order = self._waiting.pop() if self._waiting else self._director.next()
        if order is None:
            return Searcher.FINISHED if self._director.is_idle else None
        self._orders[trial_id] = order
        return {"trial": order.name, "order": _Sealed(order)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "step" in result:
            self._director.report(self._orders[trial_id].name, result["step"], result["loss"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        name = (order := self._orders.pop(trial_id)).name
        if not error and result and "result" in result:
            self._errors[type(order.settings)] = None
            self._director.end(name, result["result"](), result["seconds"], result["cpu_seconds"])
        elif result and "raised" in result and result["fails_alone"]:
            self._errors.setdefault(type(order.settings), result["raised"]())
            self._director.end(name, None, 0.0, 0.0)
        elif result and "raised" in result:
            self._fatal = self._fatal or result["raised"]()
            self._director.interrupt()  # the trial is left open, so that --resume runs it again
        elif self._failures[name] < _RETRIES:
            self._failures[name] += 1
            self._waiting.append(order)
        else:
            self._director.end(name, None, 0.0, 0.0)

    def save_to_dir(self, *arguments: Any, **named: Any) -> None:
        """Tune's snapshots are never restored: a search resumes from its journal."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Sealed:
    """Tune copies, flattens and logs whatever it can see into."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value

    def __deepcopy__(self, memo: Any) -> "_Sealed":
        return self

    def __repr__(self) -> str:
        return type(self._value).__name__


def _trial(config: dict[str, Any], data: TrainingData, places: Places) -> None:
    order, started, waited = config["order"](), time.monotonic(), 0.0

    def report(step: int, loss: float) -> None:
        """Returns once the director has seen it, and so has had its chance to stop the trial."""
        nonlocal waited
        asked = time.monotonic()
        tune.report({"step": step, "loss": loss})
        waited += time.monotonic() - asked

    try:
        with places.open(order) as place:
            result = run_trial(order, data, place, report)
            seconds, cpu_seconds = time.monotonic() - started - waited, place.cpu_seconds()
    except Exception as error:
        if is_worth_retrying(error):
            raise
        raised = RayTaskError(order.name, traceback.format_exc(), error)
        with suppress(OSError):
            traceback.print_exc()  # for ray.log, unless the disk is full
        tune.report({"raised": _Sealed(raised), "fails_alone": is_due_to_settings(error)})
    else:
        spent = {"seconds": seconds, "cpu_seconds": cpu_seconds}
        tune.report({"loss": result.loss, "result": _Sealed(result), **spent})
