"""Adds to the saved model the background that `explain` needs."""

from tabray.engine.protocol import run_one
from tabray.features.block import Block
from tabray.models.background import N_CANDIDATES, choose_background, features_of, read_background
from tabray.models.saved import SavedModel
from tabray.pipeline.run import RunContext
from tabray.preprocess.encode import PreparedTable


def save_background(
    run: RunContext, table: PreparedTable, earlier: SavedModel | None = None
) -> None:
    """Chooses among validation rows, whose targets are in no statistic, as new rows' are not.

    An update may have few, so the earlier background is among the candidates.
    """
    model, valid, old = run.model, table.data.valid, earlier and read_background(earlier)

    def save() -> None:
        saved = SavedModel(model.folder)
        new = features_of(valid.sample(N_CANDIDATES))
        candidates = Block.concatenate([new, old]) if old else new
        model.write_background(choose_background(saved, candidates))
        model.write_manifest(saved.manifest)

    run_one(run.engine, save)
