"""Runs trials with Ray Tune: Optuna suggests, ASHA prunes, and actors are reused."""

import json
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from tabray.cluster.engine import RayEngine
from tabray.cluster.mailbox import Mailbox
from tabray.search.suggestions import Suggestions
from tabray.training.history import Evaluation, best_of, is_finished
from tabray.training.job import TrainingData, TrainingJob
from tabray.training.loop import train
from tabray.training.plan import Memory, choose_plan
from tabray.training.workers import Workers

JOURNAL_FILE = "optuna.journal"
_RANDOM_TRIALS = 6
_FIRST_RUNG_PERCENT = 25


@dataclass(frozen=True)
class SearchLimits:
    n_trials: int | None
    at_once: int
    deadline: float  # as `time.time`, for the trials and the final fit
    final_cpus: float | None  # of one more fit like the best trial, if there is to be one


@dataclass(frozen=True)
class TrialFolders:
    records: Path
    checkpoints: Path

    def checkpoints_of(self, number: int) -> Path:
        return self.checkpoints / f"trial-{number:04}"


def run_trials(
    data: TrainingData,
    suggestions: Suggestions,
    limits: SearchLimits,
    seed: int,
    folders: TrialFolders,
    engine: RayEngine,
) -> optuna.Study:
    at_once = limits.at_once
    share = engine.resources.for_each(at_once)
    folders.records.mkdir(exist_ok=True)
    storage = JournalStorage(JournalFileBackend(str(folders.records / JOURNAL_FILE)))
    searcher = _Searcher(
        partial(_define, suggestions),
        points_to_evaluate=[suggestions.first_trial()],
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS),
        storage=storage,
        study_name="network",
        metric="loss",
        mode="min",
    )
    trial = tune.with_parameters(
        _trial,
        data=data,
        suggestions=suggestions,
        seed=seed,
        folders=None if limits.final_cpus else folders,
        threads=int(share["CPU"]),
        memory=engine.memory(at_once),
        mailbox=engine.mailbox,
    )
    tune.Tuner(
        tune.with_resources(trial, share),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=_Pruner(
                "percent", "loss", "min", grace_period=_FIRST_RUNG_PERCENT, reduction_factor=2
            ),
            num_samples=limits.n_trials or -1,
            max_concurrent_trials=at_once,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: f"trial-{trial.config['number']:04}",
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(folders.records),
            stop=_Budget(limits, share["CPU"]),
            callbacks=[_Referee(engine.say, folders)],
            verbose=0,
        ),
    ).fit()
    return optuna.load_study(study_name="network", storage=storage)


def best_trial(study: optuna.Study) -> tuple[int, dict[str, Any]]:
    """The best finished trial's number and parameters, unless the defaults, cut short, lead."""
    entries = [(t.value, t.number, t.params) for t in study.trials if t.state.name == "COMPLETE"]
    so_far = study.trials[0].intermediate_values.values() if study.trials else []
    return min([*entries, (min(so_far, default=math.inf), 0, {})], key=lambda entry: entry[:2])[1:]


def _define(suggestions: Suggestions, trial: Any) -> dict[str, Any]:
    suggestions.suggest(trial)
    # Once more as text, since Tune takes a name with a slash in it for a nested one.
    return {"number": trial.number, "parameters": json.dumps(trial.params)}


def _trial(
    config: dict[str, Any],
    data: TrainingData,
    suggestions: Suggestions,
    seed: int,
    folders: TrialFolders | None,
    threads: int,
    memory: Memory,
    mailbox: Mailbox,
) -> None:
    recipe = suggestions.recipe(json.loads(config["parameters"]))

    def report(history: Sequence[Evaluation]) -> None:
        latest, finished = history[-1], is_finished(history, recipe.training.patience)
        tune.report(
            {
                "loss": best_of(history).loss,
                "percent": 100 if finished else int(100 * latest.done),
                "fit_seconds": latest.seconds / (1 if finished else latest.done),
            }
        )

    torch.set_num_threads(threads)
    checkpoints = folders.checkpoints_of(config["number"]) if folders else None
    plan = choose_plan(recipe.tables(data.profile), memory, 1, "local")  # or the trial fails
    job = TrainingJob(data, recipe, seed, plan, checkpoints)
    with mailbox.metered():
        if not train(job, Workers.alone(), report):
            raise FloatingPointError("The trial diverged.")


class _Searcher(OptunaSearch):
    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Without a result Optuna records a pruned trial, which cannot win."""
        finished = not error and result is not None and result.get("percent") == 100
        super().on_trial_complete(trial_id, result if finished else None, error)


class _Pruner(ASHAScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """The defaults are never pruned: they are what the others have to beat."""
        action = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.config["number"] == 0 else action


class _Budget(tune.Stopper):
    """Ends the trials while there is still time to fit the best one again."""

    def __init__(self, limits: SearchLimits, trial_cpus: float) -> None:
        self._deadline = limits.deadline
        ideal = trial_cpus / limits.final_cpus if limits.final_cpus else 0.0
        self._final_over_trial = min(1.0, ideal / 0.65)  # more CPUs help less than fully
        self._best = (True, float("inf"), 0.0)  # unfinished, loss, seconds

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if "loss" in result:
            entry = (result["percent"] < 100, result["loss"], result["fit_seconds"])
            self._best = min(self._best, entry)
        return False

    def stop_all(self) -> bool:
        return time.time() + self._best[2] * self._final_over_trial > self._deadline


class _Referee(tune.Callback):
    """Announces each trial's end, and keeps the checkpoints of the best alone."""

    def __init__(self, say: Callable[[str], None], folders: TrialFolders) -> None:
        self._say, self._folders = say, folders
        self._best: tuple[float, int] | None = None  # loss, number

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        loss, percent = trial.last_result["loss"], trial.last_result["percent"]
        number, note = trial.config["number"], ""
        if percent < 100:
            note = f" when stopped at {percent}%"
            self._discard(number)
        elif self._best is None or (loss, number) < self._best:
            if self._best:
                self._discard(self._best[1])
            self._best, note = (loss, number), " (best)"
        else:
            self._discard(number)
        name = f"trial {number}" if number else "the defaults"
        self._say(f"  {name}: validation loss {loss:.5g}{note}")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._say(f"  trial {trial.config['number']} failed; ray.log has the reason")
        self._discard(trial.config["number"])

    def _discard(self, number: int) -> None:
        if number:  # The defaults stand if no trial finishes.
            shutil.rmtree(self._folders.checkpoints_of(number), ignore_errors=True)
