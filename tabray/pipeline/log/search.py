"""A search on a log: the towers' trials run on Tune, and each baseline has tuned itself."""

import time
from dataclasses import replace
from typing import cast

from tabray.config.ensemble import EnsembleSettings
from tabray.formats.records import identity
from tabray.models import DEFAULT_SUFFIX
from tabray.models.recommenders.family import Fitted
from tabray.models.recommenders.network import TOWERS
from tabray.models.saved import ListSpec
from tabray.pipeline.best_trials import announce_best
from tabray.pipeline.log.score import ListScores, best_model
from tabray.pipeline.next_steps import predicting_step, resuming_step
from tabray.pipeline.run import RunContext
from tabray.pipeline.search_summary import search_notes
from tabray.pipeline.tune import (
    Extensions,
    Search,
    announce_trials,
    open_studies,
    resume_study,
    trials_that_fit,
)
from tabray.preprocess.log import PreparedLog
from tabray.report.search_result import Gain, SearchSummary
from tabray.retrieval.config import TowerConfig
from tabray.training.config import NetworkConfig
from tabray.training.job import Limit
from tabray.tuning.ensemble import TrialEnsemble
from tabray.tuning.family_spaces import TowerSpace
from tabray.tuning.scheduler import Schedule, TrialScheduler
from tabray.tuning.space import Space
from tabray.tuning.suggestions import Suggestions, spelled_out

DEFAULT_NETWORK = "network" + DEFAULT_SUFFIX
_BASELINES_SHARE = 0.5  # of the budget, at most
_MARGIN = 0.01  # of 1 - NDCG, by which a trial must lag to be stopped


def baselines_limit(deadline: float) -> Limit:
    return Limit(time.time() + _BASELINES_SHARE * (deadline - time.time()))


def open_log_search(
    run: RunContext,
    log: PreparedLog,
    config: TowerConfig,
    space: Space,
    deadline: float,
    extensions: Extensions,
) -> Search:
    """Opens the network's study, and shares the machines out between its trials."""
    job, data, folder = run.job, log.data, run.folder
    n_at_once, room = trials_that_fit(run, sum(t.n_bytes for t in config.tables(data.profile)))
    defaults = spelled_out(NetworkConfig(config.items), {}) | spelled_out(config, {})
    dimensions = {
        path: dimension
        for side in (data.profile, data.items)
        for path, dimension in space.dimensions(side, job.overrides, defaults, 0).items()
    }
    # The item's size is `network.width`, and only a log with times has any to fade or encode.
    moot = [("columns", log.summary.item, "dim")] + [("towers", "half_life")] * (
        not data.profile.time
    )
    dimensions = {path: dimension for path, dimension in dimensions.items() if path not in moot}
    towers = TowerSpace("network", Suggestions(defaults, dimensions), config, data.profile, room)
    (search,) = open_studies(run, space, [towers], _MARGIN, extensions)
    resume_study(run, search, log.identity, identity(config, sorted(dimensions.items())))

    folders = (folder.trials / "models", folder.work / "trials")
    none = TrialEnsemble(None, folders[0], EnsembleSettings(max_models=1))
    schedule = Schedule(n_at_once, deadline)
    scheduler = TrialScheduler([search], none, schedule, job.options.seed, folders, data.error_name)
    announce_trials(run, space, scheduler)
    share = run.engine.resources.for_each(n_at_once * job.options.trial_workers)
    return Search(scheduler, share, False, extensions.callbacks)


def keep_best_towers(run: RunContext, log: PreparedLog, search: Search) -> dict[str, Fitted]:
    """Saves the best trial's network, and beside the model the defaults', to be compared with."""
    scheduler, (searched,), models = search.scheduler, search.scheduler.searches, {}
    best = announce_best(run, searched, scheduler.is_interrupted)
    for name, trial in (("network", best), (DEFAULT_NETWORK, searched.ranking.defaults)):
        if trial:
            task = run.task(log, name)
            task = task if name == "network" else replace(task, folder=run.folder.work / name)
            config = cast(TowerConfig, searched.space.settings(trial))
            models[name] = TOWERS.save(task, config, scheduler.folder(trial))
    run.cpu.charge("network")
    return models


def summarise_log_search(
    run: RunContext, search: Search, spec: ListSpec, valid: ListScores, test: ListScores
) -> SearchSummary:
    """The gain is against what `fit` would have shipped: a baseline, or the default network."""
    (searched,), gain = search.scheduler.searches, None
    trials, winner = [trial for trial in searched.records if trial.counts], searched.ranking.winner
    assert winner is not None
    if DEFAULT_NETWORK in valid.by_user:
        names = [DEFAULT_NETWORK if name == "network" else name for name in spec.models]
        untuned = best_model(valid, names)
        gain = Gain(**vars(test.lead(spec.shipped, untuned)), defaults=test.figures[untuned])
    is_done = searched.has_converged or searched.is_exhausted
    return SearchSummary(
        trials=trials,
        best_trials={"network": [winner.number]},
        weights={winner.name: float(spec.shipped == "network")},
        error_name=search.scheduler.error_name,
        gain=gain,
        next_step=predicting_step(run.job) if is_done else resuming_step(run.job, len(trials)),
        cpu_seconds={"network": sum(trial.cpu_seconds for trial in searched.records)},
        notes=tuple(search_notes(search, trials, ["network"])),
    )
