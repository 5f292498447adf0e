"""Picks the kind of recommender for a run, and reads its candidates once."""

from collections.abc import Callable
from functools import partial

from tabray.errors import InputError
from tabray.models.recommenders.of_log import LogRecommender, read_candidates
from tabray.models.recommenders.of_table import LabelledItems, TableRecommender
from tabray.models.recommenders.recommender import ListOptions, Recommender, Warn
from tabray.models.saved import SavedModel
from tabray.table.source import Data


def recommender_for(
    saved: SavedModel, options: ListOptions, users: Data | None, items: Data | None, warn: Warn
) -> Callable[..., Recommender]:
    """A function from a saved model and a `warn` to the recommender, which an actor can call."""
    if saved.manifest.lists:
        csv = options.csv.of_another_table
        catalogue = None if items is None else read_candidates(saved, items, csv, warn)
        return partial(LogRecommender, options=options, items=catalogue)
    if items is None:
        raise InputError(
            "A run with a --target has no catalogue. Give its candidates with --items: a table of "
            "the item column and the item's other columns."
        )
    user = (candidates := LabelledItems.read(saved, users, items, options.csv, warn)).user
    if not (candidates.had or options.include_seen):
        warn(
            f'The run does not know which "{candidates.item}" each "{user}" had, so none is left '
            f"out. For that, fit with --query {user}."
        )
    return partial(TableRecommender, options=options, items=candidates)
