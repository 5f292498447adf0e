"""The baseline: CatBoost at its defaults, on the same rows, ids and time features."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.documents import reading
from tabray.table.hashing import uniform
from tabray.training.job import TrainingData

_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}
_PATIENCE = 100
_SECONDS_BETWEEN_REPORTS = 15


@dataclass(frozen=True)
class CatBoostSettings:
    max_trees: int = 5000
    max_rows: int = 5_000_000
    max_seconds: float | None = None  # over all targets

    def __post_init__(self) -> None:
        require_range(self, max_trees=(1, 10**6), max_rows=(10, 10**10), max_seconds=(0, 10**9))


@dataclass(frozen=True)
class CatBoostFit:
    trees: int
    rows: int
    limits: tuple[str, ...]  # how it was held back, if it was


def fit_catboost(
    folder: Path,
    data: TrainingData,
    settings: CatBoostSettings,
    seed: int,
    threads: int,
    say: Callable[[str], None],
) -> list[CatBoostFit]:
    """Train and save one model for each target. The only step that collects the rows."""
    from catboost import CatBoost

    profile, started = data.profile, time.monotonic()
    train, valid = _collect(data.train, profile, settings.max_rows, seed), data.valid.block()
    folder.mkdir(parents=True, exist_ok=True)
    fits = []
    for index, label in enumerate(profile.labels):
        parameters = {
            "loss_function": _LOSSES[label.task],
            "random_seed": seed,
            "thread_count": threads,
            "has_time": profile.time is not None,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        if label.task == "multiclass":
            parameters["classes_count"] = label.n_outputs  # a sample may lack a rare one
        train_pool, valid_pool = (_labelled_pool(block, profile, index) for block in (train, valid))
        # CatBoost would lower its learning rate for a higher cap on trees. So it is asked which
        # rate it picks by default, by a fit that is stopped after one tree.
        probe = CatBoost(parameters)
        probe.fit(train_pool, eval_set=valid_pool, callbacks=[_Watch(-math.inf, say)])
        parameters["learning_rate"] = probe.get_all_params()["learning_rate"]

        allowed = math.inf if settings.max_seconds is None else settings.max_seconds
        watch = _Watch(started + allowed * (index + 1) / len(profile.labels), say, label.scale)
        model = CatBoost({**parameters, "iterations": settings.max_trees})
        model.fit(
            train_pool, eval_set=valid_pool, early_stopping_rounds=_PATIENCE, callbacks=[watch]
        )
        model.save_model(str(folder / f"{index}.cbm"))

        limits = []
        if len(train) < len(data.train):
            limits.append(f"it saw a sample of {len(train):,} of the training rows")
        if watch.trees - model.tree_count_ < _PATIENCE:
            cause = "its cap" if watch.trees == settings.max_trees else "its share of the time"
            limits.append(f"it was stopped by {cause} at {watch.trees:,} trees, maybe too early")
        fits.append(CatBoostFit(model.tree_count_, train_pool.num_row(), tuple(limits)))
    return fits


class CatBoostModel:
    FOLDER = "catboost"

    def __init__(self, folder: Path, profile: Profile) -> None:
        from catboost import CatBoost, CatBoostError

        self._labels, self._models = profile.labels, []
        for index in range(len(profile.labels)):
            with reading(folder / f"{index}.cbm", CatBoostError):
                self._models.append(CatBoost().load_model(str(folder / f"{index}.cbm")))

    def scores(self, block: Block) -> list[np.ndarray]:
        """Raw scores [n, n_outputs] for each target."""
        if not len(block):
            return [np.zeros((0, label.n_outputs)) for label in self._labels]
        pool = _pool(block)
        return [
            model.predict(pool, "RawFormulaVal").reshape(len(block), -1) for model in self._models
        ]


@dataclass
class _Watch:
    deadline: float
    say: Callable[[str], None]
    scale: float = 1.0
    trees: int = 0
    reported: float | None = None

    def after_iteration(self, info: Any) -> bool:
        now, self.trees = time.monotonic(), info.iteration
        self.reported = self.reported or now
        if now - self.reported > _SECONDS_BETWEEN_REPORTS:
            loss = self.scale * next(iter(info.metrics["validation"].values()))[-1]
            self.say(f"  CatBoost tree {self.trees:,}: validation loss {loss:.5g}")
            self.reported = now
        return now < self.deadline


def _collect(rows: Rows, profile: Profile, max_rows: int, seed: int) -> Block:
    share = max_rows / len(rows)
    block = Block.concatenate([b[uniform(b.key, seed, "baseline") < share] for b in rows.blocks()])
    for position, field in enumerate(profile.fields.numbers):
        if field.column.name == profile.time and field.aspect in ("", "trend"):
            times = np.nan_to_num(block.numbers[:, position], nan=-np.inf)
            return block[np.argsort(times, kind="stable")]
    return block


def _labelled_pool(block: Block, profile: Profile, index: int) -> Any:
    labelled = block[~np.isnan(block.targets[:, index])]
    return _pool(labelled, profile.labels[index].standardise(labelled.targets[:, index]))


def _pool(block: Block, targets: np.ndarray | None = None) -> Any:
    """Ids go in as the hashes of their keys, so the id rule is the network's."""
    from catboost import Pool

    ids = [hashes.astype(np.int64) for hashes in block.hashes.T]
    frame = pd.DataFrame(dict(enumerate([*ids, *block.numbers.T])))
    return Pool(frame, targets, cat_features=list(range(len(ids))))
