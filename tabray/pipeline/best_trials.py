"""Takes a search's best trials into the run's model: each family's, and an ensemble's others."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tabray.errors import InputError
from tabray.logs import logger
from tabray.models import DEFAULT_CATBOOST, DEFAULT_SUFFIX, FAMILIES
from tabray.models.family import FitTask, Trained
from tabray.models.network.family import NETWORK, TrainedNetwork, train_network
from tabray.models.trees.family import TrainedTrees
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


def keep_best_trials(run: RunContext, table: PreparedTable, search: Search) -> TrainedModels:
    """Saves each family's best model and the ensemble's others. The defaults are kept to score."""
    scheduler, models, defaults = search.scheduler, dict[str, Trained](), dict[str, str]()
    winners = {s.name: announce_best(run, s, scheduler.is_interrupted) for s in scheduler.searches}
    if chosen := scheduler.ensemble.chosen * scheduler.ensemble.pays:
        logger.info(f"The ensemble has {', '.join(trial.name for trial in chosen)}")
    for searched in scheduler.searches:
        if not (best := winners[family := searched.name]):
            continue
        trials = {_model_name(t, winners): t for t in (best, *chosen) if t.family == family}
        untuned = searched.ranking.defaults
        if untuned and scheduler.folder(untuned).exists():  # format 1 kept only the best networks
            name, is_whole = _model_name(untuned, winners), not search.trains_best_again
            # CatBoost's defaults are reported under their own name, even if they won.
            is_kept = name in trials and family != "catboost" and is_whole
            defaults[family] = name if is_kept else family + DEFAULT_SUFFIX
            trials[defaults[family]] = untuned
        for name, trial in trials.items():
            task = run.task(table, name)
            if name.endswith(DEFAULT_SUFFIX):
                task = replace(task, folder=run.folder.work / name)
            if searched.networks and name == family:
                models[name] = _keep_network(task, search, searched.networks, trial)
            else:
                settings = searched.space.settings(trial)
                models[name] = FAMILIES[family].save(task, settings, scheduler.folder(trial))
        run.cpu.charge(family)
    if isinstance(default := models.get(DEFAULT_CATBOOST), TrainedTrees):
        models[DEFAULT_CATBOOST] = replace(default, title="The default CatBoost")
    ensemble = tuple(_model_name(trial, winners) for trial in chosen)
    has_room = chosen or scheduler.ensemble.has_room_for([*filter(None, winners.values())])
    ships_blend = None if has_room else False
    if chosen and not search.trains_best_again:  # or its gain was over a weaker network
        ships_blend = True
    return TrainedModels(models, ensemble, defaults, ships_blend, dict(_cut_short(search)))


def _cut_short(search: Search) -> Iterator[tuple[str, str]]:
    for searched in search.scheduler.searches:
        if trial := searched.ranking.cut_while_ahead:
            title = "The network" if searched.networks else NAMES[searched.name]
            reason = f"trial {trial.number} was ahead of all others when it ran out of time"
            yield searched.name, f"{title} was held back: {reason}."


def _model_name(trial: TrialRecord, winners: Mapping[str, TrialRecord | None]) -> str:
    return trial.family if trial == winners[trial.family] else trial.name


def announce_best(
    run: RunContext, searched: FamilySearch, is_interrupted: bool
) -> TrialRecord | None:
    """Logs and returns the winner. A baseline has none if Ctrl-C came before its turn."""
    title = NAMES[searched.name]
    if best := searched.ranking.winner:
        if best.role != DEFAULTS:
            logger.info(f"The best {title} is trial {best.number}")
        elif was_searched(searched.records, searched.name):
            logger.info(f"No {title} trial finished ahead of the defaults")
        else:
            logger.info(f"Nothing was searched: no {title} but the default ran for long enough")
    elif not is_interrupted:
        raise InputError(
            f"No {title} trial gave a model. If they diverged, lower the learning rate; "
            f"otherwise {run.folder.log} has the reason."
        )
    elif searched.is_network:
        raise KeyboardInterrupt
    return best


def _keep_network(
    task: FitTask, search: Search, space: NetworkSpace, best: TrialRecord
) -> TrainedNetwork:
    """Saves the trial's network, or the same trained again in full if that is no worse."""
    config, trial = space.settings(best), search.scheduler.folder(best)
    limit = Limit(search.scheduler.schedule.deadline, search.scheduler.interruption)
    weights, notes = trial, tuple[str, ...]()
    if search.trains_best_again and not limit.is_reached():
        full = space.settings(best, fidelity=1.0)
        checkpoints, notes = train_network(replace(task, limit=limit), full)
        if best_of(checkpoints.history()).loss <= best.loss:
            config, weights = full, checkpoints.root
    network = NETWORK.save(task, config, weights)
    if space.fidelity < 1 and weights == trial:
        reason = f"The network is a trial's, which ran {space.fidelity:.1%} of its epochs."
        network = replace(network, limits=(*network.limits, reason))
    return replace(network, notes=notes)
