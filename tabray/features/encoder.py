"""All of a table's encoders together: a block in, the network's inputs out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabray.features.block import Block
from tabray.features.combinations import CombinationSettings
from tabray.features.fields import pack
from tabray.features.ids import IdEncoder, IdSettings
from tabray.features.keys import key_hashes
from tabray.features.labels import evidence
from tabray.features.numbers import NumberEncoder, NumberSettings
from tabray.features.profile import Profile
from tabray.features.statistic_encoder import StatisticEncoder
from tabray.features.statistics import N_HOLDOUT_BUCKETS, Prior, StatisticSettings, by_time
from tabray.features.tally import UNSEEN_ROW, Tally, Totals
from tabray.table.hashing import uniform


@dataclass(frozen=True)
class Encodings:
    """The settings of every field, by name."""

    ids: dict[str, IdSettings]
    numbers: dict[str, NumberSettings]
    combinations: CombinationSettings

    def lookups(self, profile: Profile) -> dict[int, list[tuple[str, int]]]:
        """For each embedding width, the tables that are fused into one: column and row count."""
        lookups: dict[int, list[tuple[str, int]]] = {}
        for name, key in profile.ids.items():
            for size in self.ids[name].table_sizes(key):
                lookups.setdefault(self.ids[name].width(key.n_values), []).append((name, size))
        return lookups

    def tables(self, profile: Profile) -> dict[int, list[int]]:
        return {d: [size for _, size in fused] for d, fused in self.lookups(profile).items()}

    def statistics(self, profile: Profile) -> list[StatisticSettings]:
        """For the first of the profile's keys: the ids, then the combinations in use."""
        combinations = [self.combinations] * min(self.combinations.count, len(profile.combinations))
        return [*(self.ids[name] for name in profile.ids), *combinations]

    def totals(self, profile: Profile, tallies: Sequence[Tally]) -> list[Totals]:
        """What rows that are not trained on are encoded with."""
        totals = [tally.totals for tally in tallies]
        for index, settings in enumerate(self.statistics(profile)):
            if profile.time and settings.statistic == "ordered" and settings.recency:
                totals[index] = replace(totals[index], recent=by_time(tallies[index], settings)[1])
        return totals


@dataclass(frozen=True)
class Inputs:
    ids: list[np.ndarray]  # for each fused table, int64 [n, n_lookups]
    widened: np.ndarray  # float32 [n, n_widened]: numbers that have a layer in the network
    dense: np.ndarray  # float32 [n, d_dense]
    targets: np.ndarray  # float32 [n, n_targets], standardised; NaN where there is no loss


@dataclass(frozen=True)
class InputShape:
    tables: dict[int, list[int]]  # see `Encodings.lookups`
    widened: list[tuple[str, int]]  # each widened number's layer and bin count
    d_dense: int
    d_combinations: int  # the last of the dense inputs


class Encoder:
    """Pure: a row's inputs never depend on the rows beside it."""

    def __init__(self, profile: Profile, encodings: Encodings, totals: Sequence[Totals]) -> None:
        self._profile, self._totals = profile, totals
        self._tables = encodings.tables(profile)
        self._ids = [
            IdEncoder(key, encodings.ids[name], totals[position], len(profile.labels))
            for position, (name, key) in enumerate(profile.ids.items())
        ]
        self._numbers = {
            position: NumberEncoder(profile.distributions[position], settings, field.period)
            for position, field in enumerate(profile.fields.numbers)
            if (settings := encodings.numbers[field.name]).encoder != "none"
        }
        statistics = encodings.statistics(profile)
        self._statistics = {
            position: StatisticEncoder(
                settings, Prior.of(profile.labels, settings.prior_weight), key.typical_log_count
            )
            for position, (key, settings) in enumerate(zip(profile.keys, statistics, strict=False))
            if settings.statistic != "none"
        }

    @property
    def shape(self) -> InputShape:
        widened = [(e.layer, len(e.borders) - 1) for e in self._numbers.values() if e.layer]
        n_numbers, n_ids = len(self._profile.fields.numbers), len(self._ids)
        no_rows = Block.empty(numbers=n_numbers, hashes=n_ids, places=len(self._totals))
        d_combinations = sum(
            len(encoder.for_new_rows(self._totals[position], no_rows.places[:, position]))
            for position, encoder in self._statistics.items()
            if position >= n_ids
        )
        d_dense = self.transform(no_rows).dense.shape[1]
        return InputShape(self._tables, widened, d_dense, d_combinations)

    def transform(self, block: Block) -> Inputs:
        """For rows that are not trained on, placed by `place_new_rows`."""
        values = block.places.T
        statistics = [
            column
            for position, encoder in self._statistics.items()
            for column in encoder.for_new_rows(self._totals[position], values[position])
        ]
        return self._assemble(block, list(values), statistics, None)

    def for_training(self, tallies: Sequence[Tally], seed: int) -> Callable[[Block], Inputs]:
        """The transform of training rows under one draw of the folds, orders and dropped ids."""
        is_timed = self._profile.time is not None
        drawn = {
            # One draw for all keys: were their folds to differ, comparing them would leak.
            position: encoder.draw(tallies[position], is_timed, np.random.default_rng(seed))
            for position, encoder in self._statistics.items()
        }
        sets_aside = any(e.settings.statistic == "holdout" for e in self._statistics.values())

        def transform(block: Block) -> Inputs:
            cells = np.ascontiguousarray(block.places.T)
            statistics = []
            own = evidence(self._profile.labels, block.targets)
            for position, encoder in self._statistics.items():
                if (by_cell := drawn[position]) is not None:
                    statistics.append(by_cell.take(cells[position], axis=0))
                else:
                    tally = tallies[position]
                    statistics += encoder.for_training_rows(
                        tally.totals, tally.values[cells[position]], own, block.key, seed + position
                    )
            values = [tallies[index].values[cells[index]] for index in range(len(self._ids))]
            inputs = self._assemble(block, values, statistics, seed)
            if sets_aside:
                inputs.targets[block.bucket < N_HOLDOUT_BUCKETS] = np.nan
            return inputs

        return transform

    def _assemble(
        self, block: Block, values: list[np.ndarray], statistics: list[np.ndarray], seed: int | None
    ) -> Inputs:
        lookups: dict[int, list[np.ndarray]] = {width: [] for width in self._tables}
        dense = []
        for position, encoder in enumerate(self._ids):
            if encoder.settings.encoder == "onehot":
                dense.append(encoder.indicators(values[position]))
            elif width := encoder.settings.width(encoder.profile.n_values):
                rows = encoder.rows(block.hashes[:, position], values[position])
                if seed is not None:
                    dropped = uniform(block.key, seed, f"id {position}") < encoder.settings.dropout
                    rows = [np.where(dropped, UNSEEN_ROW, row) for row in rows]
                lookups[width] += rows
        widened: list[np.ndarray] = []
        for position, number in self._numbers.items():
            raw = block.numbers[:, position]
            (widened if number.layer else dense).append(number.transform(raw))
            if number.distribution.n_missing:
                dense.append(np.isnan(raw))
        n_rows = len(block)
        labelled = zip(self._profile.labels, block.targets.T, strict=False)
        return Inputs(
            ids=[
                pack(lookups[width], n_rows, "i8") + np.cumsum([0, *sizes[:-1]])
                for width, sizes in self._tables.items()
            ],
            widened=pack(widened, n_rows, "f4"),
            dense=pack(dense + statistics, n_rows, "f4"),
            targets=pack([label.standardise(values) for label, values in labelled], n_rows, "f4"),
        )


def place_training_rows(block: Block, profile: Profile, tallies: Sequence[Tally]) -> Block:
    """Find each row's cell in every tally: done once, however many trials follow."""
    places = [
        tally.find(key_hashes(key.key, block), block.bucket)
        for key, tally in zip(profile.keys, tallies, strict=True)
    ]
    return replace(block, places=pack(places, len(block), "i4"))


def place_new_rows(block: Block, profile: Profile, totals: Sequence[Totals]) -> Block:
    places = [
        known.find(key_hashes(key.key, block))
        for key, known in zip(profile.keys, totals, strict=True)
    ]
    return replace(block, places=pack(places, len(block), "i4"))
