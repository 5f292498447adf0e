"""`Encoder` in a graph: raw cells in, the network's inputs out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch

from tabray.features.block import Block
from tabray.features.encoder import Encoder
from tabray.features.ids import IdEncoder
from tabray.features.profile import Profile
from tabray.models.onnx import aggregates
from tabray.models.onnx.aggregates import of_kind
from tabray.models.onnx.fields import Numbers, columns_of
from tabray.models.onnx.graph import Value, where
from tabray.models.onnx.keys import KeyHashes
from tabray.models.onnx.numbers import encoded_numbers
from tabray.models.onnx.search import run_searches
from tabray.models.onnx.values import Lookup, Part, Values, value_search
from tabray.models.onnx.vocabulary import Vocabulary
from tabray.table.ids import NULL_HASH


@dataclass(frozen=True)
class GraphInputs:
    """`Inputs` in a graph. Its parts stay as they are made, since the weights can be reordered."""

    rows: dict[int, Value]  # by width, [n, n_lookups]; -1 for a null that shares another's table
    widened: list[Part]
    dense: list[Part]


def encode(
    profile: Profile, encoder: Encoder, vocabulary: Vocabulary, cells: Mapping[str, Value]
) -> GraphInputs:
    """`cells` has the columns [n, n_columns] of each kind that the table has."""
    numbers = Numbers.of(profile, cells) if profile.fields.numbers else None
    inputs = GraphInputs({}, [], [])
    n_counts = sum(each.n_classes for each in encoder.class_counts.values())
    # As in `Encoder`: class counts, indicators, shared ids' flags, numbers, and all of `spans`.
    positions = count(n_counts)
    if profile.ids or encoder.statistics:
        strings = cells.get("categorical")
        hashes = None if strings is None else vocabulary.hashes(strings)
        _encode_keys(inputs, profile, encoder, hashes, numbers, positions)
    if numbers:
        _encode_numbers(inputs, encoder, numbers, positions)
    return inputs


def _encode_keys(
    inputs: GraphInputs,
    profile: Profile,
    encoder: Encoder,
    id_hashes: Value | None,
    numbers: Numbers | None,
    positions: Iterator[int],
) -> None:
    totals, spans = encoder.totals, {at: range(s.start, s.stop) for at, s in encoder.spans.items()}
    tables = _tables(profile, encoder)
    means = of_kind(encoder, aggregates.NumberMeans)
    lookups = [_lookup(profile, name, name) for name in profile.ids]
    lookups += [_lookup(profile, bag.field, bag.owner) for bag in encoder.lookups.bags]
    lookups += [*tables, *((each.aggregate.key, at) for at, each in means.items())]
    lookups = list(dict.fromkeys(lookups))
    keys = [key for key, _ in lookups] + [e.aggregate.key for e in encoder.aggregates.values()]
    names = [column.name for column in columns_of(profile, "categorical")]
    hashes = KeyHashes(keys, names, id_hashes, numbers)

    pending = [
        aggregates.class_counts(e, hashes, spans[at]) for at, e in encoder.class_counts.items()
    ]
    for at, each in of_kind(encoder, aggregates.DistinctPartners).items():
        pending.append(aggregates.distinct_partners(each, totals[at], hashes, spans[at]))
    if numbers and (timelines := of_kind(encoder, aggregates.Timeline)):
        pending.append(aggregates.timelines(timelines, totals, hashes, numbers, spans))
    searches = [value_search(lookups, totals, hashes), *(search for search, _ in pending)]
    found, *others = run_searches(searches)
    values = Values(lookups, totals, found)

    for (_, finish), result in zip(pending, others, strict=True):
        inputs.dense.extend(finish(result))
    inputs.dense.extend(values.inputs(tables, spans))
    for at, each in means.items():
        assert numbers
        inputs.dense.append(
            (aggregates.number_means(each, at, totals[at], values, numbers), spans[at])
        )
    for d in encoder.lookups.tables:
        inputs.rows[d] = _embedding_rows(profile, encoder, d, hashes, values)
    for name, each in encoder.lookups.ids.items():
        if each.settings.encoder == "onehot":
            columns = each.indicator_columns.astype(np.uint8)
            is_set = values.take([_lookup(profile, name, name)], [columns])
            is_set = is_set == np.arange(width := int(columns.max()) + 1, dtype=np.uint8)
            inputs.dense.append((is_set.astype("f4"), list(islice(positions, width))))
    if shared := [profile.ids[bag.field].key for bag in encoder.lookups.bags]:
        is_filled = (hashes.of(shared) > NULL_HASH).astype("f4")
        inputs.dense.append((is_filled, list(islice(positions, len(shared)))))


def _lookup(profile: Profile, name: str, owner: str) -> Lookup:
    """That of one column's ids among another's, or its own."""
    return profile.ids[name].key, profile.ids[owner].key[0].position


def _tables(profile: Profile, encoder: Encoder) -> dict[Lookup, np.ndarray]:
    """The dense inputs [n_values + 1, d] that depend on nothing but a key's value."""
    tables = {}
    for at, statistic in encoder.statistics.items():
        estimates = statistic.prior.estimate(torch.tensor(encoder.totals[at].latest_sums))
        tables[profile.keys[at].key, at] = statistic.inputs(estimates).numpy()
    for at, each in of_kind(encoder, *aggregates.TABULATED).items():
        tables[each.aggregate.key, at] = each.inputs(encoder.totals[at].sums, Block.empty())
    return tables


def _embedding_rows(
    profile: Profile, encoder: Encoder, d: int, hashes: KeyHashes, values: Values
) -> Value:
    """The rows of the fused table of that width: each id's, then those of the shared ids."""
    ids, first_rows = encoder.lookups.ids, encoder.lookups.first_rows
    own = [(name, name) for name, each in ids.items() if each.width == d]
    shared = [(bag.field, bag.owner) for bag in encoder.lookups.bags if bag.d == d]
    lookups, tables, owners = [], [], []
    for name, owner in own + shared:
        every = np.append(np.arange(len(ids[owner].totals.hashes)), -1)
        by_table = ids[owner].rows(np.zeros(len(every), np.uint64), every)
        for by_value, first in zip(by_table, first_rows[owner], strict=True):
            lookups.append(_lookup(profile, name, owner))
            tables.append((first + by_value).astype(np.int32))
            owners.append(ids[owner])
    rows, keys = values.take(lookups, tables), [key for key, _ in lookups]
    if any(owner.n_hashed_rows for owner in owners):
        rows = rows + _hashed_rows(owners, hashes.of(keys), values.is_known(lookups))
    if shared:
        is_shared = np.arange(len(keys)) >= len(keys) - len(shared)
        rows = where(hashes.of(keys) < is_shared.astype(np.uint64), -1, rows)  # a null's is zero
    return rows


def _hashed_rows(encoders: Sequence[IdEncoder], hashes: Value, is_known: Value) -> Value:
    """How far each id's row is from the first of the hashed ones, if it has one of those."""
    n_rows = np.array([max(1, encoder.n_hashed_rows) for encoder in encoders], np.uint64)
    has_own = np.array([encoder.settings.encoder != "hash" for encoder in encoders])
    return where(is_known.logical_and(has_own), 0, (hashes % n_rows).astype("i8"))


def _encode_numbers(
    inputs: GraphInputs, encoder: Encoder, numbers: Numbers, positions: Iterator[int]
) -> None:
    widened = [at for at, number in encoder.numbers.items() if number.layer]
    plain, flags = {}, {}
    for at, number in encoder.numbers.items():
        plain[at] = list(islice(positions, 0 if number.layer else number.width))
        if number.distribution.n_missing:
            flags[at] = next(positions)
    for encoded, owners in encoded_numbers(encoder.numbers, numbers):
        if owners[0][0] in widened:
            inputs.widened.append((encoded, [widened.index(at) for at, _ in owners]))
        else:
            inputs.dense.append((encoded, [plain[at][index] for at, index in owners]))
    if flags:
        inputs.dense.append((numbers.is_missing[:, list(flags)].astype("f4"), list(flags.values())))
