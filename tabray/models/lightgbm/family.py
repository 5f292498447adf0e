"""LightGBM with its own handling of categories, boosted on the gradients of tabray's objective."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tabray.errors import InputError, require_range
from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.models.lightgbm.stage import LightGbmStage, number_matrix
from tabray.models.trees.boosting import (
    PATIENCE,
    Boosting,
    Stage,
    TargetRows,
    TreeMonitor,
    TreeSettings,
)
from tabray.models.trees.family import BoostedTrees

_LEARNING_RATE = 0.05


@dataclass(frozen=True)
class LightGbmSettings(TreeSettings):
    """The `lightgbm` settings. Beyond those of all trees they are its own, at its defaults."""

    num_leaves: int = 31
    min_data_in_leaf: int = 20
    lambda_l2: float = 0.0
    feature_fraction: float = 1.0
    cat_smooth: float = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, num_leaves=(2, 131_072), min_data_in_leaf=(1, 10**9))
        require_range(self, lambda_l2=(0, 1e9), feature_fraction=(0.01, 1), cat_smooth=(0, 1e9))


class LightGbmFamily(BoostedTrees):
    """A baseline that is reported and may be shipped, but gives no verdict."""

    name, title, suffix = "lightgbm", "LightGBM", ".lightgbm.safetensors"
    sections: Mapping[str, type] = {"lightgbm": LightGbmSettings}
    search_space = Path(__file__).with_name("space.yaml")

    def library_errors(self) -> tuple[type[Exception], ...]:
        try:
            from lightgbm.basic import LightGBMError
        except ImportError as error:
            raise InputError(
                "LightGBM needs tabray's `lightgbm` extra. Install it with `pip install lightgbm`."
            ) from error
        return (LightGBMError,)

    def inputs(self, block: Block, profile: Profile) -> np.ndarray:
        return number_matrix(block, profile)

    def boost(self, boosting: Boosting, valid: TargetRows, monitor: TreeMonitor) -> float:
        stage, rate, losses = _new_stage(boosting), _rate(boosting), list[float]()

        def validate(scores: np.ndarray, _: Any) -> tuple[str, float, bool]:
            losses.append(monitor.truth.error(scores.reshape(len(valid.actual), -1)))
            return "loss", losses[-1], False

        held_out = _dataset(stage, valid, boosting, reference=stage.booster.train_set)
        stage.booster.add_valid(held_out, "valid")
        for n_trees in range(1, boosting.settings.max_trees + 1):
            _add_tree(stage, boosting)
            stage.booster.eval_valid(validate)
            n_best = 1 + int(np.argmin(losses))
            if not monitor.goes_on(losses[-1]) or n_trees - n_best >= PATIENCE:
                break
        stage.save(boosting.file, n_best)
        return rate

    def boost_again(self, boosting: Boosting, n_trees: int, rate: float | None) -> None:
        stage = _new_stage(boosting)
        for _ in range(n_trees):
            _add_tree(stage, boosting)
        stage.save(boosting.file, n_trees)

    def load_stage(self, file: Path) -> Stage:
        return LightGbmStage.load(file)


def _rate(boosting: Boosting) -> float:
    return min(1.0, _LEARNING_RATE * boosting.settings.rate_factor)


def _parameters(boosting: Boosting) -> dict[str, Any]:
    return {
        **{k: v for k, v in vars(boosting.settings).items() if k not in vars(TreeSettings())},
        "objective": "none",
        "metric": "none",
        "num_class": boosting.label.n_outputs,
        "learning_rate": _rate(boosting),
        "max_delta_step": 10,  # or a leaf of a rare class, with next to no curvature, runs away
        "seed": boosting.seed,
        "num_threads": boosting.threads,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "verbosity": -1,
    }


def _new_stage(boosting: Boosting) -> LightGbmStage:
    """A booster without trees. The first stage starts from the constant, and a later from zero."""
    from lightgbm import Booster

    train, constant = boosting.train, boosting.label.objective.constant
    vocabularies = [np.unique(hashes) for hashes in train.block.hashes.T]
    stage = LightGbmStage(vocabularies, constant if train.start is None else 0 * constant)
    return replace(stage, booster=Booster(_parameters(boosting), _dataset(stage, train, boosting)))


def _dataset(stage: LightGbmStage, rows: TargetRows, boosting: Boosting, **options: Any) -> Any:
    from lightgbm import Dataset

    start = np.tile(stage.start, (len(rows.actual), 1)) if rows.start is None else rows.start
    return Dataset(
        stage.matrix(rows.block, number_matrix(rows.block, boosting.profile)),
        rows.actual,
        init_score=start if start.shape[1] > 1 else start[:, 0],
        categorical_feature=list(range(len(stage.vocabularies))),
        params=_parameters(boosting),
        **options,
    )


def _add_tree(stage: LightGbmStage, boosting: Boosting) -> None:
    objective, train = boosting.label.objective, boosting.train
    weights = 1.0 if train.weights is None else train.weights[:, None]

    def derivatives(raw: np.ndarray, _: Any) -> tuple[np.ndarray, ...]:
        scores = raw.reshape(len(train.actual), -1)
        both = (objective.slopes(scores, train.actual), objective.curvatures(scores))
        return tuple((weights * values).reshape(raw.shape) for values in both)

    stage.booster.update(fobj=derivatives)


LIGHTGBM = LightGbmFamily()
