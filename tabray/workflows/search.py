"""`tabray search`: the best network that the trials find, against the best CatBoost."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tabray.errors import InputError
from tabray.models.catboost_fit import catboost_bytes
from tabray.report.progress import trial_reporter
from tabray.training.job import Limit
from tabray.training.plan import size
from tabray.tuning.candidates import front_of
from tabray.tuning.choices import check_column_names
from tabray.tuning.director import Director, Schedule
from tabray.tuning.space import read_space
from tabray.workflows.contest import Contest
from tabray.workflows.engines import check_workers, open_ray_engine
from tabray.workflows.job import Job
from tabray.workflows.outcome import Outcome
from tabray.workflows.resuming import as_it_was_begun
from tabray.workflows.run_folder import claim
from tabray.workflows.sides import candidates_of, open_sides
from tabray.workflows.sources import open_sources
from tabray.workflows.winners import announce_winner, keep_catboosts, keep_network

if TYPE_CHECKING:
    from tabray.cluster.engine import RayEngine

_CLOSING_SECONDS = 20.0  # scoring, the report, and stopping Ray
_WORKER_START_SECONDS = 25.0
_BEFORE_REFIT = 0.55  # of the budget
_SPEED_UP = 0.65  # of the ideal, on more CPUs


def search(job: Job, say: Callable[[str], None]) -> dict[str, Any]:
    run, share_of_time = job.run, _BEFORE_REFIT if job.run.refit else 1
    deadline = time.time() + (run.budget or math.inf) * share_of_time - _CLOSING_SECONDS
    if run.engine == "local":
        raise InputError("A search runs on Ray. Drop --engine local, or use `tabray fit`.")
    space, sources = read_space(run.space), open_sources(job)
    named = [*space.named, *(path for start in space.starts for path in start)]
    check_column_names(named, [*sources.features, *job.table.ignore])
    check_workers(job)
    with claim(job.paths.out, run.resume) as folder, open_ray_engine(job, folder, say) as engine:
        from tabray.cluster.places import Places
        from tabray.cluster.tune import run_trials

        job = as_it_was_begun(job, folder.trials, "*.journal", say)
        contest = Contest(job, sources, folder, engine, space.most_combinations(job.choices))
        front = contest.learn_sizes(
            Limit(time.time() + (deadline - time.time()) / 3), folder.trials
        )
        for pattern in space.unmatched(contest.data.profile):
            say(f'Warning: the rule with match "{pattern}" in {run.space} selects no column')
        n_places, room = _places_that_fit(job, contest, engine)
        share = engine.resources.for_each(n_places * run.trial_workers)
        networks, catboosts = candidates = candidates_of(job, space, contest, room)
        sides = open_sides(job, space, contest, candidates, folder)

        refits = networks.fidelity < 1 or run.needs_processes
        final_cpus = run.workers * engine.resources.for_each(run.workers)["CPU"]
        pace = min(1.0, run.trial_workers * share["CPU"] / final_cpus / _SPEED_UP)
        most = (deadline - time.time()) / 2

        def reserve(seconds: float) -> float:
            return refits * min(most, _WORKER_START_SECONDS + seconds * pace / networks.fidelity)

        folders = (folder.trials / "models", folder.work / "trials")
        schedule = Schedule(n_places, deadline, reserve)
        director = Director(sides, schedule, run.seed, folders, trial_reporter(say))
        n_earlier = sum(trial.state != "lost" for trial in sides[0].trials.records)
        after = f", after {n_earlier} earlier trials" if n_earlier else ""
        say(f"Searching {len(networks.suggestions.paths)} settings, {n_places} at a time{after}")
        places = Places(n_places, run.trial_workers, share, folder.work / "train")
        with _first_ctrl_c(director, say):
            run_trials(director, contest.data, places, folder.trials)
            winners = {s.name: w for s in sides if (w := announce_winner(s, director, folder, say))}
            limit = Limit(deadline, director.interruption)
            refit_by = limit if refits and not limit.is_reached() else None
            network = keep_network(contest, networks, winners["network"], director, refit_by)
        tuned = default = None
        if best := winners.get("catboost"):
            tuned, default = keep_catboosts(catboosts, sides[1], best, director, folder)
        cpu_seconds: dict[str, float] = {
            side.name: contest.cpu_seconds.get(side.name, 0)
            + sum(r.cpu_seconds for r in side.records)
            for side in sides
        }
        trials = [t for side in sides for t in side.trials.records if t.state != "lost"]
        numbers: dict[str, int] = {name: trial.number for name, trial in winners.items()}
        front = front or front_of(trials)
        if director.is_interrupted:
            contest.forgo_refit()
        return contest.finish(Outcome(network, tuned, cpu_seconds, default, trials, numbers, front))


def _places_that_fit(job: Job, contest: Contest, engine: "RayEngine") -> tuple[int, int]:
    """How many trials run at once, and the bytes that each has for its embeddings."""
    run, data = job.run, contest.data
    n_bytes = sum(table.n_bytes for table in contest.recipe.tables(data.profile))
    of_catboost = catboost_bytes(data, job.catboost) * run.baseline
    for count in range(
        run.trials_at_once or engine.resources.trials_at_once(run.trial_workers), 0, -1
    ):
        memory = engine.memory(count * run.trial_workers)
        room = memory.room * run.trial_workers
        if n_bytes <= room and (count == 1 or count * of_catboost <= sum(memory.hosts)):
            return count, room
    raise InputError(
        f"A trial's embeddings need {size(n_bytes)}, and there is room for {size(room)}. Spread "
        "them over more --trial-workers, search with smaller sizes (--set sizes.max_mb=N), or use "
        "`tabray fit`, which can hold them on --servers."
    )


@contextmanager
def _first_ctrl_c(director: Director, say: Callable[[str], None]) -> Iterator[None]:
    """Ends the trials and keeps the best so far. A second one ends the command."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        director.interrupt()
        say("Keeping the best so far, once the trials have stopped. Ctrl-C again gives up")

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
