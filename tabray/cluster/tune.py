"""Runs a search's trials with Ray Tune, those of all families in the same reused actors."""

import logging
import re
import time
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.search import Searcher

from tabray.cluster.errors import is_worth_retrying, plain_input_errors
from tabray.cluster.gpus import require_gpu
from tabray.cluster.session import storage_options
from tabray.cluster.trial_runners import TrialRunners
from tabray.models.family import TrialSpec, is_due_to_settings
from tabray.models.trial import run_trial
from tabray.storage import Location
from tabray.training.job import TrainingData
from tabray.tuning.scheduler import TrialScheduler

_RETRIES = 2  # of a trial whose process or node is lost; a network goes on from its checkpoint


def run_on_tune(
    scheduler: TrialScheduler,
    data: TrainingData,
    runners: TrialRunners,
    records: Location,
    callbacks: Sequence[tune.Callback] = (),
) -> None:
    """Runs trials until the scheduler has no more. A bug or a full disk in one is raised here."""
    if (first := scheduler.next()) is None:
        return
    searcher = _Searcher(scheduler, first)
    trial = tune.with_parameters(_trial, data=data, runners=runners)
    if "GPU" in runners.share:
        require_gpu()

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(
            [runners.of_actor(config["trial"].spec if config else first)]
        )

    tune.Tuner(
        tune.with_resources(trial, resources),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1,
            max_concurrent_trials=runners.count,
            reuse_actors=True,
            trial_name_creator=_name_of,
            trial_dirname_creator=_name_of,
        ),
        run_config=tune.RunConfig(
            name="tune", verbose=0, callbacks=[*callbacks], **storage_options(records)
        ),
    ).fit()
    with plain_input_errors():
        searcher.raise_errors()


class _Searcher(Searcher):
    """Passes trials between the scheduler and Tune, whose OptunaSearch has only one study.

    It also does the retrying: Tune gives a trial up if it hears twice of the same lost actor.
    """

    def __init__(self, scheduler: TrialScheduler, first: TrialSpec) -> None:
        super().__init__(metric="loss", mode="min")
        self._scheduler, self._waiting = scheduler, [first]
        self._specs: dict[str, TrialSpec] = {}
        self._failures = Counter[str]()
        self._fatal: RayTaskError | None = None
        # By family: the first error, until a trial ends without one.
        self._errors: dict[str, RayTaskError | None] = {}

    def raise_errors(self) -> None:
        """Raises a fatal error, or the first error of a family none of whose trials succeeded."""
        has_run_out = not self._scheduler.is_interrupted
        for error in filter(None, [self._fatal, *(self._errors.values() if has_run_out else ())]):
            raise error.as_instanceof_cause()

    def suggest(self, trial_id: str) -> Any:
        if self._fatal:
            return Searcher.FINISHED
        spec = self._waiting.pop() if self._waiting else self._scheduler.next()
        if spec is None:
            return Searcher.FINISHED if self._scheduler.is_idle else None
        self._specs[trial_id] = spec
        return {**_with_plain_names(spec.parameters), "trial": _TrialName.of(spec)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "step" in result:
            self._scheduler.report(self._specs[trial_id].name, result["step"], result["loss"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        spec = self._specs.pop(trial_id)
        name, result = spec.name, result or {}
        if "raised" in result:
            raised = result["raised"]()
            logging.getLogger("ray.tune").error("%s: %s", name, raised.traceback_str)  # for ray.log
            if result["fails_alone"]:
                self._errors.setdefault(spec.family, raised)
                self._scheduler.end(name, None, 0.0, 0.0)
            else:
                self._fatal = self._fatal or raised
                self._scheduler.interrupt()  # the trial is left open, so --resume runs it again
        elif "result" in result and not error:
            self._errors[spec.family] = None
            self._scheduler.end(name, result["result"](), result["seconds"], result["cpu_seconds"])
        elif self._failures[name] < _RETRIES:
            self._failures[name] += 1
            self._waiting.append(spec)
        else:
            self._scheduler.end(name, None, 0.0, 0.0)

    def save_to_dir(self, *arguments: Any, **named: Any) -> None:
        """Saves nothing, since a search resumes from its journal and not from Tune's snapshots."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _TrialName(str):
    """A trial's name in its config. It carries the spec, which Tune's loggers should not show."""

    spec: TrialSpec

    @classmethod
    def of(cls, spec: TrialSpec) -> "_TrialName":
        (name := cls(spec.name)).spec = spec
        return name

    def __deepcopy__(self, memo: Any) -> "_TrialName":
        return self


def _with_plain_names(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """MLflow refuses a name with other characters, and Tune reads a slash as nesting."""
    plain: dict[str, Any] = {}
    for name, value in parameters.items():
        key = re.sub(r"[^\w.\- :]", "_", name)
        while key in plain:
            key = f"_{key}"
        plain[key] = value
    return plain


def _name_of(trial: Any) -> str:
    return trial.config["trial"].spec.name


class _Sealed:
    """Hides a value from Tune, which copies, flattens and logs whatever it can see into."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value

    def __deepcopy__(self, memo: Any) -> "_Sealed":
        return self

    def __repr__(self) -> str:
        return type(self._value).__name__


def _trial(config: dict[str, Any], data: TrainingData, runners: TrialRunners) -> None:
    spec, started, waited = config["trial"].spec, time.monotonic(), 0.0

    def report(step: int, loss: float) -> None:
        """Returns once the scheduler has seen it, and so has had its chance to stop the trial."""
        nonlocal waited
        asked = time.monotonic()
        tune.report({"step": step, "loss": loss})
        waited += time.monotonic() - asked

    try:
        with runners.open(spec) as runner:
            result = run_trial(spec, data, runner, report)
            seconds, cpu_seconds = time.monotonic() - started - waited, runner.cpu_seconds()
    except Exception as error:
        if is_worth_retrying(error):
            raise
        raised = RayTaskError(spec.name, traceback.format_exc(), error)
        tune.report({"raised": _Sealed(raised), "fails_alone": is_due_to_settings(spec, error)})
    else:
        spent = {"seconds": seconds, "cpu_seconds": cpu_seconds}
        tune.report({"loss": result.loss, "result": _Sealed(result), **spent})
