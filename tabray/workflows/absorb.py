"""Adds an update's rows to what a saved model knows of each id: statistics and embeddings."""

from dataclasses import replace
from functools import partial

from tabray.features import tally
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.models.embedding_step import Gradients, embedding_gradients
from tabray.models.growth import write_grown, write_moved
from tabray.models.network_model import NetworkModel, load_totals
from tabray.models.saved import Saved
from tabray.storage import Location, move, remove_tree
from tabray.training.batches import SCORING_ROWS
from tabray.training.job import TrainingData
from tabray.training.recipe import Recipe
from tabray.workflows.encode import place_rows
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.tallies import gather_tallies


def absorb_rows(
    saved: Saved, rows: Rows, n_rows: int, max_ids: int, engine: Engine
) -> TrainingData:
    """The new rows, encoded with statistics over the old rows and themselves."""
    old, weights = saved.profile, saved.folder / NetworkModel.FOLDER

    def extend(index: int, new: tally.Tally) -> tally.Tally:
        key, (totals,) = old.keys[index], load_totals(weights, [index])
        n_added = 0 if key.capped else max(0, max_ids - key.n_values)
        return tally.absorb(totals, new, n_added, len(old.labels))

    keys = [key.key for key in old.keys]
    gathered = gather_tallies(rows, keys, old.labels, max_ids, engine, extend)
    grown = tuple(
        replace(new, typical_log_count=key.typical_log_count, capped=key.capped)
        for key, (new, _) in zip(old.keys, gathered, strict=True)
    )
    profile = replace(old, n_rows=n_rows, keys=grown, n_updates=old.n_updates + 1)
    return place_rows(rows, profile, tuple(handle for _, handle in gathered), engine)


def absorb_into_weights(
    saved: Saved, folder: Location, recipe: Recipe, data: TrainingData, seed: int, engine: Engine
) -> None:
    """Writes the old weights with rows for the new ids, and each id moved by its new rows."""
    old, profile, grown = saved.folder / NetworkModel.FOLDER, data.profile, folder.parent / "grown"
    remove_tree(folder)
    run_one(engine, partial(write_grown, old, grown, recipe, saved.profile, profile))
    if not (tables := recipe.tables(profile)) or not recipe.training.embedding_learning_rate:
        move(grown, folder)
        return
    whole = recipe.with_choices({("categorical", "dropout"): 0.0})

    def gradients(block: Block) -> list[Gradients]:
        tallies = [handle.get() for handle in data.tallies]
        model = NetworkModel(grown, profile, whole, whole.encodings.totals(profile, tallies))
        first_rows = data.train.block(0, min(len(data.train), SCORING_ROWS))
        return [embedding_gradients(model, tallies, first_rows, block, seed)]

    (summed,) = engine.gather(data.train, gradients, Gradients.merge)
    run_one(engine, lambda: write_moved(grown, folder, tables, summed.get().step()))
    remove_tree(grown)
