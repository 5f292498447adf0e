"""The baseline: CatBoost on the same rows, ids and time features."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.catboost_pool import as_pool
from tabray.models.documents import read_document, reading, write_document
from tabray.storage import Location, copy_file, fetched, writing
from tabray.table.hashing import uniform
from tabray.training.batches import row_bytes
from tabray.training.job import Limit, TrainingData

_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}
_PATIENCE = 100
_COPIES = 8  # of its rows
_FITS_FILE = "fits.json"
_OWN_SETTINGS = ("rate_factor", "max_trees", "max_rows", "max_seconds")


@dataclass(frozen=True)
class CatBoostSettings:
    rate_factor: float = 1.0  # times the learning rate that CatBoost picks for the table
    max_trees: int = 5000
    max_rows: int = 5_000_000
    max_seconds: float | None = None  # over all targets
    # CatBoost's own, at its defaults.
    depth: int = 6
    l2_leaf_reg: float = 3.0
    random_strength: float = 1.0
    one_hot_max_size: int = 2
    permutation_count: int = 4
    max_ctr_complexity: int = 4  # the most columns in a combination

    def __post_init__(self) -> None:
        require_range(
            self,
            rate_factor=(0.001, 1000),
            max_trees=(1, 10**6),
            max_rows=(10, 10**10),
            max_seconds=(0, 10**9),
            depth=(1, 16),
            l2_leaf_reg=(0, 1e9),
            random_strength=(0, 1e9),
            one_hot_max_size=(1, 255),
            permutation_count=(1, 64),
            max_ctr_complexity=(1, 15),
        )

    @property
    def changed(self) -> dict[str, Any]:
        """The rest is left to CatBoost, whose defaults depend on what it was told."""
        defaults = vars(CatBoostSettings())
        return {k: v for k, v in vars(self).items() if k not in _OWN_SETTINGS and v != defaults[k]}


@dataclass(frozen=True)
class CatBoostFit:
    """One target's."""

    loss: float  # on the validation rows
    curve: list[float]  # that loss after each tree
    limits: list[str]  # how it was held back, if it was
    is_cut: bool = False  # by the `Limit`


@dataclass(frozen=True)
class _Fits:
    fits: list[CatBoostFit]


def save_fits(folder: Location, fits: list[CatBoostFit]) -> None:
    write_document(folder / _FITS_FILE, _Fits(fits))


def copy_catboost(source: Location, folder: Location) -> list[CatBoostFit]:
    """Copies the models that `save_fits` was told of, and returns their fits."""
    copy_stages(source, folder)
    return read_document(source / _FITS_FILE, _Fits).fits


def copy_stages(source: Location, folder: Location) -> None:
    folder.mkdir(parents=True)
    for file in source.glob("*.cbm"):
        copy_file(file, folder / file.name)


def catboost_bytes(data: TrainingData, settings: CatBoostSettings) -> int:
    """About what a fit holds in memory."""
    return _COPIES * min(len(data.train), settings.max_rows) * row_bytes(data.train)


def fit_catboost(
    folder: Location,
    data: TrainingData,
    settings: CatBoostSettings,
    seed: int,
    report: Callable[[int, int, float], None],
    limit: Limit,
    threads: int,
    has_gpu: bool = False,
) -> list[CatBoostFit]:
    """Train and save one model for each target. The only step that collects the rows.

    In an update, `folder` holds the earlier stages, and the new one starts from their scores.
    After each tree, `report` gets the target's index, the trees and the validation loss.
    """
    from catboost import CatBoost

    profile, started = data.profile, time.time()
    allowed = math.inf if settings.max_seconds is None else settings.max_seconds
    allowed = min(allowed, limit.deadline - started)
    train, valid = _collect(data.train, profile, settings.max_rows, seed), data.valid.block()
    folder.mkdir(parents=True, exist_ok=True)
    fits, stage = [], profile.n_updates
    earlier = CatBoostModel(folder, replace(profile, n_updates=stage - 1)) if stage else None
    for index, label in enumerate(profile.labels):
        parameters = {
            "loss_function": _LOSSES[label.task],
            "random_seed": seed,
            "thread_count": threads,
            "has_time": profile.time is not None,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        train_pool, valid_pool = (
            _labelled_pool(b, profile, index, earlier) for b in (train, valid)
        )
        # CatBoost would lower its learning rate for a higher cap on trees. So it is asked which
        # rate it picks by default, by a fit that is stopped after one tree.
        probe = CatBoost({**parameters, "depth": 1})
        probe.fit(train_pool, eval_set=valid_pool, callbacks=[_Watch(Limit(-math.inf))])
        rate = min(1.0, probe.get_all_params()["learning_rate"] * settings.rate_factor)

        own_limit = replace(limit, deadline=started + allowed * (index + 1) / len(profile.labels))
        watch = _Watch(own_limit, partial(report, index), label.scale)
        parameters |= {"learning_rate": rate, "iterations": settings.max_trees}
        parameters |= {"early_stopping_rounds": _PATIENCE, **settings.changed}
        # On a GPU it takes no callbacks, so nothing could stop it.
        may_use_gpu = has_gpu and math.isinf(allowed) and limit.marker is None
        model = _fit_on_gpu(parameters, train_pool, valid_pool, watch) if may_use_gpu else None
        if model is None:
            model = CatBoost(parameters).fit(train_pool, eval_set=valid_pool, callbacks=[watch])
        with writing(folder / _file_name(index, stage)) as local:
            model.save_model(str(local))

        limits, n_trees = [], len(watch.curve)
        if len(train) < len(data.train):
            limits.append(f"it saw a sample of {len(train):,} of the training rows")
        if is_early := n_trees - model.tree_count_ < _PATIENCE:
            cause = "its cap" if n_trees == settings.max_trees else "its share of the time"
            limits.append(f"it was stopped by {cause} at {n_trees:,} trees, maybe too early")
        is_cut = is_early and n_trees < settings.max_trees
        fits.append(CatBoostFit(min(watch.curve), watch.curve, limits, is_cut))
    return fits


class CatBoostModel:
    """For each target, the sum of the first fit and of one stage for each update.

    CatBoost could merge them into one model, but only by mixing up their target statistics.
    """

    FOLDER = "catboost"

    def __init__(self, folder: Location, profile: Profile) -> None:
        from catboost import CatBoost, CatBoostError

        def load(file: Location) -> Any:
            with reading(file, CatBoostError):
                return CatBoost().load_model(str(fetched(file)))

        self._profile = profile
        self._stages = [
            [load(folder / _file_name(index, stage)) for stage in range(profile.n_updates + 1)]
            for index in range(len(profile.labels))
        ]

    def scores(self, block: Block) -> list[np.ndarray]:
        """Raw scores [n, n_outputs] for each target."""
        if not len(block):
            return [np.zeros((0, label.n_outputs)) for label in self._profile.labels]
        pool = as_pool(block, self._profile)
        return [self.pool_scores(pool, index) for index in range(len(self._stages))]

    def pool_scores(self, pool: Any, index: int) -> np.ndarray:
        stages = [model.predict(pool, "RawFormulaVal") for model in self._stages[index]]
        return np.sum(stages, axis=0).reshape(pool.num_row(), -1)


@dataclass
class _Watch:
    limit: Limit
    report: Callable[[int, float], None] = lambda trees, loss: None
    scale: float = 1.0
    curve: list[float] = field(default_factory=list)
    next_look: float = 0.0

    def after_iteration(self, info: Any) -> bool:
        self.curve.append(self.scale * next(iter(info.metrics["validation"].values()))[-1])
        self.report(len(self.curve), self.curve[-1])
        if (asked := time.time()) < min(self.next_look, self.limit.deadline):
            return True
        is_reached = self.limit.is_reached()
        self.next_look = asked + 20 * (time.time() - asked)  # on S3, a look takes a tree's time
        return not is_reached


def _fit_on_gpu(parameters: dict[str, Any], train: Any, valid: Any, watch: _Watch) -> Any:
    """None if the GPU's memory or driver will not do."""
    from catboost import CatBoost, CatBoostError

    with suppress(CatBoostError):
        model = CatBoost(parameters | {"task_type": "GPU"}).fit(train, eval_set=valid)
        losses = model.get_evals_result()["validation"][parameters["loss_function"]]
        watch.curve = [watch.scale * loss for loss in losses]
        return model
    return None


def _collect(rows: Rows, profile: Profile, max_rows: int, seed: int) -> Block:
    share = max_rows / len(rows)
    block = Block.concatenate([b[uniform(b.key, seed, "baseline") < share] for b in rows.blocks()])
    for position, number in enumerate(profile.fields.numbers):
        if number.column.name == profile.time and number.aspect in ("", "trend"):
            times = np.nan_to_num(block.numbers[:, position], nan=-np.inf)
            return block[np.argsort(times, kind="stable")]
    return block


def _labelled_pool(
    block: Block, profile: Profile, index: int, earlier: CatBoostModel | None
) -> Any:
    label, labelled = profile.labels[index], block[~np.isnan(block.targets[:, index])]
    targets, weights = label.standardise(labelled.targets[:, index]), None
    # A sample or an update may lack a class, which CatBoost refuses. It gets a weightless row.
    if len(absent := np.setdiff1d(np.arange(len(label.shares)), targets)):
        weights = np.append(np.ones(len(targets)), np.full(len(absent), 1e-9))
        labelled = Block.concatenate([labelled, labelled[np.zeros(len(absent), int)]])
        targets = np.append(targets, absent)
    pool = as_pool(labelled, profile, targets, weights)
    if earlier:
        pool.set_baseline(earlier.pool_scores(pool, index))
    return pool


def _file_name(index: int, stage: int) -> str:
    return f"{index}-{stage}.cbm" if stage else f"{index}.cbm"
