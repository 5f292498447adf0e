"""Chooses the aggregates that are on by default, and proposes those that settings ask for."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tabray.errors import InputError, suggestion
from tabray.features.aggregates import AGGREGATES
from tabray.features.aggregates.base import AggregateEncoder, Sample
from tabray.features.aggregates.spec import AUTO, COMBINATIONS, Aggregate, Request
from tabray.features.id_stats import FoldSums, build_id_stats
from tabray.features.keys import Key
from tabray.features.linear_fit import LinearFit
from tabray.features.statistics import StatisticSettings
from tabray.logs import logger

_MOST_IDS = _MOST_COMBINATIONS = 8  # that are tried
_MOST_CHOSEN, _MOST_KEPT = 6, 12
_MAX_SUMS = 50_000_000  # numbers, over all that are chosen
_MIN_GAIN = 0.003  # of the squared error that is left, for the time that an aggregate costs
_MIN_VARIANCES = 12.0  # and in units of its mean, which chance seldom reaches on held-out rows
_QUICK = StatisticSettings(folds=4)


def choose_aggregates(
    sample: Sample, fit: LinearFit, combinations: Sequence[Key]
) -> list[Aggregate]:
    """Those that lower the fit's error on held-out rows, the most useful first."""
    profile, block = sample.profile, sample.block
    keys: list[Key] = [(factor,) for factor in profile.largest_ids[:_MOST_IDS]]
    tried = [(kind, key) for kind in AGGREGATES for key in keys]
    tried += [("timeline", key) for key in combinations[:_MOST_COMBINATIONS]]
    groups = [group for kind, key in tried for group in AGGREGATES[kind].propose(key, None, sample)]
    for factor in profile.largest_ids if groups else ():  # the network has each id's count anyway
        rows = np.unique_all(block.hashes[:, factor.position])
        fit.explain_all(np.log(rows.counts, dtype=np.float32)[rows.inverse_indices, None])
    least, sums_left = max(_MIN_GAIN * len(block), _MIN_VARIANCES), float(_MAX_SUMS)
    gains, best = [], dict[int, np.ndarray]()  # the inputs of the best so far, by their index
    for index, group in enumerate(groups):
        best[index] = _inputs(group, sample)
        gains.append(fit.held_out_gain(best[index]))
        kept = sorted((at for at in best if gains[at] >= least), key=gains.__getitem__)
        best = {at: best[at] for at in kept[-_MOST_KEPT:]}
    chosen: list[list[Aggregate]] = []
    for index in np.argsort(np.negative(gains), kind="stable").tolist():
        if gains[index] < least or len(chosen) == _MOST_CHOSEN:
            break
        inputs = best.pop(index) if index in best else _inputs(groups[index], sample)
        if fit.held_out_gain(inputs) < least:
            continue
        if (n_sums := _n_sums(groups[index], sample)) <= sums_left:
            fit.explain_all(inputs)
            chosen.append(groups[index])
            sums_left -= n_sums
    if profile.is_small_table_of_ids:  # the noisy members gain from them, though no linear fit does
        others = (g[0] for g in groups if g[0].kind == "cooccurrence" and g not in chosen)
        chosen += [[replace(aggregate, needs_noise=True)] for aggregate in others]
    return [replace(aggregate, is_chosen=True) for group in chosen for aggregate in group]


def aggregates_for(
    requests: Collection[Request], optional: Collection[Request], sample: Sample
) -> list[Aggregate]:
    """What answers each request. The `optional` ones, a search's, are answered while they fit."""
    aggregates, sums_left = [], float(_MAX_SUMS)
    columns = {COMBINATIONS, *(factor.name for factor in sample.profile.largest_ids)}
    optional = [each for each in optional if each.column in columns or each.value != AUTO]
    for request in dict.fromkeys([*requests, *optional]):
        group = [each for each in sample.profile.aggregates if each.request == request]
        if not group and request.column not in (COMBINATIONS, request.value):
            key, named = sample.profile.ids[request.column].key, _named(request, sample)
            for proposed in AGGREGATES[request.kind].propose(key, named, sample)[:1]:
                group = [replace(aggregate, value=request.value) for aggregate in proposed]
        n_sums = 0.0 if request in requests else _n_sums(group, sample)
        if n_sums > sums_left:
            logger.info(f"  {group[0].name} is too large to search. Try it with --set")
        else:
            aggregates += group
            sums_left -= n_sums
    return aggregates


def _named(request: Request, sample: Sample) -> str | None:
    if request.value == AUTO:
        return None
    profile, kind = sample.profile, AGGREGATES[request.kind].takes
    known = [c.name for c in profile.fields.columns if c.kind == kind and c.name != request.column]
    if kind == "time" and profile.time:
        known = [profile.time]
    if request.value not in known:
        advice = (
            suggestion(request.value, known) or f" There are: {', '.join(known) or 'none':.300}."
        )
        raise InputError(
            f'columns.{request.column}.{request.kind} is "{request.value}", but must be auto, none '
            f"or another {kind} column in use.{advice}"
        )
    return request.value


def _summed(
    group: Sequence[Aggregate], sample: Sample
) -> Iterator[tuple[AggregateEncoder, FoldSums]]:
    for aggregate in group:
        encoder = AGGREGATES[aggregate.kind](aggregate, sample.profile, _QUICK)
        yield encoder, encoder.sums(sample.block)


def _inputs(group: Sequence[Aggregate], sample: Sample) -> np.ndarray:
    """The sample's inputs [n, d], from its own rows alone."""
    transforms = (
        e.for_training(build_id_stats([sums], 1), 0) for e, sums in _summed(group, sample)
    )
    return np.hstack([transform(sample.block) for transform in transforms], dtype=np.float32)


def _n_sums(group: Sequence[Aggregate], sample: Sample) -> float:
    """About how many numbers the whole table's fold sums would hold."""
    growth = sample.profile.n_rows / len(sample.block)
    return sum(s.expected_entries(1, growth) * s.sums.shape[1] for _, s in _summed(group, sample))
