"""Trains the baseline: CatBoost on the same rows, ids and time features."""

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
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.catboost_model import load_stages, pool_scores, stage_file
from tabray.models.catboost_pool import labelled_pool, loss_from_metric, loss_function
from tabray.models.documents import read_document, write_document
from tabray.storage import Location, copy_file, writing
from tabray.table.hashing import uniform
from tabray.training.batches import row_bytes
from tabray.training.job import Limit, TrainingData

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
    rate: float | None = None  # its learning rate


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
    fits = []
    for index, label in enumerate(profile.labels):
        parameters = _parameters(profile, label, seed, threads)
        train_pool, valid_pool = (_pool(folder, b, profile, index) for b in (train, valid))
        # CatBoost would lower its learning rate for a higher cap on trees. So it is asked which
        # rate it picks by default, by a fit that is stopped after one tree.
        probe = CatBoost({**parameters, "depth": 1})
        probe.fit(train_pool, eval_set=valid_pool, callbacks=[_Watch(Limit(-math.inf))])
        rate = min(1.0, probe.get_all_params()["learning_rate"] * settings.rate_factor)

        own_limit = replace(limit, deadline=started + allowed * (index + 1) / len(profile.labels))
        watch = _Watch(own_limit, partial(report, index), loss_from_metric(label, valid_pool))
        parameters |= {"learning_rate": rate, "iterations": settings.max_trees}
        parameters |= {"early_stopping_rounds": _PATIENCE, **settings.changed}
        # On a GPU it takes no callbacks, so nothing could stop it.
        may_use_gpu = has_gpu and math.isinf(allowed) and limit.marker is None
        model = _fit_on_gpu(parameters, train_pool, valid_pool) if may_use_gpu else None
        if model is None:
            model = CatBoost(parameters).fit(train_pool, eval_set=valid_pool, callbacks=[watch])
        else:
            (metrics, *_) = model.get_evals_result()["validation"].values()
            watch.curve = list(map(watch.as_loss, metrics))
        _save(model, folder / stage_file(index, profile.n_updates))

        limits, n_trees = [], len(watch.curve)
        if len(train) < len(data.train):
            limits.append(f"it saw a sample of {len(train):,} of the training rows")
        if is_early := n_trees - model.tree_count_ < _PATIENCE:
            cause = "its cap" if n_trees == settings.max_trees else "its share of the time"
            limits.append(f"it was stopped by {cause} at {n_trees:,} trees, maybe too early")
        is_cut = is_early and n_trees < settings.max_trees
        fits.append(CatBoostFit(min(watch.curve), watch.curve, limits, is_cut, rate))
    return fits


def refit_catboost(
    folder: Location,
    data: TrainingData,
    settings: CatBoostSettings,
    fits: list[CatBoostFit],
    seed: int,
    threads: int,
    has_gpu: bool = False,
) -> None:
    """Replace the models of `fits` with as many trees at the same rate, grown on these rows."""
    from catboost import CatBoost

    profile = data.profile
    train = _collect(data.train, profile, settings.max_rows, seed)
    for index, (label, fit) in enumerate(zip(profile.labels, fits, strict=True)):
        parameters = _parameters(profile, label, seed, threads) | settings.changed
        parameters |= {"learning_rate": fit.rate, "iterations": 1 + int(np.argmin(fit.curve))}
        pool = _pool(folder, train, profile, index)
        model = _fit_on_gpu(parameters, pool) if has_gpu else None
        if model is None:
            model = CatBoost(parameters).fit(pool)
        _save(model, folder / stage_file(index, profile.n_updates))


@dataclass
class _Watch:
    limit: Limit
    report: Callable[[int, float], None] = lambda trees, loss: None
    as_loss: Callable[[float], float] = float
    curve: list[float] = field(default_factory=list)
    next_look: float = 0.0

    def after_iteration(self, info: Any) -> bool:
        self.curve.append(self.as_loss(next(iter(info.metrics["validation"].values()))[-1]))
        self.report(len(self.curve), self.curve[-1])
        if (asked := time.time()) < min(self.next_look, self.limit.deadline):
            return True
        is_reached = self.limit.is_reached()
        self.next_look = asked + 20 * (time.time() - asked)  # on S3, a look takes a tree's time
        return not is_reached


def _fit_on_gpu(parameters: dict[str, Any], train: Any, valid: Any = None) -> Any:
    """None if the GPU's memory or driver will not do."""
    from catboost import CatBoost, CatBoostError

    with suppress(CatBoostError):
        return CatBoost(parameters | {"task_type": "GPU"}).fit(train, eval_set=valid)
    return None


def _collect(rows: Rows, profile: Profile, max_rows: int, seed: int) -> Block:
    share = max_rows / len(rows)
    block = Block.concatenate([b[uniform(b.key, seed, "baseline") < share] for b in rows.blocks()])
    if profile.time_position is None:
        return block
    times = np.nan_to_num(block.numbers[:, profile.time_position], nan=-np.inf)
    return block[np.argsort(times, kind="stable")]


def _parameters(profile: Profile, label: Label, seed: int, threads: int) -> dict[str, Any]:
    return {
        "loss_function": loss_function(label),
        "random_seed": seed,
        "thread_count": threads,
        "has_time": profile.time is not None,
        "allow_writing_files": False,
        "logging_level": "Silent",
    }


def _pool(folder: Location, block: Block, profile: Profile, index: int) -> Any:
    pool = labelled_pool(block, profile, index)
    if profile.n_updates:
        pool.set_baseline(pool_scores(load_stages(folder, index, profile.n_updates), pool))
    return pool


def _save(model: Any, file: Location) -> None:
    with writing(file) as local:
        model.save_model(str(local))
