"""A block as CatBoost's input. Ids and words go in as hashes, so the id rule is the network's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.machine.hardware import current_threads
from tabray.scoring.losses import loss_from_mean
from tabray.table.ids import NULL_HASH

_LOSSES = {"rmse": "RMSE", "mae": "MAE", "poisson": "Poisson"}
_LOSSES |= {
    "tweedie": "Tweedie:variance_power=1.5",
    "binary": "Logloss",
    "multiclass": "MultiClass",
}
_N_COMPONENTS = 32
_EVERY_TEXT = "a b"  # CatBoost refuses a column in which no word or pair is frequent


def as_pool(
    block: Block,
    profile: Profile,
    targets: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Any:
    from catboost import Pool

    fields = profile.fields
    ids = [hashes.astype(np.int64) for hashes in block.hashes.T]
    texts = [_as_text(block.bags[:, span]) for span in fields.bag_spans.values()]
    components = [
        component
        for name, span in fields.vector_spans.items()
        for component in profile.spaces[name].components(block.vectors[:, span], _N_COMPONENTS).T
    ]
    frame = pd.DataFrame(dict(enumerate([*ids, *texts, *block.numbers.T, *components])))
    return Pool(
        frame,
        targets,
        weight=weights,
        cat_features=list(range(len(ids))),
        text_features=list(range(len(ids), len(ids) + len(texts))),
        thread_count=current_threads(),
    )


def labelled_pool(block: Block, profile: Profile, index: int) -> tuple[Block, Any]:
    """The rows that have the target with that index, and their pool."""
    label, block = profile.labels[index], block[~np.isnan(block.targets[:, index])]
    targets, weights = label.in_model_units(label.clipped(block.targets[:, index])), block.weight
    # A sample or an update may lack a class, which CatBoost refuses. It gets a weightless row.
    if len(absent := np.setdiff1d(np.arange(len(label.shares)), targets)):
        weights = np.ones(len(targets)) if weights is None else weights
        weights = np.append(weights, np.full(len(absent), 1e-9))
        block = Block.concatenate([block, block[np.zeros(len(absent), int)]])
        targets = np.append(targets, absent)
    return block, as_pool(block, profile, targets, weights)


def loss_function(label: Label) -> str:
    return _LOSSES[label.loss if label.task == "regression" else label.task]


def loss_from_metric(label: Label, pool: Any) -> Callable[[float], float]:
    """Turns CatBoost's metric on these rows into the loss that tabray reports."""
    if not label.has_log_link:
        return lambda metric: label.scale * metric
    # Its metric is half the deviance, less the terms that no prediction can change.
    actual = np.asarray(pool.get_label(), np.float64)
    poisson = 2 * actual * (np.log(actual + (actual == 0)) - 1)
    terms = poisson if label.loss == "poisson" else -8 * np.sqrt(actual)
    rest = np.average(terms, weights=pool.get_weight())
    return lambda metric: loss_from_mean(label, 2 * metric + rest)


def _as_text(hashes: np.ndarray) -> np.ndarray:
    is_filled = hashes != NULL_HASH
    words = pa.array(hashes[is_filled].astype(np.uint32)).cast(pa.large_string())
    lists = pa.LargeListArray.from_arrays(np.append(0, is_filled.sum(axis=1).cumsum()), words)
    joined = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    return pc.utf8_replace_slice(joined, 0, 0, f"{_EVERY_TEXT} ").to_numpy(zero_copy_only=False)
