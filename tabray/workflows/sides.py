"""Sets up both sides' searches for a prepared table, from their journal if there is one."""

import math

from tabray.errors import naming
from tabray.tuning.candidates import CatBoosts, Networks
from tabray.tuning.journal import JOURNAL_FILE, drop_torn_line, open_journal
from tabray.tuning.side import SideSearch
from tabray.tuning.space import Space
from tabray.tuning.suggestions import Suggestions, spelled_out
from tabray.workflows.contest import Contest
from tabray.workflows.job import Job
from tabray.workflows.run_folder import RunFolder
from tabray.workflows.trainer import digest

_OTHER_DATA = (
    "Its trials ran on other rows: the table, its column options or --seed has changed since. "
    "Give the same again, or search into another --out."
)
_OTHER_SETTINGS = (
    "Its trials had another search space or other settings. Give the same --space, --config and "
    "--set again, or search into another --out."
)


def candidates_of(
    job: Job, space: Space, contest: Contest, room: int
) -> tuple[Networks, CatBoosts]:
    recipe, profile = contest.recipe, contest.data.profile
    settings = spelled_out(recipe, contest.catboost)
    dimensions = space.dimensions(profile, job.choices, settings, job.sizes.widest)
    for path, dimension in dimensions.items():
        if isinstance(dimension, tuple) and "semantic" in dimension:
            recipe.with_choices({path: "semantic"}).encodings.check()
    of_network, of_catboost = (
        Suggestions(settings, {p: d for p, d in dimensions.items() if (p[0] == "catboost") == its})
        for its in (False, True)
    )
    # From the recipe, where a `learned` of the user's has become a number.
    pinned = {p: settings[p] for p in job.choices if p[0] == "columns" and p in settings}
    fidelity = min(1.0, space.strategy.trial_rows / (recipe.training.epochs * profile.n_rows))
    networks = Networks(of_network, recipe, pinned, profile, job.sizes, room, fidelity)
    return networks, CatBoosts(of_catboost, contest.catboost)


def open_sides(
    job: Job,
    space: Space,
    contest: Contest,
    candidates: tuple[Networks, CatBoosts],
    folder: RunFolder,
) -> list[SideSearch]:
    run = job.run
    folder.trials.mkdir(exist_ok=True)
    drop_torn_line(folder.trials / JOURNAL_FILE)
    storage = open_journal(folder.trials / JOURNAL_FILE)
    margin = 1 / math.sqrt(len(contest.data.valid))
    n_trials = run.trials or (None if run.budget else space.strategy.trials)
    sides = [
        SideSearch(candidates[0], space, storage, run.seed, margin, n_trials, bool(run.trials))
    ]
    if run.baseline:
        sides.append(SideSearch(candidates[1], space, storage, run.seed, margin, None))
    networks = candidates[0]
    searched = [sorted(each.suggestions.dimensions.items()) for each in candidates]
    settings = digest(
        networks.recipe,
        networks.fidelity,
        job.sizes,
        contest.catboost,
        searched,
        space.strategy.bytes_price,
    )
    with naming(f"Cannot resume {folder.path}"):
        for side in sides:
            side.trials.resume(
                data=(contest.fingerprint, _OTHER_DATA), settings=(settings, _OTHER_SETTINGS)
            )
            side.repeats.resume()
    return sides
