"""A block as CatBoost's input. Ids and words go in as hashes, so the id rule is the network's."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.machine.hardware import current_threads
from tabray.models.trees.boosting import TargetRows, numeric_columns
from tabray.table.ids import NULL_HASH

_EVERY_TEXT = "a b"  # CatBoost refuses a column in which no word or pair is frequent


def as_pool(block: Block, profile: Profile, actual: Any = None, weights: Any = None) -> Any:
    """The ids as categorical features, the bags as text, and then the numbers."""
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


def labelled_pool(rows: TargetRows, profile: Profile) -> Any:
    pool = as_pool(rows.block, profile, rows.actual, rows.weights)
    if rows.start is not None:
        pool.set_baseline(rows.start)
    return pool


def _as_text(hashes: np.ndarray) -> np.ndarray:
    is_filled = hashes != NULL_HASH
    words = pa.array(hashes[is_filled].astype(np.uint32)).cast(pa.large_string())
    lists = pa.LargeListArray.from_arrays(np.append(0, is_filled.sum(axis=1).cumsum()), words)
    joined = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    return pc.utf8_replace_slice(joined, 0, 0, f"{_EVERY_TEXT} ").to_numpy(zero_copy_only=False)
