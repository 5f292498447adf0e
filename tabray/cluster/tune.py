"""Runs a search's trials with Ray Tune, both sides in the same reused actors."""

import time
from collections import Counter
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from tabray.cluster.places import Places
from tabray.cluster.session import storage_options
from tabray.storage import Location
from tabray.training.job import TrainingData
from tabray.tuning.director import Director
from tabray.tuning.trial import Order, run_trial

_RETRIES = 2  # of a trial whose process or node is lost; a network goes on from its checkpoint


def run_trials(director: Director, data: TrainingData, places: Places, records: Location) -> None:
    if (first := director.next()) is None:
        return
    trial = tune.with_parameters(_trial, data=data, places=places)
    tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([places.of_actor])),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(director, first),
            num_samples=-1,
            max_concurrent_trials=places.count,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.config["order"]().name,
        ),
        run_config=tune.RunConfig(name="tune", verbose=0, **storage_options(records)),
    ).fit()


class _Searcher(Searcher):
    """Tune's own OptunaSearch has one study, and cannot tell it that a trial was pruned.

    It also does the retrying: Tune gives a trial up if it hears twice of the same lost actor.
    """

    def __init__(self, director: Director, first: Order) -> None:
        super().__init__(metric="loss", mode="min")
        self._director, self._waiting = director, [first]
        self._orders: dict[str, Order] = {}
        self._failures = Counter[str]()

    def suggest(self, trial_id: str) -> Any:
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
            self._director.end(name, result["result"](), result["seconds"], result["cpu_seconds"])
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

    with places.open(order) as place:
        result = run_trial(order, data, place, report)
        spent = {"seconds": time.monotonic() - started - waited, "cpu_seconds": place.cpu_seconds()}
    tune.report({"loss": result.loss, "result": _Sealed(result), **spent})
