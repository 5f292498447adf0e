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
from tabray.table.split import MAX_VALID_ROWS
from tabray.training.config import NetworkConfig, Overrides, TrainingSettings

# What all the columns of a kind share, so that a wide table costs no more than it must.
_EMBEDDING_WIDTH, _NUMBER_WIDTH, _BINS = 2048, 1024, 8192
_BATCH_FLOATS = 1 << 24
_MOST_BUCKET_BITS = 19
_MONTH_DAYS = 30.0
_FEW_ROWS = 40_000  # for which a second member of each view is worth its time
_MOST_PASSED_ROWS, _N_STEPS = 2_000_000, 2000  # over all epochs, of a table with more rows
_EPOCHS_BY_TIME = 3  # under drift, the loss after one pass is a matter of luck
_FEWEST_STEPS = 1000  # that a batch for several GPUs leaves
_MOST_BATCH_ROWS = 4096  # on one device
# Statistics that forget, and that are stale in training as they will be in use.
_BY_TIME = {"statistic": "ordered", "recency": 6.0, "lag": 0.06}


def default_config(profile: Profile) -> NetworkConfig:
    dim, number_dim, bins = _widths(profile)

    statistic: dict[str, Any] = _BY_TIME if profile.time else {}
    ids = {name: IdSettings(**statistic, dim=dim) for name in profile.ids}
    numbers = {field.name: _number(field, profile, bins) for field in profile.fields.numbers}
    texts, histories = {}, {}
    for name, column in ((field.name, field.column) for field in profile.fields.bags):
        buckets = 2 ** int(np.clip(np.log2(profile.n_rows * column.width), 10, _MOST_BUCKET_BITS))
        if column.kind == "text":
            texts[name] = TextSettings(dim, buckets)
        else:
            histories[name] = HistorySettings(dim, buckets, item=profile.items.get(name, NO_ITEM))
    vectors = {field.name: VectorSettings() for field in profile.fields.vectors}
    network = NetworkSettings(members=3, number_dim=number_dim, taper=0.5)
    if profile.is_small_table_of_ids:
        network = replace(network, members=5, noise=0.9)
    if profile.n_rows < _FEW_ROWS:
        network = replace(network, members=2 * network.members, taper=1.0)
    encodings = Encodings(ids, numbers, CombinationSettings(**statistic), texts, histories, vectors)
    config = NetworkConfig(encodings, network, _for_queries(_training(profile), profile))
    chosen = (aggregate for aggregate in profile.aggregates if aggregate.is_chosen)
    paths = (
        ("columns", a.column, a.kind) if a.column else ("combinations", a.kind) for a in chosen
    )
    return config.with_overrides(dict.fromkeys(paths, AUTO))


def for_gpus(profile: Profile, overrides: Overrides, n_gpus: int) -> Overrides:
    """A batch that grows with the GPUs while enough steps are left."""
    usual = default_config(profile).with_overrides(overrides).training
    n_steps = usual.epochs * profile.n_rows / usual.batch_size
    most = _batch_size(profile, np.inf) * n_gpus / usual.batch_size
    factor = 2 ** int(np.log2(max(1, min(most, n_steps / _FEWEST_STEPS))))
    return {} if ("training", "batch_size") in overrides else larger_batch(usual, factor)


def larger_batch(usual: TrainingSettings, factor: int) -> Overrides:
    """A batch so many times as large, and rates that grow with the root of that, up to a point."""
    rates = ("learning_rate", "embedding_learning_rate")
    larger: Overrides = {("training", r): getattr(usual, r) * min(2, factor**0.5) for r in rates}
    return {**larger, ("training", "batch_size"): usual.batch_size * factor}


def format_1_defaults(profile: Profile) -> Overrides:
    """Where the defaults of format 1 differ, for a run that was begun with them."""
    kinds = ("categorical", "combinations")
    plain: Overrides = {(kind, key): 0.0 for kind in kinds for key in ("recency", "lag")}
    network = {"noise": 0.0, "taper": 1.0, "members": 6 if profile.n_rows < 3_000_000 else 3}
    return {
        **plain,
        **{("network", key): value for key, value in network.items()},
        **{("training", key): value for key, value in vars(_in_1500_steps(profile)).items()},
    }


def _training(profile: Profile) -> TrainingSettings:
    n_rows, settings = profile.n_rows, _in_1500_steps(profile)
    if n_rows < _FEW_ROWS:
        return settings
    fewest = _EPOCHS_BY_TIME if profile.time else 1
    epochs = min(settings.epochs, float(max(fewest, _MOST_PASSED_ROWS // n_rows)))
    settings = replace(
        settings,
        epochs=epochs,
        batch_size=_batch_size(profile, max(512, epochs * n_rows / _N_STEPS)),
        patience=4,
        learning_rate=0.006,
        embedding_learning_rate=0.02,
    )
    if profile.time:  # where a closer fit to the past does not carry over
        settings = replace(settings, learning_rate=0.004, weight_decay=0.2)
    # Validation scores about a quarter as many rows as training passes over, at most.
    n_valid = min(n_rows / 8, MAX_VALID_ROWS)
    evaluations = int(np.clip(settings.epochs * n_rows / (4 * n_valid), 4, settings.evaluations))
    return replace(settings, evaluations=evaluations)


def _for_queries(settings: TrainingSettings, profile: Profile) -> TrainingSettings:
    """An embedding of the query learns once from each list, so it needs more and shorter ones."""
    if not (query := profile.fields.query) or query.name not in profile.ids:
        return settings
    batch_size = max(64, settings.batch_size // 2)
    return replace(settings, list_rows=16, batch_size=batch_size, embedding_decay=2.5)


def _in_1500_steps(profile: Profile) -> TrainingSettings:
    """About so many, until the table is large enough for a single pass."""
    root = np.sqrt(profile.n_rows)
    epochs = float(np.clip(round(3000 / root), 1, 100))
    return TrainingSettings(epochs=epochs, batch_size=_batch_size(profile, 2 * root))


def _batch_size(profile: Profile, wanted: float) -> int:
    """The power of two that is nearest, and that is not too much for a wide table."""
    (dim, _, bins), fields = _widths(profile), profile.fields
    row_floats = len(fields.ids) * dim + len(fields.numbers) * bins
    row_floats += sum(label.n_outputs for label in profile.labels)
    row_floats += sum(2 * field.column.width * dim for field in fields.bags)
    nearest = 2 ** round(np.log2(min(wanted, _BATCH_FLOATS / row_floats)))
    return int(np.clip(nearest, 64, _MOST_BATCH_ROWS))


def _widths(profile: Profile) -> tuple[int, int, int]:
    """The size of an embedding and of a widened number, and a number's bins."""
    n_ids, n_numbers = len(profile.ids), len(profile.fields.numbers)
    dim = _share(_EMBEDDING_WIDTH, n_ids, 2, 16)
    return dim, _share(_NUMBER_WIDTH, n_numbers, 1, 8), _share(_BINS, n_numbers, 4, 32)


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
