"""The embedding network as a model family: trained on an engine's workers, and resumable."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tabray.engine.protocol import Engine, run_one
from tabray.errors import InputError
from tabray.features.combinations import CombinationSettings
from tabray.features.encodings import KINDS
from tabray.features.key_stats import KeyStats, StatisticsStore
from tabray.features.profile import Profile
from tabray.formats.records import as_stored, identity
from tabray.logs import logger
from tabray.models.family import (
    Family,
    FitTask,
    Report,
    Trained,
    TrialResult,
    TrialRunner,
    TrialSpec,
)
from tabray.models.importance import permutation_importances
from tabray.models.network.growth import updated_weights
from tabray.models.network.model import (
    NetworkModel,
    copy_validated,
    load_config,
    save_network,
)
from tabray.models.network.screening import Alternative, Screening, with_taken
from tabray.models.network.sizes import SizeSettings, capped_defaults, size_front
from tabray.models.network.totals import load_totals
from tabray.network.network import NetworkSettings
from tabray.storage import Location, find, info, remove_tree
from tabray.training.checkpoints import NETWORK_FILE, Checkpoints
from tabray.training.config import NetworkConfig, Overrides, TrainingSettings, section
from tabray.training.defaults import default_config
from tabray.training.history import Evaluation, best_of, has_reached, is_finished
from tabray.training.job import TrainingData, TrainingJob
from tabray.training.plan import Plan, StatisticsBytes, WorkerOptions, choose_plan


@dataclass(frozen=True)
class TrainedNetwork(Trained):
    """A saved network, with its validation losses."""

    history: list[Evaluation]
    limits: tuple[str, ...] = ()  # how it was held back, if it was
    notes: tuple[str, ...] = ()

    def held_back(self, target: int) -> list[str]:
        return list(self.limits)


class NetworkFamily(Family[NetworkConfig]):
    """An ensemble of small networks over embeddings, target statistics and numbers."""

    name = title = "network"
    sections: Mapping[str, type] = {
        **{kind: settings for kind, (settings, _) in KINDS.items()},
        "combinations": CombinationSettings,
        "network": NetworkSettings,
        "training": TrainingSettings,
        "sizes": SizeSettings,
    }

    def settings(self, profile: Profile, overrides: Overrides) -> NetworkConfig:
        defaults, sizes = default_config(profile), SizeSettings(**section(overrides, "sizes"))
        defaults.with_overrides(overrides).encodings.check()
        return capped_defaults(defaults, overrides, profile, sizes).with_overrides(overrides)

    def as_overrides(self, settings: NetworkConfig) -> Overrides:
        return settings.as_overrides()

    def memory(self, data: TrainingData, settings: NetworkConfig) -> int:
        return sum(table.n_bytes for table in settings.tables(data.profile))

    def fit(self, task: FitTask, settings: NetworkConfig) -> TrainedNetwork:
        checkpoints, notes = train_network(task, settings)
        return replace(self.save(task, settings, checkpoints.root), notes=notes)

    def refit(self, task: FitTask, trained: TrainedNetwork) -> None:
        refit_network(task, trained.settings, trained.history, trained.folder, "member_weights")

    def update_ids(self, task: FitTask, settings: NetworkConfig, targets: Sequence[int]) -> None:
        weights = updated_weights(task, settings)
        run_one(task.engine, partial(save_network, task.folder, settings, task.data, weights))

    def trial(
        self, spec: TrialSpec, data: TrainingData, runner: TrialRunner, report: Report
    ) -> TrialResult:
        def report_scheduled(history: Sequence[Evaluation]) -> None:
            if not history[-1].is_interim:  # no other trial has a loss at that step to compare with
                report(int(100 * history[-1].done), best_of(history).loss)

        seed = _seed(spec.seed, spec.settings)
        job = TrainingJob(data, spec.settings, seed, checkpoints=spec.folder, limit=spec.limit)
        runner.train(job, report_scheduled)
        checkpoints = Checkpoints(spec.folder)
        if not (history := checkpoints.history()):
            return TrialResult(math.nan, is_whole=False)
        best, is_whole = best_of(history), is_finished(history, spec.settings.training.patience)
        measured: dict[str, Any] = {}
        if is_whole and (spec.wants_importances or spec.sized_columns or spec.alternatives):
            measure = partial(_measure, spec, data, checkpoints.folder(best))
            measured = {} if spec.limit.is_reached() else runner.call(measure, report)
        # One that diverged later on has run its course too, and its best checkpoint stands.
        return TrialResult(best.loss, is_whole or not spec.limit.is_reached(), measured)

    def load_trial(self, spec: TrialSpec, data: TrainingData) -> tuple[NetworkModel, int]:
        best = (checkpoints := Checkpoints(spec.folder)).folder(best_of(checkpoints.history()))
        model = NetworkModel(best, data.profile, spec.settings, StatisticsStore(data.id_stats))
        n_bytes = spec.settings.embedding_bytes(data.profile) + info(best / NETWORK_FILE).size
        n_bytes += sum(array.nbytes for totals in model.totals for array in vars(totals).values())
        return model, n_bytes + StatisticsBytes.of(data.id_stats).sharded

    def save(self, task: FitTask, settings: NetworkConfig, trial: Location) -> TrainedNetwork:
        history = save_best(task, settings, trial)
        return TrainedNetwork(settings, task.folder, history, stopped_early(history, settings))

    def load(self, folder: Location, profile: Profile) -> NetworkModel:
        totals = load_totals(folder, range(len(profile.keys) + len(profile.aggregates)))
        return NetworkModel(folder, profile, load_config(folder), totals, may_use_gpu=True)


def plan_training(
    config: NetworkConfig,
    profile: Profile,
    id_stats: Sequence[KeyStats],
    workers: WorkerOptions,
    engine: Engine,
) -> Plan:
    """Where the embeddings will live. Refuses a network that cannot fit."""
    tables, n_bytes = config.tables(profile), sum(stats.n_bytes for stats in id_stats)
    memory = engine.memory(workers.n_workers, n_bytes + sum(table.n_bytes for table in tables))
    return choose_plan(tables, memory, workers, StatisticsBytes.of(id_stats))


def train_network(
    task: FitTask, config: NetworkConfig, until: float = 1.0
) -> tuple[Checkpoints, tuple[str, ...]]:
    """Runs that share of the schedule. Returns the checkpoints, and a note if it resumed."""
    # Named after all that decides the weights, so that only the same fit resumes them.
    folder = task.checkpoints / identity(task.identity, config, until)
    for other in find(task.checkpoints, "*") - {folder}:
        remove_tree(other)
    checkpoints, notes = Checkpoints(folder), []
    if begun := checkpoints.history():
        logger.info(f"Resuming the unfinished run's network from {begun[-1].done:.0%}")
        notes.append(f"The network resumed at {begun[-1].done:.0%}; CPU time counts from there.")
    is_late = bool(begun) and task.limit.is_reached()
    if not is_finished(begun, config.training.patience) and not is_late:
        plan = plan_training(
            config, task.data.profile, task.data.id_stats, task.workers, task.engine
        )
        start = updated_weights(task, config) if task.earlier else task.start
        kind = "GPU" if task.engine.device == "cuda" else "CPU"
        logger.info(f"Training the network on {plan.n_workers} {kind} worker(s): {plan}")
        seed = _seed(task.seed, config)
        job = TrainingJob(task.data, config, seed, plan, folder, task.limit, start, until)
        task.engine.train(job)
    if not checkpoints.history():
        raise InputError("Training diverged at once. Lower training.learning_rate.")
    return checkpoints, tuple(notes)


def save_best(task: FitTask, config: NetworkConfig, trial: Location) -> list[Evaluation]:
    """Saves the best of the checkpoints in that folder, and returns their history."""
    history = (checkpoints := Checkpoints(trial)).history()
    best = checkpoints.folder(best_of(history))
    run_one(task.engine, partial(save_network, task.folder, config, task.data, best))
    return history


def refit_network(
    task: FitTask,
    config: NetworkConfig,
    earlier: Sequence[Evaluation],
    scored: Location,
    validated: str,
) -> None:
    """Trains up to where an `earlier` run was best, and saves that.

    The tensor named `validated` is taken from that run's model, in `scored`.
    """
    until = best_of(earlier).done
    patient = config.with_overrides({("training", "patience"): config.training.evaluations})
    checkpoints, _ = train_network(task, patient, until)
    if not has_reached(history := checkpoints.history(), until):
        raise InputError("The refit diverged. Lower training.learning_rate, or drop --refit.")
    last = checkpoints.folder(history[-1])
    run_one(task.engine, partial(save_network, task.folder, config, task.data, last))
    run_one(task.engine, partial(copy_validated, scored, task.folder, validated))


def stopped_early(history: Sequence[Evaluation], config: NetworkConfig) -> tuple[str, ...]:
    if is_finished(history, config.training.patience):
        return ()
    return (f"The network was stopped {history[-1].done:.0%} of the way through.",)


def _seed(of_run: int, config: NetworkConfig) -> int:
    return (of_run + config.training.seed_offset) % 2**31


def _measure(spec: TrialSpec, data: TrainingData, weights: Location, _: Report) -> dict[str, Any]:
    """What the search asked to learn from the trial's network."""
    config, profile, measured = spec.settings, data.profile, dict[str, Any]()
    if spec.wants_importances:
        model, _n_bytes = NETWORK.load_trial(spec, data)
        by_model = permutation_importances(profile, data.valid, lambda b: {"": model.scores(b)})
        measured["importances"] = by_model[""]
    if spec.sized_columns or spec.alternatives:
        screening = Screening(data, config, weights, spec.limit)
        costs, weighed = (
            screening.size_costs(spec.sized_columns),
            screening.weigh(spec.alternatives),
        )
        config = with_taken(config, weighed)
        for column, rises in costs.items():
            cuts = list(rises.items())[1:]
            weighed += [Alternative(column, {"dim": dim}, rise) for dim, rise in cuts]
        measured["alternatives"] = as_stored(weighed)
        if costs:
            measured["front"] = as_stored(size_front(costs, config, profile))
    return measured


NETWORK = NetworkFamily()
