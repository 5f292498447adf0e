"""`tabray search`: the best network that the trials find, against CatBoost."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from tabray.embeddings.store import TableShape
from tabray.errors import InputError
from tabray.search.choices import check_column_names
from tabray.search.space import read_space
from tabray.search.suggestions import Suggestions
from tabray.training.plan import size
from tabray.workflows.contest import Contest
from tabray.workflows.engine import Engine
from tabray.workflows.engines import check_workers, open_ray_engine
from tabray.workflows.job import Job
from tabray.workflows.run_folder import claim
from tabray.workflows.sources import open_sources

DEFAULT_TRIALS = 20
_BASELINE_SHARE = 0.35  # of what is left of the budget once the table is prepared
_CLOSING_SECONDS = 15.0  # scoring, and stopping Ray
_WORKER_START_SECONDS = 25.0


def search(job: Job, say: Callable[[str], None]) -> dict[str, Any]:
    deadline = time.time() + (job.run.budget or math.inf) - _CLOSING_SECONDS
    if job.run.engine == "local":
        raise InputError("A search runs on Ray. Drop --engine local, or use `tabray fit`.")
    space, sources = read_space(job.run.space), open_sources(job)
    check_column_names(space.named, [*sources.features, *job.table.ignore])
    check_workers(job)
    with claim(job.paths.out) as folder, open_ray_engine(job, folder, say) as engine:
        from tabray.cluster.tune import SearchLimits, TrialFolders, best_trial, run_trials

        contest = Contest(job, sources, folder, engine, space.most_combinations)
        dimensions = space.dimensions(contest.data.profile, job.choices)
        suggestions = Suggestions(contest.defaults, job.choices, dimensions)
        n_trials = job.run.trials or (None if job.run.budget else DEFAULT_TRIALS)
        tables = suggestions.recipe({}).tables(contest.data.profile)
        at_once = _trials_that_fit(tables, engine.resources.trials_at_once(n_trials), engine)
        # A trial is the very run that one worker would repeat, so its weights are kept instead.
        refits = job.run.needs_processes
        trials_end = deadline - _WORKER_START_SECONDS * refits
        spare = max(1.0, trials_end - time.time())
        contest.train_catboost(spare * _BASELINE_SHARE if job.run.budget else None)

        engine.say(f"Searching {len(dimensions)} settings")
        final_cpus = job.run.workers * engine.resources.for_each(job.run.workers)["CPU"]
        limits = SearchLimits(n_trials, at_once, trials_end, final_cpus if refits else None)
        folders = TrialFolders(folder.trials, folder.work / "trials")
        with contest.charging("network"):
            study = run_trials(contest.data, suggestions, limits, job.run.seed, folders, engine)
        number, parameters = best_trial(study)
        engine.say(f"Trial {number} is the best" if number else "No trial beat the defaults")
        begun = folders.checkpoints_of(number)
        contest.train_network(suggestions.recipe(parameters), deadline, begun)
        return contest.finish(sum(trial.state.is_finished() for trial in study.trials))


def _trials_that_fit(tables: Sequence[TableShape], most: int, engine: Engine) -> int:
    n_bytes = sum(table.n_bytes for table in tables)
    for at_once in range(most, 0, -1):
        if n_bytes <= (room := engine.memory(at_once).room):
            return at_once
    raise InputError(
        f"A trial holds all its embeddings in one process. They need {size(n_bytes)}, and there is "
        f"room for {size(room)}. Search with smaller sizes (--set categorical.dim=N), or use "
        "`tabray fit`, which spreads them over --workers or --servers."
    )
