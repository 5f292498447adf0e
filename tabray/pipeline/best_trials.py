"""Takes each family's best trial into the run's model."""

from dataclasses import dataclass, field, replace
from typing import Any

from tabray.errors import InputError
from tabray.logs import logger
from tabray.models import DEFAULT_CATBOOST, FAMILIES
from tabray.models.catboost.family import CATBOOST
from tabray.models.family import FitTask, Trained
from tabray.models.network.family import NETWORK, TrainedNetwork, train_network
from tabray.pipeline.run import RunContext
from tabray.pipeline.train import TrainedModels
from tabray.pipeline.tune import Search
from tabray.preprocess.encode import PreparedTable
from tabray.report.summary import NAMES
from tabray.training.history import best_of
from tabray.training.job import Limit
from tabray.tuning.family_search import FamilySearch
from tabray.tuning.family_spaces import NetworkSpace
from tabray.tuning.records import DEFAULTS, TrialRecord, was_searched


@dataclass(frozen=True)
class SearchSummary:
    """What a search adds to the results. A fit has an empty one."""

    trials: list[TrialRecord] = field(default_factory=list)  # in order within each family
    best_trials: dict[str, int] = field(default_factory=dict)  # each family's, by number
    cpu_seconds: dict[str, float] = field(default_factory=dict)  # by family
    notes: tuple[str, ...] = ()


def keep_best_trials(run: RunContext, table: PreparedTable, search: Search) -> TrainedModels:
    """Saves each family's best model, and the default CatBoost to be scored beside the tuned."""
    scheduler, models = search.scheduler, dict[str, Trained]()
    for searched in scheduler.searches:
        name = searched.name
        if not (best := _announce_best(run, searched, scheduler.is_interrupted)):
            continue
        task, settings = run.task(table, name), searched.space.settings(best.parameters, best.sizes)
        if searched.networks:
            models[name] = _keep_network(task, search, searched.networks, best)
        else:
            models[name] = FAMILIES[name].save(task, settings, scheduler.folder(best))
        run.cpu.charge(name)
        untuned = next((t for t in searched.ranking.ranked if t.role == DEFAULTS), None)
        if name == "catboost" and untuned:
            task = replace(task, folder=run.folder.work / DEFAULT_CATBOOST)
            defaults: Any = searched.space.settings(untuned.parameters, {})
            default = CATBOOST.save(task, defaults, scheduler.folder(untuned))
            models[DEFAULT_CATBOOST] = replace(default, title="The default CatBoost")
    return TrainedModels(models)


def summarise_search(search: Search) -> SearchSummary:
    """The trials, each family's winner, and a note if only the defaults ran."""
    families = {searched.name: searched for searched in search.scheduler.searches}
    trials = [t for s in families.values() for t in s.trials.records if t.state != "lost"]
    best = {name: s.ranking.winner.number for name, s in families.items() if s.ranking.winner}
    seconds = {name: sum(t.cpu_seconds for t in s.records) for name, s in families.items()}
    if not (names := [NAMES[name] for name in best if not was_searched(trials, name)]):
        return SearchSummary(trials, best, seconds)
    named = " and ".join(names).replace("network", "the network")
    which = "" if len(names) == len(best) > 1 else f" for {named}"
    note = (
        f"Nothing was searched{which}: only the defaults ran. To search, give the command again "
        "with --resume, and a larger --budget or more --trials."
    )
    return SearchSummary(trials, best, seconds, (note,))


def _announce_best(
    run: RunContext, searched: FamilySearch, is_interrupted: bool
) -> TrialRecord | None:
    """Logs and returns the winner. A baseline has none if Ctrl-C came before its turn."""
    title = NAMES[searched.name]
    if best := searched.ranking.winner:
        if best.role != DEFAULTS:
            logger.info(f"The best {title} is trial {best.number}")
        elif was_searched(searched.trials.records, searched.name):
            logger.info(f"No {title} trial beat the defaults")
        else:
            logger.info(f"Nothing was searched: only the default {title} ran")
    elif not is_interrupted:
        raise InputError(
            f"No {title} trial gave a model. If they diverged, lower the learning rate; "
            f"otherwise {run.folder.log} has the reason."
        )
    elif searched.networks:
        raise KeyboardInterrupt
    return best


def _keep_network(
    task: FitTask, search: Search, space: NetworkSpace, best: TrialRecord
) -> TrainedNetwork:
    """Saves the trial's network, or the same trained again in full if that is no worse."""
    config, trial = space.settings(best.parameters, best.sizes), search.scheduler.folder(best)
    limit = Limit(search.scheduler.schedule.deadline, search.scheduler.interruption)
    weights, notes = trial, tuple[str, ...]()
    if search.trains_best_again and not limit.is_reached():
        full = space.full_config(best.parameters, best.sizes)
        checkpoints, notes = train_network(replace(task, limit=limit), full)
        if best_of(checkpoints.history()).loss <= best.loss:
            config, weights = full, checkpoints.root
    network = NETWORK.save(task, config, weights)
    if space.fidelity < 1 and weights == trial:
        reason = f"The network is a trial's, which ran {space.fidelity:.1%} of its epochs."
        network = replace(network, limits=(*network.limits, reason))
    if search.scheduler.is_interrupted:
        notes += ("The search was interrupted. --resume continues it.",)
    return replace(network, notes=notes)
