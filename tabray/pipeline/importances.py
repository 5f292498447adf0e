"""Measures what each column is worth to the saved network, and to what is shipped."""

from functools import partial

from tabray.engine.protocol import run_one
from tabray.models.importance import permutation_importances
from tabray.models.saved import SavedModel, models_of
from tabray.pipeline.run import RunContext
from tabray.preprocess.encode import PreparedTable

Importances = dict[str, dict[str, float]]  # for `network` and `best`, by field


def measure_importances(run: RunContext, table: PreparedTable) -> Importances:
    folder, valid = run.model.folder, table.data.valid

    def measure() -> Importances:
        saved = SavedModel(folder)
        n_models = len(models_of(saved.blends("best")) | {"network"})
        score = partial(saved.scores_of, ["network", "best"])
        return permutation_importances(saved.profile, valid, score, n_models)

    return run_one(run.engine, measure)
