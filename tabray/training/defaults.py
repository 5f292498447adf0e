"""Default settings, from the table's profile alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabray.features.aggregates.spec import AUTO
from tabray.features.bags import NO_ITEM, HistorySettings, TextSettings
from tabray.features.combinations import CombinationSettings
from tabray.features.encodings import Encodings
from tabray.features.fields import MONTHLY, Field
from tabray.features.ids import IdSettings
from tabray.features.numbers import NumberSettings
from tabray.features.profile import Profile
from tabray.features.vectors import VectorSettings
from tabray.network.network import NetworkSettings
from tabray.training.config import NetworkConfig, Overrides, TrainingSettings

# What all the columns of a kind share, so that a wide table costs no more than it must.
_EMBEDDING_WIDTH, _NUMBER_WIDTH, _BINS = 2048, 1024, 8192
_BATCH_FLOATS = 1 << 24
_MOST_BUCKET_BITS = 19
_MONTH_DAYS = 30.0
_MANY_ROWS = 3_000_000  # beyond which there is little variance left for an ensemble to remove
# Statistics that forget, and that are stale in training as they will be in use.
_BY_TIME = {"statistic": "ordered", "recency": 6.0, "lag": 0.06}


def default_config(profile: Profile) -> NetworkConfig:
    n_rows, n_ids, n_numbers = profile.n_rows, len(profile.ids), len(profile.fields.numbers)
    dim = _share(_EMBEDDING_WIDTH, n_ids, 2, 16)
    number_dim, bins = _share(_NUMBER_WIDTH, n_numbers, 1, 8), _share(_BINS, n_numbers, 4, 32)
    row_floats = n_ids * dim + n_numbers * bins + sum(label.n_outputs for label in profile.labels)
    row_floats += sum(2 * field.column.width * dim for field in profile.fields.bags)
    # Together these make about 1,500 steps, until the table is large enough for a single pass.
    batch_size = 2 ** round(np.log2(min(2 * np.sqrt(n_rows), _BATCH_FLOATS / row_floats)))
    epochs = float(np.clip(round(3000 / np.sqrt(n_rows)), 1, 100))

    statistic: dict[str, Any] = _BY_TIME if profile.time else {}
    ids = {name: IdSettings(**statistic, dim=dim) for name in profile.ids}
    numbers = {field.name: _number(field, profile, bins) for field in profile.fields.numbers}
    texts, histories = {}, {}
    for name, column in ((field.name, field.column) for field in profile.fields.bags):
        buckets = 2 ** int(np.clip(np.log2(n_rows * column.width), 10, _MOST_BUCKET_BITS))
        if column.kind == "text":
            texts[name] = TextSettings(dim, buckets)
        else:
            histories[name] = HistorySettings(dim, buckets, item=profile.items.get(name, NO_ITEM))
    vectors = {field.name: VectorSettings() for field in profile.fields.vectors}
    network = NetworkSettings(members=_n_members(profile), number_dim=number_dim)
    config = NetworkConfig(
        Encodings(ids, numbers, CombinationSettings(**statistic), texts, histories, vectors),
        replace(network, members=10, noise=0.9) if profile.is_small_table_of_ids else network,
        TrainingSettings(epochs=epochs, batch_size=int(np.clip(batch_size, 64, 4096))),
    )
    chosen = (aggregate for aggregate in profile.aggregates if aggregate.is_chosen)
    paths = (
        ("columns", a.column, a.kind) if a.column else ("combinations", a.kind) for a in chosen
    )
    return config.with_overrides(dict.fromkeys(paths, AUTO))


def format_1_defaults(profile: Profile) -> Overrides:
    """Where the defaults of format 1 differ, for a run that was begun with them."""
    kinds = ("categorical", "combinations")
    plain: Overrides = {(kind, key): 0.0 for kind in kinds for key in ("recency", "lag")}
    return {**plain, ("network", "noise"): 0.0, ("network", "members"): _n_members(profile)}


def _n_members(profile: Profile) -> int:
    return 6 if profile.n_rows < _MANY_ROWS else 3


def _number(field: Field, profile: Profile, bins: int) -> NumberSettings:
    """A number's settings. Of the time, only what carries over to the future is learned."""
    if field.column.name != profile.time:
        return NumberSettings("periodic" if field.period else "ple", bins)
    if not field.period and field.aspect not in MONTHLY:
        return NumberSettings("ple", bins=1)  # a straight line, level after the last row
    spans = {
        other.aspect: distribution.quantiles[-1] - distribution.quantiles[0]
        for other, distribution in zip(profile.fields.numbers, profile.distributions, strict=True)
        if other.column == field.column
    }
    # Until a cycle has come round twice, it cannot be told from drift.
    days = 1.0 if field.aspect == "time_of_day" else field.period or _MONTH_DAYS
    if spans.get("trend", 0) < 2 * days:
        return NumberSettings("none", bins)
    return NumberSettings("periodic" if field.period else "ple", bins)


def _share(budget: int, n_columns: int, least: int, most: int) -> int:
    return int(np.clip(budget // max(1, n_columns), least, most))
