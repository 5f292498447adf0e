"""`tabray search`: the best network that the trials find, against CatBoost."""

import math
import time
from collections.abc import Callable
from typing import Any

from tabray.errors import InputError
from tabray.search.choices import check_column_names
from tabray.search.space import read_space
from tabray.search.suggestions import Suggestions
from tabray.workflows.contest import Contest
from tabray.workflows.engines import check_workers, open_ray_engine
from tabray.workflows.job import Job
from tabray.workflows.run_folder import claim
from tabray.workflows.sources import open_sources

DEFAULT_TRIALS = 20
_BASELINE_SHARE = 0.35  # of what is left of the budget once the table is prepared
_CLOSING_SECONDS = 25.0  # starting Ray Train's workers, scoring and stopping Ray


def search(job: Job, say: Callable[[str], None]) -> dict[str, Any]:
    deadline = time.time() + (job.run.budget or math.inf)
    if job.run.engine == "local":
        raise InputError("A search runs on Ray. Drop --engine local, or use `tabray fit`.")
    space, sources = read_space(job.run.space), open_sources(job)
    check_column_names(space.named, [*sources.features, *job.table.ignore])
    check_workers(job)
    with claim(job.paths.out) as folder, open_ray_engine(job, folder, say) as engine:
        from tabray.cluster.tune import SearchLimits, run_trials

        contest = Contest(job, sources, folder, engine, space.most_combinations)
        dimensions = space.dimensions(contest.data.profile, job.choices)
        suggestions = Suggestions(contest.defaults, job.choices, dimensions)
        spare = max(1.0, deadline - _CLOSING_SECONDS - time.time())
        contest.train_catboost(spare * _BASELINE_SHARE if job.run.budget else None)

        engine.say(f"Searching {len(dimensions)} settings")
        limits = SearchLimits(
            n_trials=job.run.trials or (None if job.run.budget else DEFAULT_TRIALS),
            deadline=deadline - _CLOSING_SECONDS,
            final_cpus=job.run.workers * engine.resources.for_each(job.run.workers)["CPU"],
        )
        with contest.charging("network"):
            study = run_trials(
                contest.data, suggestions, limits, job.run.seed, folder.trials, engine
            )
        if any(trial.state.name == "COMPLETE" for trial in study.trials):
            engine.say(f"Trial {study.best_trial.number} is the best")
            parameters = study.best_params
        else:
            engine.say("No trial finished, so the defaults stand")
            parameters = {}
        contest.train_network(suggestions.recipe(parameters), deadline)
        return contest.finish(sum(trial.state.is_finished() for trial in study.trials))
