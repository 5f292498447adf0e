"""Takes each side's best trial into the run's model."""

from collections.abc import Callable
from dataclasses import replace

from tabray.errors import InputError
from tabray.models.catboost_fit import copy_catboost
from tabray.models.catboost_model import CatBoostModel
from tabray.report.trials import was_searched
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import best_of
from tabray.training.job import Limit
from tabray.tuning.candidates import CatBoosts, Networks
from tabray.tuning.director import Director
from tabray.tuning.records import DEFAULTS, Record
from tabray.tuning.side import SideSearch
from tabray.workflows.contest import Contest
from tabray.workflows.outcome import DEFAULT_CATBOOST, TrainedCatBoost, TrainedNetwork
from tabray.workflows.run_folder import RunFolder


def announce_winner(
    side: SideSearch, director: Director, folder: RunFolder, say: Callable[[str], None]
) -> Record | None:
    """CatBoost may be without one, if Ctrl-C came before its turn."""
    name = "network" if side.name == "network" else "CatBoost"
    if winner := side.standings.winner:
        if winner.role != DEFAULTS:
            say(f"The best {name} is trial {winner.number}")
        elif was_searched(side.trials.records, side.name):
            say(f"No {name} trial beat the defaults")
        else:
            say(f"Nothing was searched: only the default {name} ran")
    elif not director.is_interrupted:
        raise InputError(
            f"No {name} trial gave a model. If they diverged, lower the learning rate; "
            f"otherwise {folder.log} has the reason."
        )
    elif side.name == "network":
        raise KeyboardInterrupt
    return winner


def keep_network(
    contest: Contest, networks: Networks, best: Record, director: Director, refit_by: Limit | None
) -> TrainedNetwork:
    """The trial's own weights, unless it is trained again and that does not end up behind."""
    recipe = networks.settings(best.parameters, best.sizes)
    checkpoints, limits, notes = Checkpoints(director.folder(best)), [], []
    if refit_by is not None:
        full = networks.full_recipe(best.parameters, best.sizes)
        history = (refit := contest.train_network(full, refit_by)).history()
        if best_of(history).loss <= best.loss:
            recipe, checkpoints = full, refit
    if networks.fidelity < 1 and checkpoints.root == director.folder(best):
        limits.append(f"The network is a trial's, which ran {networks.fidelity:.1%} of its epochs.")
    if director.is_interrupted:
        notes.append("The search was interrupted. --resume continues it.")
    saved = contest.save_network(recipe, checkpoints)
    return replace(saved, limits=(*saved.limits, *limits), notes=(*saved.notes, *notes))


def keep_catboosts(
    catboosts: CatBoosts, side: SideSearch, best: Record, director: Director, folder: RunFolder
) -> tuple[TrainedCatBoost, TrainedCatBoost | None]:
    """The tuned one, and the default one if its trial gave a model."""

    def keep(trial: Record, name: str) -> TrainedCatBoost:
        fits = copy_catboost(director.folder(trial), folder.model / name)
        return TrainedCatBoost(catboosts.settings(trial.parameters, {}), fits)

    untuned = next((trial for trial in side.standings.ranked if trial.role == DEFAULTS), None)
    return keep(best, CatBoostModel.FOLDER), keep(untuned, DEFAULT_CATBOOST) if untuned else None
