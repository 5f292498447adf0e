"""The towers' training batches: whole users, each event with a history that lacks its item."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
from torch import Tensor

from tabray.features.block import Block
from tabray.features.encoder import Encoder, index_training_rows
from tabray.features.inputs import Inputs
from tabray.features.runs import owners_of, ranges, run_starts
from tabray.machine.transfer import to_device
from tabray.retrieval.config import TowerConfig
from tabray.retrieval.data import LogData
from tabray.retrieval.requests import context_keys, event_times
from tabray.retrieval.towers import N_PERIODS, HistoryBatch
from tabray.retrieval.vectors import item_priors
from tabray.table.hashing import uniform
from tabray.training.batches import epoch_seed, row_bytes
from tabray.training.shuffle import Shuffle
from tabray.training.workers import Workers

_FLATTENING = 0.75  # negatives are drawn by this power of their popularity
_LEVELLING = 0.25  # a user's events are weighed down by this power of their number


@dataclass(frozen=True)
class TowerBatch:
    """Events, grouped into requests that share a history, a period and a context."""

    users: Inputs  # of each request
    items: Inputs  # of the distinct items among the events and the negatives
    priors: Tensor  # of those items
    histories: HistoryBatch
    history_of_request: Tensor
    period_of_request: Tensor
    request_of_event: Tensor
    item_of_event: Tensor
    weights: Tensor  # of the events
    negatives: Tensor  # among `items`
    log_chances: Tensor  # that each negative had to be drawn
    is_had: Tensor  # [n_requests, n_negatives]: by the request's user, and so no negative

    @property
    def ids(self) -> list[Tensor]:
        return [*self.users.ids, *self.items.ids]


class Negatives:
    """Draws distinct items, the popular more often. Every worker draws the same."""

    def __init__(self, popularity: np.ndarray, count: int) -> None:
        self._items = np.flatnonzero(popularity)
        self._count = count = min(count, len(self._items))
        weights = popularity[self._items].astype(np.float64) ** _FLATTENING
        # The most popular are always drawn, and the others share the places that are left.
        ordered = np.sort(weights)
        factors = (count - np.arange(count)) / ordered.cumsum()[::-1][:count]
        factor = factors[np.argmax(factors * ordered[::-1][:count] <= 1 + 1e-9)]
        self._chances = np.minimum(1, weights * factor)
        self._ends = self._chances.cumsum()

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Items in ascending order, and the log of each one's chance."""
        places = self._ends.searchsorted(np.arange(self._count) + rng.random())
        places = np.unique(places.clip(max=len(self._items) - 1))
        return self._items[places], np.log(self._chances[places], dtype=np.float32)


def event_parts(
    lists: np.ndarray, times: np.ndarray | None, n_parts: int, draws: np.ndarray
) -> np.ndarray:
    """Each event's part of its list: at random, or else in order of time, which no part cuts."""
    if times is None:
        return (draws * n_parts).astype(np.int64)
    starts, ties = run_starts(lists), run_starts(lists, times)
    firsts, n_events = starts[owners := owners_of(starts)], np.diff(starts)[owners]
    n_before = ties[owners_of(ties)] - firsts
    return (n_before * n_parts / n_events + draws[firsts]).astype(np.int64)


def part_histories(
    lists: np.ndarray, parts: np.ndarray, is_timed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each event's history, where each history starts, and their events, end to end.

    A part's history is the earlier parts of its list, or without time all its other parts.
    """
    starts, n_parts = run_starts(lists), parts.max(initial=0) + 1
    owners = owners_of(starts)
    _, firsts, of_event = np.unique(
        owners * n_parts + parts, return_index=True, return_inverse=True
    )
    sizes = np.diff(starts)[owners[firsts]]
    events, histories = ranges(starts[owners[firsts]], sizes), np.arange(len(firsts)).repeat(sizes)
    own = parts[firsts][histories]
    is_kept = parts[events] < own if is_timed else parts[events] != own
    return of_event, histories[is_kept].searchsorted(np.arange(len(firsts) + 1)), events[is_kept]


class LogBatches:
    """One worker's `Batches` of a log."""

    def __init__(
        self,
        data: LogData,
        config: TowerConfig,
        seed: int,
        workers: Workers,
        encoders: tuple[Encoder, Encoder],
    ) -> None:
        self._data, self._config, self._seed, self._workers = data, config, seed, workers
        self._encoders, self._histories = encoders, data.histories.get()
        self.validation, n_items = data.validation.get(), data.items.n_rows
        id_stats = [stats.get() for stats in data.item_stats]
        self._catalogue = index_training_rows(data.catalogue.get().block, data.items, id_stats)
        self._priors = item_priors(self._histories, n_items, config.towers.half_life)
        self._negatives = Negatives(self._histories.popularity(n_items), config.towers.negatives)

    def training(self, first_step: int) -> Iterator[tuple[list[TowerBatch], list[int]]]:
        rows, settings, workers = self._data.train, self._config.training, self._workers
        shuffle = Shuffle.of(
            rows, row_bytes(rows), settings.batch_size, self._seed, settings.list_rows
        )
        first_epoch, skipped = divmod(step := first_step, shuffle.steps_per_epoch)
        for epoch in count(first_epoch):
            seed = epoch_seed(self._seed, epoch)
            encode = [encoder.for_training(seed) for encoder in self._encoders]
            for window in shuffle.windows(rows, epoch, skipped, workers.rank, workers.count):
                block = Block.concatenate(window.blocks)
                for (start, stop), size in zip(
                    pairwise(window.cuts), window.global_sizes.tolist(), strict=True
                ):
                    yield [self._batch(block[window.order[start:stop]], seed, step, encode)], [size]
                    step += 1
            skipped = 0

    def _batch(
        self, events: Block, seed: int, step: int, encode: list[Callable[[Block], Inputs]]
    ) -> TowerBatch:
        profile, settings, device = self._data.profile, self._config.towers, self._workers.device
        lists, own = events.queries[:, 0], events.targets[:, 0].astype(np.int64)
        times, is_timed = event_times(events, profile), profile.time is not None
        draws = uniform(events.row_number, seed, "part")
        parts = event_parts(lists, times if is_timed else None, settings.parts, draws)
        history_of_event, history_starts, earlier = part_histories(lists, parts, is_timed)

        periods = np.ceil((1 - self._histories.ages(times)) * N_PERIODS).clip(1).astype(int) - 1
        contexts = np.unique_inverse(context_keys(events, profile)).inverse_indices
        keys = (history_of_event * N_PERIODS + periods) * len(events) + contexts
        _, firsts, request_of_event = np.unique(keys, return_index=True, return_inverse=True)

        negatives, log_chances = self._negatives.draw(np.random.default_rng([self._seed, step]))
        items, places = np.unique_inverse(np.append(own, negatives))
        # By its row number, each item has its id dropped alike on every worker.
        numbers = (items + step * len(self._catalogue)).astype(np.uint64)

        owners = owners_of(starts := run_starts(lists))
        is_had = np.zeros((len(starts) - 1, len(negatives)), bool)
        nearest = negatives.searchsorted(own).clip(max=len(negatives) - 1)
        is_had[owners[is_drawn := negatives[nearest] == own], nearest[is_drawn]] = True
        weights = self._histories.recency(times, settings.half_life)
        weights *= np.diff(starts)[owners] ** -_LEVELLING

        def upload(array: np.ndarray) -> Tensor:
            return to_device(array, device)

        return TowerBatch(
            users=encode[0](events[firsts]),
            items=encode[1](replace(self._catalogue[items], row_number=numbers)),
            priors=upload(self._priors[items]),
            histories=HistoryBatch.of(history_starts, places[earlier], times[earlier], device),
            history_of_request=upload(history_of_event[firsts]),
            period_of_request=upload(periods[firsts]),
            request_of_event=upload(request_of_event),
            item_of_event=upload(places[: len(own)]),
            weights=upload(weights),
            negatives=upload(places[len(own) :]),
            log_chances=upload(log_chances),
            is_had=upload(is_had[owners[firsts]]),
        )
