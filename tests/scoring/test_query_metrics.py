"""NDCG, MRR and GAUC against scikit-learn and brute force."""

from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from tabray.scoring.metrics.queries import Queries


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_are_those_of_each_query_with_ties_in_every_order(seed):
    rng = np.random.default_rng(seed)
    queries, labels, scores = (rng.integers(n, size=60).astype(float) for n in (25, 4, 3))
    weights = 1 + queries % 3
    found = {"ndcg@3": [], "mrr": [], "gauc": []}
    for query in np.unique(queries):
        y, s, weight = labels[queries == query], scores[queries == query], 1 + query % 3
        if y.min() < y.max():
            relevant = y > y.mean()
            orders = (np.lexsort((luck, -s)) for luck in permutations(range(len(y))))
            found["mrr"].append((np.mean([1 / (1 + relevant[o].argmax()) for o in orders]), weight))
            found["ndcg@3"].append((ndcg_score([y], [s], k=3), weight))
            found["gauc"].append((roc_auc_score(relevant, s), weight * len(y)))
    measured = Queries(queries, labels, weights)
    assert len(measured) == len(found["mrr"]) > 5
    for name, pairs in found.items():
        values, shares = zip(*pairs, strict=True)
        assert measured.measure(name, scores) == pytest.approx(np.average(values, weights=shares))


@pytest.mark.parametrize("labels", [[], [0.1, 0.1, 0.1]])
def test_without_different_labels_there_is_no_figure(labels):
    labels = np.array(labels)
    assert np.isnan(Queries(0 * labels, labels, 1 + labels).measure("ndcg@10", labels))
