"""The aggregates and class counts in a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tabray.features.aggregates.cooccurrence import Cooccurrence
from tabray.features.aggregates.distinct import DistinctPartners
from tabray.features.aggregates.means import NumberMeans
from tabray.features.aggregates.roles import OtherRole
from tabray.features.aggregates.timeline import (
    PERIOD_BITS,
    Timeline,
    nearness,
    period_of,
    periods_at,
)
from tabray.features.class_counts import ClassCounts
from tabray.features.encoder import Encoder
from tabray.features.id_stats import Totals
from tabray.features.keys import class_range, classes_of
from tabray.models.onnx.fields import Numbers
from tabray.models.onnx.graph import Value, joined, traced, unsupported, where
from tabray.models.onnx.keys import KeyHashes
from tabray.models.onnx.search import Found, HashSearch, offsets
from tabray.models.onnx.values import Part, Values
from tabray.table.split import N_SUBFOLDS

TABULATED = (OtherRole, Cooccurrence)  # whose inputs follow from the value's sums alone
_EXPORTED = (*TABULATED, NumberMeans, DistinctPartners, Timeline)

# A search, and what makes inputs of its result. All searches run together.
Pending = tuple[HashSearch, Callable[[Found], list[Part]]]


def check_aggregates(encoder: Encoder) -> None:
    for each in encoder.aggregates.values():
        if type(each) not in _EXPORTED:
            raise unsupported(f"the aggregate {each.aggregate.name}", "Train without it.")


def of_kind(encoder: Encoder, *kinds: type) -> dict[int, Any]:
    return {at: each for at, each in encoder.aggregates.items() if type(each) in kinds}


def number_means(
    encoder: NumberMeans, at: int, totals: Totals, values: Values, numbers: Numbers
) -> Value:
    table = encoder.means(totals.sums)
    means = values.take([(encoder.aggregate.key, at)], [table]).flatten()
    is_missing = numbers.is_missing[:, [factor.position for factor in encoder.aggregate.sources]]
    distances = traced(encoder.distances, numbers.values, means).astype("f4")
    inputs = joined([means, where(is_missing, 0, distances)])
    return where(inputs.isnan(), 0, inputs)


def distinct_partners(
    encoder: DistinctPartners, totals: Totals, hashes: KeyHashes, span: range
) -> Pending:
    ids, bits = hashes.of([encoder.aggregate.key]), encoder.inner_bits

    def inputs(found: Found) -> list[Part]:
        counts = found.indices[:, 1] - found.indices[:, 0]
        return [(traced(encoder.of_counts, counts).astype("f4"), span)]

    return HashSearch([totals.hashes] * 2, joined([ids & ~bits, ids | bits])), inputs


def class_counts(encoder: ClassCounts, hashes: KeyHashes, span: range) -> Pending:
    known, slots = encoder.totals.hashes, np.arange(encoder.n_classes, dtype=np.int32)
    classes = np.append(classes_of(known), 0).astype(np.int32)
    counts = encoder.counts(encoder.totals.sums)  # whose last is zero

    def inputs(found: Found) -> list[Part]:
        pairs = found.indices[:, [0]] + slots
        pairs = where(pairs < found.indices[:, [1]], pairs, len(known))
        counted = pairs.rows_of(counts)
        dense = (counted - counted).then(
            "ScatterElements", pairs.rows_of(classes), counted, axis=1, reduction="add"
        )
        return [(dense, span)]

    ids: Any = hashes.of([encoder.key[:1]])
    bounds: Any = class_range(ids)
    return HashSearch([known] * 2, joined(bounds)), inputs


def timelines(
    encoders: Mapping[int, Timeline],
    totals: Sequence[Totals],
    hashes: KeyHashes,
    numbers: Numbers,
    spans: Mapping[int, range],
) -> Pending:
    """Each timeline has a column that looks back, and without --time one that looks forward."""
    columns = [(at, direction) for at in encoders for direction in range(len(totals[at].recent))]
    aggregates = [encoders[at].aggregate for at, _ in columns]
    clocks = [aggregate.sources[0].position for aggregate in aggregates]
    first, span, n_periods = np.array([aggregate.constants for aggregate in aggregates]).T
    periods = traced(periods_at, numbers.values[:, clocks], first, span, n_periods)
    # Looking back, the search is for just after the last visible period, and then steps back.
    looks_back = np.array([direction == 0 for _, direction in columns], np.int32)
    is_timed = next(iter(encoders.values())).profile.time is not None
    ids = hashes.of([aggregate.key for aggregate in aggregates]) & ~PERIOD_BITS
    wanted = ids | (periods * N_SUBFOLDS + (looks_back - N_SUBFOLDS * is_timed)).astype("u8")

    def inputs(found: Found) -> list[Part]:
        # Each table ends with a row for "no period". So one precedes it too, as -1 is the last.
        codes = [np.append(totals[at].hashes, ~np.uint64(0)) for at, _ in columns]
        seen = np.concatenate([_seen(encoders[at], totals[at], way) for at, way in columns])
        nearest = found.indices + (offsets(codes) - looks_back)
        is_same_id = (nearest.rows_of(np.concatenate(codes)) ^ wanted) <= PERIOD_BITS
        is_seen = is_same_id.logical_and(numbers.is_missing[:, clocks].logical_not())
        nearest = where(is_seen, nearest, -1)
        gaps = periods - nearest.rows_of(period_of(np.concatenate(codes)).astype(np.int32))
        positions = np.concatenate([spans[at] for at in encoders]).reshape(len(columns), -1)
        return [
            (where(is_seen, traced(nearness, gaps, n_periods), 0), positions[:, 0]),
            (nearest.rows_of(seen).flatten(), positions[:, 1:].ravel()),
        ]

    return HashSearch([totals[at].hashes for at, _ in columns], wanted), inputs


def _seen(encoder: Timeline, totals: Totals, direction: int) -> np.ndarray:
    """The inputs, but for the nearness, of a row whose nearest period is each one, or none."""
    each = np.arange(len(totals.hashes))
    return np.pad(encoder.seen(totals, direction, each, each)[:, 1:], ((0, 1), (0, 0)))
