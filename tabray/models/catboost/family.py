"""CatBoost on the same rows, ids and time features as the network.

It always trains on the CPU. On a GPU it has other defaults and takes no callbacks, so nothing could
stop it in time, and a model tuned on one device would be refitted on another.
"""

import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.features.runs import owners_of, run_starts
from tabray.formats.records import stored_as
from tabray.machine.hardware import current_threads
from tabray.models.trees.boosting import (
    PATIENCE,
    Boosting,
    Stage,
    TargetRows,
    TreeMonitor,
    TreeSettings,
    numeric_columns,
)
from tabray.models.trees.family import BoostedTrees
from tabray.objectives.quantile import middle_of
from tabray.scoring.truth import GroundTruth
from tabray.table.ids import NULL_HASH
from tabray.training.config import Overrides

# By default an id gets a statistic for each class and a leaf a Newton step, so a tree's time grows
# as the square of the classes: a minute for 300 of them on 14,000 rows. No cap could hold.
_FOR_MANY_CLASSES = {
    "simple_ctr": ["Counter"],
    "combinations_ctr": ["Counter"],
    "leaf_estimation_method": "Gradient",
    "leaf_estimation_iterations": 1,
    "learning_rate": 1.0,
}
_RANKER = "YetiRank"  # what `CatBoostRanker` trains by default
_LIST_ROWS = 64  # of a longer query, at a time: the ranker's time grows as their square
_EVERY_TEXT = "a b"  # CatBoost refuses a column in which no word or pair is frequent


@stored_as("CatBoostSettings")
@dataclass(frozen=True)
class CatBoostSettings(TreeSettings):
    """The `catboost` settings."""

    max_classes: int = 32  # beyond which its trees are simpler
    # CatBoost's own, at its defaults.
    depth: int = 6
    l2_leaf_reg: float = 3.0
    random_strength: float = 1.0
    one_hot_max_size: int = 2
    permutation_count: int = 4
    max_ctr_complexity: int = 4  # the most columns in a combination

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, max_classes=(2, 1000), depth=(1, 16), l2_leaf_reg=(0, 1e9))
        require_range(self, random_strength=(0, 1e9), one_hot_max_size=(1, 255))
        require_range(self, permutation_count=(1, 64), max_ctr_complexity=(1, 15))


class CatBoostFamily(BoostedTrees):
    """The baseline that the verdict is against."""

    name, title, suffix = "catboost", "CatBoost", ".cbm"
    sections: Mapping[str, type] = {"catboost": CatBoostSettings}
    search_space = Path(__file__).with_name("space.yaml")

    def library_errors(self) -> tuple[type[Exception], ...]:
        from catboost import CatBoostError

        return (CatBoostError,)

    def settings(self, profile: Profile, overrides: Overrides) -> TreeSettings:
        # Its target statistics know an amount only as high or low, and lag behind a drift. An id
        # with few values then does better one-hot, and its own default would be easy to beat.
        if profile.time or any(label.task == "regression" for label in profile.labels):
            overrides = {("catboost", "one_hot_max_size"): 64, **overrides}
        return super().settings(profile, overrides)

    def other_limits(self, label: Label, settings: CatBoostSettings) -> dict[str, str]:
        if (n_classes := len(label.shares)) <= settings.max_classes:
            return {}
        return {"max_classes": f"for {n_classes} classes, it grew simpler and quicker trees"}

    def inputs(self, block: Block, profile: Profile) -> Any:
        return _as_pool(block, profile)

    def boost(self, boosting: Boosting, valid: TargetRows, monitor: TreeMonitor) -> float:
        from catboost import CatBoost

        boosting, valid = _for_update(boosting, boosting.train), _for_update(boosting, valid).train
        train = _labelled_pool(boosting.train, boosting.profile)
        held_out = _labelled_pool(valid, boosting.profile)
        # CatBoost would lower its learning rate for a higher cap on trees. So it is asked which
        # rate it picks by default, by a fit that is stopped after one tree.
        stump = CatBoost({**_default_parameters(boosting), "depth": 1})
        _fit(stump, train, held_out, lambda info: False)
        rate = min(1.0, stump.get_all_params()["learning_rate"] * boosting.settings.rate_factor)
        actual = np.asarray(held_out.get_label(), np.float64)
        as_loss = boosting.label.objective.from_catboost(actual, held_out.get_weight())
        parameters = _parameters(boosting, rate) | {"early_stopping_rounds": PATIENCE}
        if boosting.label.metric:
            parameters["eval_metric"] = _ValidationError(
                replace(monitor.truth, label=boosting.label)
            )

        def goes_on(info: Any) -> bool:
            curves = info.metrics["validation"]
            if boosting.label.metric:
                return monitor.goes_on(curves[_ValidationError.__name__][-1])
            return monitor.goes_on(as_loss(next(iter(curves.values()))[-1]))

        model = CatBoost(parameters)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(Failed to|Can't) optimi?ze")  # a metric, with Numba
            _fit(model, train, held_out, goes_on)
        model.save_model(str(boosting.file))
        return rate

    def boost_again(self, boosting: Boosting, n_trees: int, rate: float | None) -> None:
        from catboost import CatBoost

        boosting = _for_update(boosting, boosting.train)
        # It is stopped, not told the number: for few iterations it would change its own defaults.
        model = CatBoost(_parameters(boosting, rate))
        train = _labelled_pool(boosting.train, boosting.profile)
        _fit(model, train, None, lambda info: bool(info.iteration < n_trees))
        model.save_model(str(boosting.file))

    def load_stage(self, file: Path) -> Stage:
        from catboost import CatBoost

        return _Trees(CatBoost().load_model(str(file)))


@dataclass(frozen=True)
class _Trees:
    model: Any

    def scores(self, block: Block, inputs: Any) -> np.ndarray:
        raw = self.model.predict(inputs, "RawFormulaVal", thread_count=current_threads())
        return raw.reshape(len(block), -1)


@dataclass(frozen=True)
class _AfterEachTree:
    after_iteration: Callable[[Any], bool]  # whether to go on


@dataclass
class _ValidationError:
    """`--metric` for CatBoost. Its own metrics would take a count's log for the prediction."""

    truth: GroundTruth

    def evaluate(self, scores: Any, targets: Any, weights: Any) -> tuple[float, float]:
        if len(targets) != len(self.truth.targets):  # the training rows, which decide nothing
            return 0.0, 1.0
        return self.truth.error(np.column_stack(scores)), 1.0

    def get_final_error(self, error: float, weight: float) -> float:
        return error

    def is_max_optimal(self) -> bool:
        return False


def _fit(model: Any, train: Any, held_out: Any, goes_on: Callable[[Any], bool]) -> None:
    """Raises a Ctrl-C that comes just before a callback, which CatBoost takes for a normal stop."""
    swallowed: list[BaseException] = []

    def keep(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            swallowed.append(unraisable.exc_value)
        else:
            before(unraisable)

    before, sys.unraisablehook = sys.unraisablehook, keep
    try:
        model.fit(train, eval_set=held_out, callbacks=[_AfterEachTree(goes_on)])
    finally:
        sys.unraisablehook = before
    if swallowed:
        raise swallowed[0]


def _for_update(boosting: Boosting, rows: TargetRows) -> Boosting:
    """The boosting of these rows. CatBoost cannot go on from the scores of several quantiles.

    So an update's trees learn the middle one, and move the others with it.
    """
    if rows.start is None or len(levels := boosting.label.quantiles) < 2:
        return replace(boosting, train=rows)
    at = middle_of(levels)
    label = replace(boosting.label, quantiles=(levels[at],), offsets=())
    return replace(boosting, label=label, train=replace(rows, start=rows.start[:, [at]]))


def _default_parameters(boosting: Boosting) -> dict[str, Any]:
    """The parameters under which CatBoost picks the learning rate itself."""
    has_many_classes = len(boosting.label.shares) > boosting.settings.max_classes
    is_ranker = boosting.profile.fields.query is not None
    return {
        "loss_function": _RANKER if is_ranker else boosting.label.objective.catboost,
        "random_seed": boosting.seed,
        "thread_count": boosting.threads,
        "has_time": boosting.profile.time is not None,
        "allow_writing_files": False,
        "logging_level": "Silent",
        **(_FOR_MANY_CLASSES if has_many_classes else {}),
    }


def _parameters(boosting: Boosting, rate: float | None) -> dict[str, Any]:
    """All parameters. One at its default is left out, as CatBoost adapts those it is not given."""
    defaults, of_tabray = vars(CatBoostSettings()), {*vars(TreeSettings()), "max_classes"}
    settings = vars(boosting.settings)
    changed = {k: v for k, v in settings.items() if k not in of_tabray and v != defaults[k]}
    chosen = {"learning_rate": rate, "iterations": boosting.settings.max_trees, **changed}
    return _default_parameters(boosting) | chosen


def _as_pool(block: Block, profile: Profile, actual: Any = None, weights: Any = None) -> Any:
    """Ids become categorical features and bags become text, as the hashes that the network sees."""
    from catboost import Pool

    ids = [hashes.astype(np.int64) for hashes in block.hashes.T]
    texts = [_as_text(block.bags[:, span]) for span in profile.fields.bag_spans.values()]
    return Pool(
        pd.DataFrame(dict(enumerate([*ids, *texts, *numeric_columns(block, profile)]))),
        actual,
        weight=weights,
        cat_features=list(range(len(ids))),
        text_features=list(range(len(ids), len(ids) + len(texts))),
        thread_count=current_threads(),
    )


def _labelled_pool(rows: TargetRows, profile: Profile) -> Any:
    if (queries := rows.block.query) is None:
        pool = _as_pool(rows.block, profile, rows.actual, rows.weights)
    else:
        starts, grades = run_starts(queries), rows.actual - rows.actual.min()
        starts = run_starts(
            queries, (np.arange(len(queries)) - starts[owners_of(starts)]) // _LIST_ROWS
        )
        pool = _as_pool(rows.block, profile, grades / (grades.max() or 1))
        pool.set_group_id(owners := owners_of(starts))
        if rows.weights is not None:
            pool.set_group_weight((np.bincount(owners, rows.weights) / np.diff(starts))[owners])
    if rows.start is not None:
        pool.set_baseline(rows.start)
    return pool


def _as_text(hashes: np.ndarray) -> np.ndarray:
    is_filled = hashes != NULL_HASH
    words = pa.array(hashes[is_filled].astype(np.uint32)).cast(pa.large_string())
    lists = pa.LargeListArray.from_arrays(np.append(0, is_filled.sum(axis=1).cumsum()), words)
    joined = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    return pc.utf8_replace_slice(joined, 0, 0, f"{_EVERY_TEXT} ").to_numpy(zero_copy_only=False)


CATBOOST = CatBoostFamily()
