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
from tabray.retrieval.towers import Towers, logits
from tabray.retrieval.vectors import TowerVectors, item_priors
from tabray.training.batches import ids_device
from tabray.training.checkpoints import load_network
from tabray.training.job import TrainingJob
from tabray.training.learner import Learner
from tabray.training.workers import Workers

_RULED_OUT = -30.0  # a score that counts for nothing, yet gives no denormal number
_TRUSTS = (1.0, 0.5, 0.25, 0.0)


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
        items = towers.items(embeddings[n_tables:], batch.items)
        pooled = towers.pooled(items, batch.histories).index_select(0, batch.history_of_request)
        users = towers.user_vectors(
            embeddings[:n_tables], batch.users, pooled, batch.period_of_request
        )
        own = torch.linalg.vecdot(
            users.index_select(0, batch.request_of_event),
            items.index_select(0, batch.item_of_event),
        )
        own = logits(own, batch.priors[batch.item_of_event])
        others = users @ items.index_select(0, batch.negatives).T
        others = logits(others, batch.priors[batch.negatives] - batch.log_chances)
        totals = others.masked_fill(batch.is_had, _RULED_OUT).logsumexp(dim=1)
        losses = softplus(totals.index_select(0, batch.request_of_event) - own)
        return self._gradients_of(losses @ batch.weights * row_share, embeddings)

    def evaluate(self, validation: HeldOut) -> tuple[float, int]:
        """The trust in the users' vectors is lowered for as long as that gains."""
        data, workers, store, towers = self._data, self._workers, self.store, self._averaged
        vectors = TowerVectors(
            towers, data.profile, *self._encoders, lambda ids: store.pull(*store.plan([ids]))
        )
        priors = item_priors(data.histories.get(), data.items.n_rows, self._config.towers.half_life)
        items = vectors.of_items(data.catalogue.get().block, priors)
        if not np.isfinite(items).all():
            return math.nan, 0
        if not validation.n_users:  # as in a refit
            return 1.0, 0
        own = np.array_split(np.arange(len(validation.requests)), workers.count)[workers.rank]
        requests, seen = validation.requests.take(own), validation.seen[own]
        highest, best = -1.0, 1.0
        for trust in _TRUSTS:
            towers.trust.fill_(trust)
            lists = exact_lists(vectors.of_users(requests, items), items, data.k, seen).items
            ndcg = float(validation.ndcg(np.concatenate(workers.gather(lists)), data.k).mean())
            if ndcg <= highest:
                break
            highest, best = ndcg, trust
        towers.trust.fill_(best)
        return 1 - highest, validation.n_users


def _as_log(job: TrainingJob) -> tuple[LogData, TowerConfig]:
    assert isinstance(job.config, TowerConfig)
    return as_log(job.data), job.config
