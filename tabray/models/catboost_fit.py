"""Trains the baseline: CatBoost on the same rows, ids and time features.

It always trains on the CPU. On a GPU it has other defaults and takes no callbacks, so nothing could
stop it in time, and a model tuned on one device would be refitted on another.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.catboost_model import load_stages, offsets_file, stage_file, summed_scores
from tabray.models.catboost_pool import as_pool, labelled_pool, loss_from_metric, loss_function
from tabray.models.documents import read_document, write_document
from tabray.models.id_offsets import IdOffsets
from tabray.storage import Location, copy_file, find, writing
from tabray.table.hashing import uniform
from tabray.training.batches import row_bytes
from tabray.training.job import Limit, TrainingData
from tabray.training.recipe import Choices

_PATIENCE = 100
_COPIES = 8  # of its rows
_FITS_FILE = "fits.json"
_OWN_SETTINGS = ("rate_factor", "max_trees", "max_rows", "max_seconds", "max_classes")
# By default an id gets a statistic for each class and a leaf a Newton step, so a tree's time grows
# as the square of the classes: a minute for 300 of them on 14,000 rows. No cap could hold.
_FOR_MANY_CLASSES = {
    "simple_ctr": ["Counter"],
    "combinations_ctr": ["Counter"],
    "leaf_estimation_method": "Gradient",
    "leaf_estimation_iterations": 1,
    "learning_rate": 1.0,
}


@dataclass(frozen=True)
class CatBoostSettings:
    rate_factor: float = 1.0  # times the learning rate that CatBoost picks for the table
    max_trees: int = 5000
    max_rows: int = 5_000_000
    max_seconds: float | None = None  # over all targets
    max_classes: int = field(default=32, repr=False)  # beyond which its trees are simpler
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
            max_classes=(2, 1000),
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


def default_choices(profile: Profile) -> Choices:
    """Where CatBoost's own defaults would make it easy to beat.

    Its target statistics know an amount only as high or low, and lag behind a drift. An id with
    few values then does better one-hot.
    """
    is_amount = any(label.task == "regression" for label in profile.labels)
    return {("catboost", "one_hot_max_size"): 64} if is_amount or profile.time else {}


@dataclass(frozen=True)
class CatBoostFit:
    """How the training of one target's CatBoost went."""

    loss: float  # on the validation rows
    curve: list[float]  # that loss after each tree
    limits: list[str]  # how it was held back, if it was
    is_cut: bool = False  # by the `Limit`
    rate: float | None = None  # its learning rate
    caps: list[str] = field(default_factory=list)  # the settings behind its `limits`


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
    for file in find(source, "*") - {source / _FITS_FILE}:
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
        parameters = _parameters(profile, label, settings, seed, threads)
        train_pool, valid_pool = (_pool(folder, b, profile, index) for b in (train, valid))
        # CatBoost would lower its learning rate for a higher cap on trees. So it is asked which
        # rate it picks by default, by a fit that is stopped after one tree.
        probe = CatBoost({**parameters, "depth": 1})
        probe.fit(train_pool, eval_set=valid_pool, callbacks=[_StopAt(1)])
        rate = min(1.0, probe.get_all_params()["learning_rate"] * settings.rate_factor)

        own_limit = replace(limit, deadline=started + allowed * (index + 1) / len(profile.labels))
        watch = _Watch(own_limit, partial(report, index), loss_from_metric(label, valid_pool))
        parameters |= _chosen(settings, rate) | {"early_stopping_rounds": _PATIENCE}
        model = CatBoost(parameters).fit(train_pool, eval_set=valid_pool, callbacks=[watch])
        _save(model, folder / stage_file(index, profile.n_updates))

        limits, n_trees = {}, len(watch.curve)
        if len(train) < len(data.train):
            limits["max_rows"] = f"it saw a sample of {len(train):,} of the training rows"
        if len(label.shares) > settings.max_classes:
            limits["max_classes"] = (
                f"for {len(label.shares)} classes, it grew simpler and quicker trees"
            )
        if n_trees - model.tree_count_ < _PATIENCE:
            is_capped, trees = (
                n_trees == settings.max_trees,
                f"{n_trees:,} tree{'s' * (n_trees > 1)}",
            )
            cause = "its cap" if is_capped else "its share of the time"
            limits["max_trees" if is_capped else "max_seconds"] = (
                f"it was stopped by {cause} at {trees}, while it was still improving"
            )
        reasons, is_cut = list(limits.values()), "max_seconds" in limits
        fits.append(CatBoostFit(min(watch.curve), watch.curve, reasons, is_cut, rate, list(limits)))
    return fits


def refit_catboost(
    folder: Location,
    data: TrainingData,
    settings: CatBoostSettings,
    fits: list[CatBoostFit],
    seed: int,
    threads: int,
) -> None:
    """Grow the models of `fits` again on these rows, as many trees with the same parameters."""
    from catboost import CatBoost

    profile = data.profile
    train = _collect(data.train, profile, settings.max_rows, seed)
    folder.mkdir(parents=True, exist_ok=True)
    for index, (label, fit) in enumerate(zip(profile.labels, fits, strict=True)):
        parameters = _parameters(profile, label, settings, seed, threads)
        # It is stopped, not told the number: for few iterations it would change its own defaults.
        stop = _StopAt(1 + int(np.argmin(fit.curve)))
        model = CatBoost(parameters | _chosen(settings, fit.rate))
        model.fit(_pool(folder, train, profile, index), callbacks=[stop])
        _save(model, folder / stage_file(index, profile.n_updates))


def replace_with_offsets(
    folder: Location, data: TrainingData, indices: Sequence[int], max_rows: int, seed: int
) -> None:
    """In an update: for the targets with these indices, offsets in place of the new trees."""
    profile, tallies = data.profile, [handle.get() for handle in data.tallies]
    train, stage = _collect(data.train, profile, max_rows, seed), profile.n_updates
    for index in indices:
        block = train[~np.isnan(train.targets[:, index])]
        scores = summed_scores(load_stages(folder, index, stage), block, as_pool(block, profile))
        IdOffsets.fit(block, scores, profile, index, tallies).save(
            folder / offsets_file(index, stage)
        )
        (folder / stage_file(index, stage)).unlink()


@dataclass(frozen=True)
class _StopAt:
    n_trees: int

    def after_iteration(self, info: Any) -> bool:
        return bool(info.iteration < self.n_trees)


@dataclass
class _Watch:
    limit: Limit
    report: Callable[[int, float], None]
    as_loss: Callable[[float], float]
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


def _collect(rows: Rows, profile: Profile, max_rows: int, seed: int) -> Block:
    share = max_rows / len(rows)
    block = Block.concatenate([b[uniform(b.key, seed, "baseline") < share] for b in rows.blocks()])
    if profile.time_position is None:
        return block
    times = np.nan_to_num(block.numbers[:, profile.time_position], nan=-np.inf)
    return block[np.argsort(times, kind="stable")]


def _parameters(
    profile: Profile, label: Label, settings: CatBoostSettings, seed: int, threads: int
) -> dict[str, Any]:
    """Those that leave CatBoost to pick its own learning rate."""
    return {
        "loss_function": loss_function(label),
        "random_seed": seed,
        "thread_count": threads,
        "has_time": profile.time is not None,
        "allow_writing_files": False,
        "logging_level": "Silent",
        **(_FOR_MANY_CLASSES if len(label.shares) > settings.max_classes else {}),
    }


def _chosen(settings: CatBoostSettings, rate: float | None) -> dict[str, Any]:
    return {"learning_rate": rate, "iterations": settings.max_trees, **settings.changed}


def _pool(folder: Location, block: Block, profile: Profile, index: int) -> Any:
    block, pool = labelled_pool(block, profile, index)
    if profile.n_updates:
        pool.set_baseline(summed_scores(load_stages(folder, index, profile.n_updates), block, pool))
    return pool


def _save(model: Any, file: Location) -> None:
    with writing(file) as local:
        model.save_model(str(local))
