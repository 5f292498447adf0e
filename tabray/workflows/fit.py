"""`tabray fit`: one network against CatBoost."""

from collections.abc import Callable
from typing import Any

from tabray.training.job import Limit
from tabray.workflows.contest import Contest
from tabray.workflows.engines import check_workers, open_engine
from tabray.workflows.job import Job
from tabray.workflows.outcome import Outcome
from tabray.workflows.resuming import as_it_was_begun
from tabray.workflows.run_folder import claim
from tabray.workflows.sources import open_sources


def fit(job: Job, say: Callable[[str], None]) -> dict[str, Any]:
    sources = open_sources(job)
    check_workers(job)
    with claim(job.paths.out) as folder, open_engine(job, sources, folder, say) as engine:
        job = as_it_was_begun(job, folder.checkpoints, "network/*", say)
        contest = Contest(job, sources, folder, engine)
        front = contest.learn_sizes(Limit())
        checkpoints = contest.train_network(contest.recipe)
        catboost = contest.train_catboost() if job.run.baseline else None
        network = contest.save_network(contest.recipe, checkpoints)
        return contest.finish(Outcome(network, catboost, contest.cpu_seconds, front=front))
