"""All of a table's encoders together: a block in, the network's inputs out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabray.features.bags import Bag, word_pairs
from tabray.features.block import Block
from tabray.features.class_counts import ClassCounts
from tabray.features.encodings import Encodings
from tabray.features.fields import pack
from tabray.features.id_stats import UNSEEN_ROW, IdStats, Totals, find_each
from tabray.features.ids import IdEncoder, hashed_rows
from tabray.features.keys import has_class
from tabray.features.labels import row_sums
from tabray.features.numbers import NumberEncoder
from tabray.features.profile import Profile
from tabray.features.statistic_encoder import NewRowStatistics, StatisticEncoder
from tabray.features.statistics import N_HOLDOUT_SUBFOLDS, Prior
from tabray.features.vectors import is_missing
from tabray.table.hashing import mix, uniform
from tabray.table.ids import NULL_HASH


@dataclass(frozen=True)
class Inputs:
    """Some rows, as the network takes them."""

    ids: list[np.ndarray]  # for each fused table, int64 [n, n_lookups], then its bags' slots
    filled: np.ndarray  # float32 [n, n_slots]: 1 for each slot of the bags that holds an id
    widened: np.ndarray  # float32 [n, n_widened]: numbers that have a layer in the network
    dense: np.ndarray  # float32 [n, d_dense]
    targets: np.ndarray  # float32 [n, n_targets], in model units; NaN where there is no loss
    weights: np.ndarray  # float32 [n, 1], or [n, 0] if rows have none


@dataclass(frozen=True)
class InputShape:
    lookups: dict[int, list[tuple[str, int]]]  # see `Encodings.lookups`
    bags: list[Bag]
    widened: list[tuple[str, int]]  # each widened number's layer and bin count
    d_dense: int
    d_combinations: int  # the last of the dense inputs
    counted: list[int]  # the target of each id's class counts, which are the first of them
    d_statistics: int  # the last of the dense inputs too: those of the ids, then the combinations'
    d_for_noisy: int  # just before those: the aggregates that need noise


class Encoder:
    """Turns blocks into the network's inputs. No row's inputs depend on other rows."""

    def __init__(self, profile: Profile, encodings: Encodings, totals: Sequence[Totals]) -> None:
        self._profile, self._totals = profile, totals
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
        self._statistics: dict[int, StatisticEncoder] = {}
        for position, statistic in enumerate(encodings.statistics(profile)):
            if statistic.statistic != "none":
                prior = Prior.of(profile.labels, statistic.prior_weight)
                log_count = profile.keys[position].typical_log_count
                self._statistics[position] = StatisticEncoder(statistic, prior, log_count)
        aggregates = encodings.aggregates(profile).items()
        self._aggregates = dict(sorted(aggregates, key=lambda a: a[1].aggregate.needs_noise))
        self._for_new_rows = NewRowStatistics(self._statistics, totals)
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
        of_combinations = {at: e for at, e in self._statistics.items() if at >= n_ids}
        columns = NewRowStatistics(of_combinations, self._totals)(no_rows.indices.T)
        d_combinations = sum(part.shape[1] for part in columns)
        d_dense = self.transform(no_rows).dense.shape[1]
        counted = [encoder.target for encoder in self._class_counts.values()]
        d_statistics = sum(part.shape[1] for part in self._for_new_rows(no_rows.indices.T))
        d_for_noisy = sum(
            encoder.for_new_rows(self._totals[at], no_rows).shape[1]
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
        values = block.indices.T
        counts = [encoder.for_new_rows(block) for encoder in self._class_counts.values()]
        statistics = [e.for_new_rows(self._totals[at], block) for at, e in self._aggregates.items()]
        statistics += self._for_new_rows(values)
        return self._assemble(block, list(values), counts, statistics, None)

    def unseen_row(self, name: str) -> int:
        """The row of the fused table that this column's rare and unseen ids share."""
        return self._first_rows[name][0] + UNSEEN_ROW

    def id_rows(self, name: str, hashes: np.ndarray) -> list[np.ndarray]:
        """The rows of the fused table that ids of this column decide, each shaped as `hashes`."""
        encoder, flat = self._ids[name], hashes.ravel()
        rows, firsts = encoder.rows(flat, encoder.totals.find(flat)), self._first_rows[name]
        return [fused.reshape(hashes.shape) for fused in map(np.add, rows, firsts)]

    def for_training(self, id_stats: Sequence[IdStats], seed: int) -> Callable[[Block], Inputs]:
        """The transform of training rows under one draw of the folds, orders and dropped ids."""
        is_timed = self._profile.time is not None
        drawn = {
            # One draw for all keys: were their folds to differ, comparing them would leak.
            position: encoder.draw(id_stats[position], is_timed, np.random.default_rng(seed))
            for position, encoder in self._statistics.items()
        }
        by_fold = [(e, e.by_fold(id_stats[at], is_timed)) for at, e in self._class_counts.items()]
        aggregates = [e.for_training(id_stats[at], seed) for at, e in self._aggregates.items()]
        sets_aside = any(e.settings.statistic == "holdout" for e in self._statistics.values())

        def transform(block: Block) -> Inputs:
            entries = np.ascontiguousarray(block.indices.T)
            statistics = [aggregate(block) for aggregate in aggregates]
            evidence = row_sums(self._profile.labels, block.targets, block.weight)
            for position, encoder in self._statistics.items():
                stats, entry = id_stats[position], entries[position]
                if (by_entry := drawn[position]) is not None:
                    statistics.append(by_entry.take(entry, axis=0))
                else:
                    noise = encoder.noise(block.row_number, seed + position)
                    statistics += encoder.by_row(stats.totals, stats.values[entry], evidence, noise)
            values = [id_stats[index].values[entries[index]] for index in range(len(self._ids))]
            counts = [encoder.for_training_rows(block, seen) for encoder, seen in by_fold]
            inputs = self._assemble(block, values, counts, statistics, seed)
            if sets_aside:
                inputs.targets[block.subfold < N_HOLDOUT_SUBFOLDS] = np.nan
            return inputs

        return transform

    def _assemble(
        self,
        block: Block,
        values: list[np.ndarray],
        counts: list[np.ndarray],
        statistics: list[np.ndarray],
        seed: int | None,
    ) -> Inputs:
        lookups: dict[int, list[np.ndarray]] = {width: [] for width in self._lookups}
        dense, filled = [], []
        for position, (name, encoder) in enumerate(self._ids.items()):
            if encoder.settings.encoder == "onehot":
                dense.append(encoder.indicators(values[position]))
            elif width := encoder.settings.width(encoder.profile.n_values):
                rows = encoder.rows(block.hashes[:, position], values[position])
                if seed is not None:
                    draws = uniform(block.row_number, seed, f"id {position}")
                    rows = [np.where(draws < encoder.settings.dropout, UNSEEN_ROW, r) for r in rows]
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
            lookups[bag.d].append(slots)
            filled.append(is_filled)
        for name, settings in self._encodings.vectors.items():
            if settings.encoder != "none":
                vectors = self._vectors(name, block)
                dense.append(self._profile.spaces[name].components(vectors, settings.dim))
                dense.append(is_missing(vectors))
        widened: list[np.ndarray] = []
        for position, number in self._numbers.items():
            raw = block.numbers[:, position]
            (widened if number.layer else dense).append(number.transform(raw))
            if number.distribution.n_missing:
                dense.append(np.isnan(raw))
        n_rows = len(block)
        packed = pack(dense + statistics, n_rows, "f4")
        labelled = zip(self._profile.labels, block.targets.T, strict=False)
        targets = [label.objective.in_model_units(label.clipped(raw)) for label, raw in labelled]
        return Inputs(
            ids=[pack(rows, n_rows, "i8") for rows in lookups.values()],
            filled=pack(filled, n_rows, "f4"),
            widened=pack(widened, n_rows, "f4"),
            dense=np.hstack([*counts, packed]) if counts else packed,
            targets=pack(targets, n_rows, "f4"),
            weights=block.weights.copy(),  # torch wants it writable
        )

    def _slots(self, bag: Bag, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """A bag's rows [n, n_slots] of the fused table, and which of them count."""
        if bag.of_id:
            hashes = block.hashes[:, [self._profile.ids[bag.field].key[0].position]]
        else:
            hashes = block.bags[:, self._profile.fields.bag_spans[bag.field]]
        hashes = word_pairs(hashes) if bag.of_pairs else hashes
        if bag.owner in self._ids:
            return self.id_rows(bag.owner, hashes)[0], hashes != NULL_HASH
        rows = hashed_rows(hashes, dict(self._lookups[bag.d])[bag.field])
        return self._first_rows[bag.field][0] + rows, hashes != NULL_HASH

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
