"""All of a table's encoders together: a block in, the network's inputs out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tabray.features.block import Block
from tabray.features.class_counts import ClassCounts
from tabray.features.encodings import Encodings
from tabray.features.fields import pack
from tabray.features.id_stats import IdStats, Totals, find_each
from tabray.features.ids import IdEncoder
from tabray.features.inputs import Inputs, InputShape
from tabray.features.key_stats import StatisticsStore
from tabray.features.keys import KeyHasher
from tabray.features.lookups import Columns, Lookups
from tabray.features.numbers import NumberEncoder
from tabray.features.profile import Profile
from tabray.features.statistic_encoder import StatisticEncoder, StatisticGroup
from tabray.features.statistics import N_HOLDOUT_SUBFOLDS, Prior
from tabray.features.vectors import is_missing
from tabray.machine.transfer import CPU, to_device
from tabray.table.hashing import draw


class Encoder:
    """Turns blocks into the network's inputs. No row's inputs depend on other rows.

    Statistics, numbers and ids are encoded by tensor operations on `device`. What must be searched
    for by hash, such as an aggregate or a bag, is found on the host.
    """

    def __init__(
        self,
        profile: Profile,
        encodings: Encodings,
        statistics: Sequence[Totals] | StatisticsStore,
        device: torch.device = CPU,
        ids_device: torch.device = CPU,
    ) -> None:
        """With a saved model's totals it encodes new rows, and with a store training rows too."""
        if isinstance(statistics, StatisticsStore):
            self._store = statistics
            self.totals = list(encodings.totals(profile, enumerate(statistics.held)))
        else:
            self._store, self.totals = StatisticsStore(()), list(statistics)
        self._profile, self._encodings, self._device = profile, encodings, device
        self.lookups = Lookups(profile, encodings, self.totals, ids_device)
        self.numbers = {
            position: NumberEncoder(profile.distributions[position], settings, field.period)
            for position, field in enumerate(profile.fields.numbers)
            if (settings := encodings.numbers[field.name]).encoder != "none"
        }
        self.statistics: dict[int, StatisticEncoder] = {}
        for position, statistic in enumerate(encodings.statistics(profile)):
            if statistic.statistic != "none":
                prior = Prior.of(profile.labels, statistic.prior_weight)
                log_count = profile.keys[position].typical_log_count
                self.statistics[position] = StatisticEncoder(statistic, prior, log_count)
        in_use = {*range(len(profile.ids)), *self.statistics}
        self._sharded = [position for position in self._store.sharded if position in in_use]
        self._groups = StatisticGroup.of(self.statistics, self._sharded, device)
        aggregates = encodings.aggregates(profile).items()
        self.aggregates = dict(sorted(aggregates, key=lambda a: a[1].aggregate.needs_noise))
        self.class_counts = {
            at: ClassCounts(profile.keys[at].key, profile.labels, self.totals[at])
            for at in encodings.class_counts(profile)
        }

    @cached_property
    def shape(self) -> InputShape:
        widened = [(e.layer, len(e.borders) - 1) for e in self.numbers.values() if e.layer]
        n_ids, widths = len(self._profile.ids), self._widths
        d_combinations = sum(widths[at] for at in self.statistics if at >= n_ids)
        d_dense = self._transform(self._no_rows, self.totals, self.lookups).dense.shape[1]
        counted = [encoder.target for encoder in self.class_counts.values()]
        d_statistics = sum(widths[at] for at in self.statistics)
        d_for_noisy = sum(
            widths[at] for at, e in self.aggregates.items() if e.aggregate.needs_noise
        )
        described = (d_dense, d_combinations, counted, d_statistics, d_for_noisy)
        return InputShape(self.lookups.tables, self.lookups.bags, widened, *described)

    @cached_property
    def spans(self) -> dict[int, slice]:
        """By its position among the id statistics, the dense inputs that come from each."""
        ends = np.cumsum(list(self._widths.values()), dtype=int)
        ends[len(self.class_counts) :] += self.shape.d_dense - sum(self._widths.values())
        by_end = zip(self._widths.items(), ends.tolist(), strict=True)
        return {at: slice(end - width, end) for (at, width), end in by_end}

    @cached_property
    def _widths(self) -> dict[int, int]:
        """Those of the class counts, the aggregates and the statistics, in the inputs' order."""
        labels, none = self._profile.labels, self._no_rows
        widths = {at: labels[e.target].n_outputs for at, e in self.class_counts.items()}
        for at, aggregate in self.aggregates.items():
            widths[at] = aggregate.for_new_rows(self.totals[at], none).shape[1]
        return widths | {at: encoder.width for at, encoder in self.statistics.items()}

    @cached_property
    def _no_rows(self) -> Block:
        fields = self._profile.fields
        return Block.empty(
            numbers=len(fields.numbers),
            hashes=len(self._profile.ids),
            indices=len(self._profile.keys),
            bags=sum(field.column.width for field in fields.bags),
            vectors=sum(field.column.d for field in fields.vectors),
        )

    def transform(self, block: Block) -> Inputs:
        """Encodes rows that are not trained on, once `index_new_rows` has indexed them."""
        block, _, totals, lookups = self._pulled(block, is_training=False)
        return self._transform(block, totals, lookups)

    def trimmed(self, block: Block) -> Block:
        """Training rows without their ids' hashes, if nothing reads those: a third less to copy."""
        by_hash = (self._sharded, self.aggregates, self.class_counts, self.lookups.bags)
        if any(by_hash) or any(encoder.uses_hashes for encoder in self.lookups.ids.values()):
            return block
        return replace(block, hashes=block.hashes[:, :0])

    def for_training(self, seed: int) -> Callable[[Block], Inputs]:
        """The transform of training rows under one draw of the folds, orders and dropped ids."""
        held, profile, is_timed = self._store.held, self._profile, self._profile.time is not None
        drawn = [
            None if group.span.start in self._sharded else group.for_training(held, profile, seed)
            for group in self._groups
        ]
        by_fold = [(e, e.by_fold(held[at], is_timed)) for at, e in self.class_counts.items()]
        aggregates = [e.for_training(held[at], seed) for at, e in self.aggregates.items()]
        sets_aside = any(e.settings.statistic == "holdout" for e in self.statistics.values())

        def transform(block: Block) -> Inputs:
            block, id_stats, _, lookups = self._pulled(block, is_training=True)
            indices = to_device(block.indices, self._device)
            entries = indices if lookups.device == self._device else to_device(block.indices, CPU)

            def values_of(at: int) -> np.ndarray:
                return id_stats[at].values.take(block.indices[:, at])

            def rows_of(at: int, encoder: IdEncoder) -> Columns:
                if by_entry := self._rows_by_entry.get(at):
                    return [rows.take(entries[:, at].long()) for rows in by_entry]
                return encoder.rows(block.hashes[:, at], values_of(at))

            dense = [
                to_device(each.for_training_rows(block, seen), self._device)
                for each, seen in by_fold
            ]
            described = [to_device(aggregate(block), self._device) for aggregate in aggregates]
            for group, ready in zip(self._groups, drawn, strict=True):
                described.append(
                    (ready or group.for_training(id_stats, profile, seed))(block, indices)
                )
            if sets_aside:
                is_aside = (block.subfold < N_HOLDOUT_SUBFOLDS)[:, None]
                block = replace(block, targets=np.where(is_aside, np.nan, block.targets))
            return self._assemble(block, lookups, values_of, rows_of, dense, described, seed)

        return transform

    @cached_property
    def _rows_by_entry(self) -> dict[int, list[Tensor]]:
        return self.lookups.by_entry(self._store.held, but=self._sharded)

    def _transform(self, block: Block, totals: Sequence[Totals], lookups: Lookups) -> Inputs:
        def rows_of(at: int, encoder: IdEncoder) -> Columns:
            return encoder.rows(block.hashes[:, at], block.indices[:, at])

        counts = [
            to_device(e.for_new_rows(block), self._device) for e in self.class_counts.values()
        ]
        aggregates = (e.for_new_rows(totals[at], block) for at, e in self.aggregates.items())
        described = [to_device(inputs, self._device) for inputs in aggregates]
        described += (group.for_new_rows(totals, block) for group in self._groups)
        values_of = block.indices.T.__getitem__
        return self._assemble(block, lookups, values_of, rows_of, counts, described, None)

    def _pulled(
        self, block: Block, is_training: bool
    ) -> tuple[Block, Sequence[IdStats], Sequence[Totals], Lookups]:
        """Pulls the block's values of the sharded keys, and indexes the block in what came."""
        if not self._sharded:
            return block, self._store.held, self.totals, self.lookups
        profile, names = self._profile, list(self._profile.ids)
        hashed = KeyHasher([profile.keys[at].key for at in self._sharded])(block)
        wanted = dict(zip(self._sharded, hashed, strict=True))
        for bag in self.lookups.bags:
            if bag.owner in names and (at := names.index(bag.owner)) in wanted:
                wanted[at] = np.append(wanted[at], self.lookups.bag_hashes(bag, block))
        pulled, indices = self._store.pull(wanted), block.indices.copy()
        totals = dict(zip(pulled, self._encodings.totals(profile, pulled.items()), strict=True))
        for (at, stats), hashes in zip(pulled.items(), hashed, strict=True):
            found = stats.find(hashes, block.subfold) if is_training else stats.totals.find(hashes)
            indices[:, at] = found
        return (
            replace(block, indices=indices),
            [pulled.get(at, held) for at, held in enumerate(self._store.held)],
            [totals.get(at, held) for at, held in enumerate(self.totals)],
            self.lookups.with_totals(totals),
        )

    def _assemble(
        self,
        block: Block,
        lookups: Lookups,
        values_of: Callable[[int], np.ndarray],
        rows_of: Callable[[int, IdEncoder], Columns],
        counts: list[Tensor],
        described: list[Tensor],
        seed: int | None,
    ) -> Inputs:
        """The dense inputs start with `counts`, and end with the aggregates and statistics."""
        draws = None
        if seed is not None:
            draws = to_device(draw(block.row_number, seed, "dropout").view("i8"), lookups.device)
        ids, filled = lookups.of_ids(block, rows_of, draws), []
        dense = [
            encoder.indicators(values_of(at))
            for at, encoder in enumerate(lookups.ids.values())
            if encoder.settings.encoder == "onehot"
        ]
        for index, bag in enumerate(lookups.bags):
            slots, is_filled, lengths = lookups.of_bag(index, block, seed)
            dense.append(np.log1p(lengths) / np.log1p(bag.n_slots))
            ids[bag.d].append(slots)
            filled.append(is_filled)
        for name, settings in self._encodings.vectors.items():
            if settings.encoder != "none":
                vectors = block.vectors[:, self._profile.fields.vector_spans[name]]
                dense.append(self._profile.spaces[name].components(vectors, settings.dim))
                dense.append(is_missing(vectors))

        def upload(columns: Sequence[np.ndarray]) -> Tensor:
            return to_device(pack(columns, len(block), "f4"), self._device)

        widened, plain = self._encode_numbers(block)
        parts = [*counts, upload(dense), plain, *described]
        labelled = zip(self._profile.labels, block.targets.T, strict=False)
        targets = [label.objective.in_model_units(label.clipped(raw)) for label, raw in labelled]
        return Inputs(
            ids=[torch.column_stack(columns) for columns in ids.values()],
            filled=upload(filled),
            widened=widened,
            dense=torch.cat([part.float() for part in parts], dim=1),
            targets=upload(targets),
            weights=to_device(block.weights, self._device),
            queries=to_device(block.queries.view("i8"), self._device),
            draws=None if draws is None else to_device(draws, self._device) & (2**31 - 1),
        )

    def _encode_numbers(self, block: Block) -> tuple[Tensor, Tensor]:
        """The numbers [n, d] that the network widens, and the others with the missing flags."""
        columns = to_device(block.numbers, self._device).T.contiguous()
        widened, plain = [columns[:0]], [columns[:0]]
        for position, number in self.numbers.items():
            encoded = number.transform(raw := columns[position]).float()
            (widened if number.layer else plain).append(
                encoded.T if encoded.ndim == 2 else encoded[None]
            )
            if number.distribution.n_missing:
                plain.append(raw.isnan()[None])
        return torch.cat(widened).T, torch.cat(plain).T


def index_training_rows(block: Block, profile: Profile, id_stats: Sequence[IdStats]) -> Block:
    """Finds each row's entry in every key's fold sums: once, however many trials follow."""
    hashed = zip(id_stats, profile.key_hashes(block), strict=True)
    indices = [stats.find(hashes, block.subfold) for stats, hashes in hashed]
    return replace(block, indices=pack(indices, len(block), "i4"))


def index_new_rows(block: Block, profile: Profile, totals: Sequence[Totals]) -> Block:
    indices = find_each(totals[: len(profile.keys)], profile.key_hashes(block))
    return replace(block, indices=np.ascontiguousarray(indices.T))
