"""All of a table's encoders together: a block in, the network's inputs out."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tabray.features.bags import Bag, word_pairs
from tabray.features.block import Block
from tabray.features.class_counts import ClassCounts
from tabray.features.encodings import Encodings
from tabray.features.fields import pack
from tabray.features.id_stats import UNSEEN_ROW, IdStats, Totals, find_each
from tabray.features.ids import IdEncoder, hashed_rows
from tabray.features.inputs import Inputs, InputShape
from tabray.features.key_stats import StatisticsStore
from tabray.features.keys import KeyHasher, has_class
from tabray.features.numbers import NumberEncoder
from tabray.features.padding import PADDING
from tabray.features.profile import Profile
from tabray.features.statistic_encoder import StatisticEncoder, StatisticGroup
from tabray.features.statistics import N_HOLDOUT_SUBFOLDS, Prior
from tabray.features.vectors import is_missing
from tabray.machine.transfer import CPU, to_device
from tabray.table.hashing import draw, mix, uniform
from tabray.table.ids import NULL_HASH


class Encoder:
    """Turns blocks into the network's inputs. No row's inputs depend on other rows.

    What is looked up by hash is found on the host. Statistics and numbers are encoded on `device`.
    """

    def __init__(
        self,
        profile: Profile,
        encodings: Encodings,
        statistics: Sequence[Totals] | StatisticsStore,
        device: torch.device = CPU,
    ) -> None:
        """With a saved model's totals it encodes new rows, and with a store training rows too."""
        if isinstance(statistics, StatisticsStore):
            self._store = statistics
            self.totals = totals = list(encodings.totals(profile, enumerate(statistics.held)))
        else:
            self._store, self.totals = StatisticsStore(()), (totals := list(statistics))
        self._profile, self._device = profile, device
        self._encodings, self._bags = encodings, encodings.bags(profile)
        self._lookups, self._first_rows = encodings.lookups(profile), encodings.first_rows(profile)
        self._ids = {
            name: IdEncoder(key, encodings.ids[name], totals[position])
            for position, (name, key) in enumerate(profile.ids.items())
        }
        self._numbers = {
            position: NumberEncoder(profile.distributions[position], settings, field.period)
            for position, field in enumerate(profile.fields.numbers)
            if (settings := encodings.numbers[field.name]).encoder != "none"
        }
        encoders = {
            at: StatisticEncoder(
                settings,
                Prior.of(profile.labels, settings.prior_weight),
                profile.keys[at].typical_log_count,
            )
            for at, settings in enumerate(encodings.statistics(profile))
            if settings.statistic != "none"
        }
        self._statistics = encoders
        self._sharded = [at for at in self._store.sharded if at in encoders or at < len(self._ids)]
        self._groups = StatisticGroup.of(encoders, self._sharded, device)
        aggregates = encodings.aggregates(profile).items()
        self._aggregates = dict(sorted(aggregates, key=lambda a: a[1].aggregate.needs_noise))
        self._class_counts = {
            position: ClassCounts(key, profile.labels, totals[position])
            for position, key in enumerate(profiled.key for profiled in profile.keys)
            if has_class(key) and encodings.ids[key[0].name].statistic not in ("none", "count")
        }

    @property
    def shape(self) -> InputShape:
        widened = [(e.layer, len(e.borders) - 1) for e in self._numbers.values() if e.layer]
        fields, n_ids = self._profile.fields, len(self._ids)
        no_rows = Block.empty(
            numbers=len(fields.numbers),
            hashes=n_ids,
            indices=len(self._profile.keys),
            bags=sum(field.column.width for field in fields.bags),
            vectors=sum(field.column.d for field in fields.vectors),
        )
        d_combinations = sum(e.width for at, e in self._statistics.items() if at >= n_ids)
        d_dense = self._transform(no_rows).dense.shape[1]
        counted = [encoder.target for encoder in self._class_counts.values()]
        d_statistics = sum(encoder.width for encoder in self._statistics.values())
        d_for_noisy = sum(
            encoder.for_new_rows(self.totals[at], no_rows).shape[1]
            for at, encoder in self._aggregates.items()
            if encoder.aggregate.needs_noise
        )
        widths = (d_dense, d_combinations, counted, d_statistics, d_for_noisy)
        return InputShape(self._lookups, self._bags, widened, *widths)

    @property
    def n_class_counts(self) -> int:
        """How many of each row's inputs are class counts."""
        return sum(encoder.n_classes for encoder in self._class_counts.values())

    def transform(self, block: Block) -> Inputs:
        """Encodes rows that are not trained on, once `index_new_rows` has indexed them."""
        encoder, block, _ = self._pulled(block, is_training=False)
        return encoder._transform(block)

    def unseen_row(self, name: str) -> int:
        """The row of the fused table that this column's rare and unseen ids share."""
        return self._first_rows[name][0] + UNSEEN_ROW

    def id_rows(self, name: str, hashes: np.ndarray) -> list[np.ndarray]:
        """The rows of the fused table that ids of this column decide, each shaped as `hashes`."""
        encoder, flat = self._ids[name], hashes.ravel()
        rows, firsts = encoder.rows(flat, encoder.totals.find(flat)), self._first_rows[name]
        return [fused.reshape(hashes.shape) for fused in map(np.add, rows, firsts)]

    def for_training(self, seed: int) -> Callable[[Block], Inputs]:
        """The transform of training rows under one draw of the folds, orders and dropped ids."""
        held, profile, is_timed = self._store.held, self._profile, self._profile.time is not None
        drawn = [
            None if group.span.start in self._sharded else group.for_training(held, profile, seed)
            for group in self._groups
        ]
        by_fold = [(e, e.by_fold(held[at], is_timed)) for at, e in self._class_counts.items()]
        aggregates = [e.for_training(held[at], seed) for at, e in self._aggregates.items()]
        sets_aside = any(e.settings.statistic == "holdout" for e in self._statistics.values())

        def transform(block: Block) -> Inputs:
            encoder, block, id_stats = self._pulled(block, is_training=True)
            indices = to_device(block.indices, self._device)
            statistics = [
                (ready or group.for_training(id_stats, profile, seed))(block, indices)
                for group, ready in zip(self._groups, drawn, strict=True)
            ]
            entries = block.indices[:, : len(self._ids)].T.astype(np.intp, order="C")
            values = [
                stats.values.take(each) for stats, each in zip(id_stats, entries, strict=False)
            ]
            counts = [each.for_training_rows(block, seen) for each, seen in by_fold]
            described = [aggregate(block) for aggregate in aggregates]
            if sets_aside:
                is_aside = (block.subfold < N_HOLDOUT_SUBFOLDS)[:, None]
                block = replace(block, targets=np.where(is_aside, np.nan, block.targets))
            return encoder._assemble(block, values, counts, described, statistics, seed)

        return transform

    def _transform(self, block: Block) -> Inputs:
        counts = [encoder.for_new_rows(block) for encoder in self._class_counts.values()]
        aggregates = [e.for_new_rows(self.totals[at], block) for at, e in self._aggregates.items()]
        statistics = [group.for_new_rows(self.totals, block) for group in self._groups]
        return self._assemble(block, list(block.indices.T), counts, aggregates, statistics, None)

    def _pulled(self, block: Block, is_training: bool) -> tuple["Encoder", Block, list[IdStats]]:
        """An encoder and statistics with the block's values of sharded keys, and it indexed so."""
        if not self._sharded:
            return self, block, self._store.held
        profile, names = self._profile, list(self._ids)
        hashed = KeyHasher([profile.keys[at].key for at in self._sharded])(block)
        wanted = dict(zip(self._sharded, hashed, strict=True))
        for bag in self._bags:
            if bag.owner in names and (at := names.index(bag.owner)) in wanted:
                wanted[at] = np.append(wanted[at], self._bag_hashes(bag, block))
        pulled, encoder, indices = self._store.pull(wanted), copy(self), block.indices.copy()
        encoder.totals, encoder._ids = list(self.totals), dict(self._ids)
        all_totals = self._encodings.totals(profile, pulled.items())
        for (at, stats), totals, hashes in zip(pulled.items(), all_totals, hashed, strict=True):
            indices[:, at] = (
                stats.find(hashes, block.subfold) if is_training else totals.find(hashes)
            )
            encoder.totals[at] = totals
            if at < len(names):
                encoder._ids[names[at]] = replace(self._ids[names[at]], totals=totals)
        id_stats = [pulled.get(at, held) for at, held in enumerate(self._store.held)]
        return encoder, replace(block, indices=indices), id_stats

    def _assemble(
        self,
        block: Block,
        values: list[np.ndarray],
        counts: list[np.ndarray],
        aggregates: list[np.ndarray],
        statistics: list[Tensor],
        seed: int | None,
    ) -> Inputs:
        lookups: dict[int, list[np.ndarray]] = {width: [] for width in self._lookups}
        dense, filled, n_rows = counts, [], len(block)
        draws = None if seed is None else draw(block.row_number, seed, "dropout")
        for position, (name, encoder) in enumerate(self._ids.items()):
            if encoder.settings.encoder == "onehot":
                dense.append(encoder.indicators(values[position]))
            elif width := encoder.settings.width(encoder.profile.n_values):
                rows = encoder.rows(block.hashes[:, position], values[position])
                if draws is not None:
                    is_kept = encoder.is_kept(draws)
                    rows = [row * is_kept for row in rows]  # or else `UNSEEN_ROW`, which is 0
                if encoder.settings.encoder == "semantic":
                    content = self._encodings.content(name)
                    rows += self._profile.spaces[content].prefixes(self._vectors(content, block))
                lookups[width] += map(np.add, rows, self._first_rows[name])
        for index, bag in enumerate(self._bags):
            slots, is_filled = self._slots(bag, block)
            dense.append(np.log1p(is_filled.sum(axis=1)) / np.log1p(bag.n_slots))
            if seed is not None:
                by_slot = mix(block.row_number)[:, None] + np.arange(bag.n_slots, dtype=np.uint64)
                is_filled &= uniform(by_slot, seed, f"bag {index}") >= bag.dropout
            lookups[bag.d].append(np.where(is_filled, slots, PADDING))
            filled.append(is_filled)
        for name, settings in self._encodings.vectors.items():
            if settings.encoder != "none":
                vectors = self._vectors(name, block)
                dense.append(self._profile.spaces[name].components(vectors, settings.dim))
                dense.append(is_missing(vectors))

        def upload(columns: Sequence[np.ndarray]) -> Tensor:
            return to_device(pack(columns, n_rows, "f4"), self._device)

        widened, plain = self._encode_numbers(block)
        described = [to_device(inputs, self._device).float() for inputs in aggregates]
        labelled = zip(self._profile.labels, block.targets.T, strict=False)
        targets = [label.objective.in_model_units(label.clipped(raw)) for label, raw in labelled]
        return Inputs(
            ids=[torch.from_numpy(pack(rows, n_rows, "i8")) for rows in lookups.values()],
            filled=upload(filled),
            widened=widened,
            dense=torch.cat([upload(dense), plain, *described, *statistics], dim=1),
            targets=upload(targets),
            weights=to_device(block.weights, self._device),
            draws=None if draws is None else to_device((draws >> 33).view("i8"), self._device),
        )

    def _encode_numbers(self, block: Block) -> tuple[Tensor, Tensor]:
        """The numbers [n, d] that the network widens, and the others with the missing flags."""
        columns = to_device(block.numbers, self._device).T.contiguous()
        widened, plain = [columns[:0]], [columns[:0]]
        for position, number in self._numbers.items():
            encoded = number.transform(raw := columns[position]).float()
            (widened if number.layer else plain).append(
                encoded.T if encoded.ndim == 2 else encoded[None]
            )
            if number.distribution.n_missing:
                plain.append(raw.isnan()[None])
        return torch.cat(widened).T, torch.cat(plain).T

    def _slots(self, bag: Bag, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """A bag's rows [n, n_slots] of the fused table, and which of them count."""
        hashes = self._bag_hashes(bag, block)
        if bag.owner in self._ids:
            return self.id_rows(bag.owner, hashes)[0], hashes != NULL_HASH
        rows = hashed_rows(hashes, dict(self._lookups[bag.d])[bag.field])
        return self._first_rows[bag.field][0] + rows, hashes != NULL_HASH

    def _bag_hashes(self, bag: Bag, block: Block) -> np.ndarray:
        if bag.of_id:
            return block.hashes[:, [self._profile.ids[bag.field].key[0].position]]
        hashes = block.bags[:, self._profile.fields.bag_spans[bag.field]]
        return word_pairs(hashes) if bag.of_pairs else hashes

    def _vectors(self, name: str, block: Block) -> np.ndarray:
        return block.vectors[:, self._profile.fields.vector_spans[name]]


def index_training_rows(block: Block, profile: Profile, id_stats: Sequence[IdStats]) -> Block:
    """Finds each row's entry in every key's fold sums: once, however many trials follow."""
    hashed = zip(id_stats, profile.key_hashes(block), strict=True)
    indices = [stats.find(hashes, block.subfold) for stats, hashes in hashed]
    return replace(block, indices=pack(indices, len(block), "i4"))


def index_new_rows(block: Block, profile: Profile, totals: Sequence[Totals]) -> Block:
    indices = find_each(totals[: len(profile.keys)], profile.key_hashes(block))
    return replace(block, indices=np.ascontiguousarray(indices.T))
