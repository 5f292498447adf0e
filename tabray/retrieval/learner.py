"""The learner of a log: a sampled softmax that is corrected for how its negatives were drawn."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tabray.embeddings.store import Store
from tabray.features.encoder import Encoder
from tabray.features.key_stats import StatisticsStore
from tabray.retrieval.batches import LogBatches, TowerBatch
from tabray.retrieval.config import TowerConfig
from tabray.retrieval.data import LogData, as_log
from tabray.retrieval.exact import exact_lists
from tabray.retrieval.held_out import HeldOut
from tabray.retrieval.towers import Towers
from tabray.retrieval.vectors import TowerVectors, item_priors
from tabray.training.batches import ids_device
from tabray.training.checkpoints import load_network
from tabray.training.job import TrainingJob
from tabray.training.learner import Learner
from tabray.training.workers import Workers

_RULED_OUT = -30.0  # a score that counts for nothing, yet gives no denormal number


class TowerLearner(Learner[Towers]):
    """Trains the towers, and validates their lists over the whole catalogue."""

    def __init__(
        self,
        job: TrainingJob,
        towers: Towers,
        store: Store[Any],
        workers: Workers,
        encoders: tuple[Encoder, Encoder],
    ) -> None:
        super().__init__(job, towers, store, workers)
        self._data, self._config = _as_log(job)
        self._encoders = encoders

    @classmethod
    def open(
        cls, job: TrainingJob, workers: Workers, store: Store[Any], statistics: StatisticsStore
    ) -> tuple[Self, LogBatches]:
        (data, config), devices = _as_log(job), (workers.device, ids_device(store, workers))
        users = Encoder(data.profile, config.encodings, statistics, *devices)
        items = Encoder(data.items, config.items, StatisticsStore(data.item_stats), *devices)
        towers = Towers(users.shape, items.shape, config.network, job.seed)
        if job.start:
            load_network(towers, job.start)
        batches = LogBatches(data, config, job.seed, workers, (users, items))
        return cls(job, towers, store, workers, (users, items)), batches

    def _gradients(
        self, batch: TowerBatch, embeddings: list[Tensor], row_share: float
    ) -> list[Tensor]:
        towers, n_tables = self._network, len(batch.users.ids)
        embeddings = [rows.detach().requires_grad_() for rows in embeddings]
        items = towers.item_vectors(embeddings[n_tables:], batch.items, batch.priors)
        pooled = towers.pooled(items, batch.histories).index_select(0, batch.history_of_request)
        users = towers.user_vectors(
            embeddings[:n_tables], batch.users, pooled, batch.period_of_request
        )
        own = torch.linalg.vecdot(
            users.index_select(0, batch.request_of_event),
            items.index_select(0, batch.item_of_event),
        )
        others = torch.addmm(-batch.log_chances, users, items.index_select(0, batch.negatives).T)
        totals = others.masked_fill(batch.is_had, _RULED_OUT).logsumexp(dim=1)
        losses = softplus(totals.index_select(0, batch.request_of_event) - own)
        return self._gradients_of(losses @ batch.weights * row_share, embeddings)

    def evaluate(self, validation: HeldOut) -> tuple[float, int]:
        data, workers, store = self._data, self._workers, self.store
        vectors = TowerVectors(
            self.averaged_network(),
            data.profile,
            *self._encoders,
            lambda ids: store.pull(*store.plan([ids])),
        )
        priors = item_priors(data.histories.get(), data.items.n_rows, self._config.towers.half_life)
        items = vectors.of_items(data.catalogue.get().block, priors)
        own = np.array_split(np.arange(len(validation.requests)), workers.count)[workers.rank]
        users = vectors.of_users(validation.requests.take(own), items)
        lists = workers.gather(exact_lists(users, items, data.k, validation.seen[own]).items)
        if not np.isfinite(items).all():
            return math.nan, 0
        by_user = validation.ndcg(np.concatenate(lists), data.k)
        return 1 - by_user.sum() / max(1, len(by_user)), len(by_user)  # a refit has no users


def _as_log(job: TrainingJob) -> tuple[LogData, TowerConfig]:
    assert isinstance(job.config, TowerConfig)
    return as_log(job.data), job.config
