"""Histories, negatives, the top lists and their scores."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.profile import Profile
from tabray.models.recommenders.baseline import Tuned, climb
from tabray.retrieval import exact
from tabray.retrieval.approximate import ApproximateIndex
from tabray.retrieval.batches import Negatives, event_parts, part_histories
from tabray.retrieval.exact import exact_lists
from tabray.retrieval.held_out import HeldOut
from tabray.retrieval.histories import Histories
from tabray.table.schema import Column
from tabray.training.job import Limit


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_event_sees_itself_another_user_or_under_time_a_later_one(seed, is_timed):
    rng = np.random.default_rng(seed)
    users, times = rng.integers(12, size=200), rng.integers(15, size=200)
    users, times = (values[np.lexsort((times, users))] for values in (users, times))
    parts = event_parts(users, times if is_timed else None, 4, rng.random(200))
    of_event, starts, events = part_histories(users, parts, is_timed)
    for event, history in enumerate(of_event):
        seen = events[starts[history] : starts[history + 1]]
        assert event not in seen and (users[seen] == users[event]).all()
        assert not is_timed or (times[seen] < times[event]).all()
    assert np.diff(starts)[of_event].mean() > 4


def test_negatives_are_drawn_as_often_as_their_correction_says():
    popularity = np.array([0, 5000, 900, *range(1, 60)], "f4")
    negatives, rng = Negatives(popularity, 12), np.random.default_rng(0)
    n_drawn, estimate = np.zeros(len(popularity)), np.zeros(len(popularity))
    for _ in range(4000):
        items, log_chances = negatives.draw(rng)
        n_drawn[items] += 1
        estimate[items] += np.exp(-log_chances) / 4000
    assert n_drawn.sum() == 12 * 4000 and n_drawn[0] == 0 and n_drawn[1] == 4000
    assert estimate[1:] == pytest.approx(1, abs=0.3) and estimate.sum() == pytest.approx(61, 0.02)


@pytest.mark.parametrize(("d", "k", "is_sparse"), [(5, 4, False), (5, 99, True), (1, 4, False)])
def test_exact_lists_are_the_best_unseen_items(monkeypatch, d, k, is_sparse):
    monkeypatch.setattr(exact, "_TILE_USERS", 4)
    monkeypatch.setattr(exact, "_TILE_ITEMS", 7)
    rng = np.random.default_rng(0)
    users, items = rng.random((10, d), "f4"), rng.normal(size=(40, d)).astype("f4")
    seen = random_array((10, 40), density=0.3, rng=0, format="csr")
    lists = exact_lists(csr_array(users) if is_sparse else users, items, k, seen).items
    for scores, had, found in zip(users @ items.T, seen.toarray(), lists, strict=True):
        assert list(found[found >= 0]) == [i for i in np.argsort(-scores) if not had[i]][:k]


def test_the_index_holds_the_exact_lists_and_never_a_seen_item():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(200, 15))
    items = centres[rng.integers(200, size=60_000)] + rng.normal(0, 0.4, (60_000, 15))
    items = (items / np.linalg.norm(items, axis=1, keepdims=True)).astype("f4")  # none is longest
    users = items[:400] + rng.normal(0, 0.1, (400, 15)).astype("f4")
    had = exact_lists(users, items, 45).items
    seen = csr_array((np.ones(had.size), (np.arange(400).repeat(45), had.ravel())), (400, 60_000))
    index = ApproximateIndex(items, users[:200], seen[:200])
    found, right = (
        lists.items[200:]
        for lists in (index.lists(users, 10, seen), exact_lists(users, items, 10, seen))
    )
    assert index._efforts[10] is not None
    assert (found[:, :, None] == right[:, None]).any(axis=2).mean() > 0.95
    assert not (found[:, :, None] == had[200:, None]).any()


def test_held_out_events_count_once_unless_had_and_outside_the_catalogue_as_misses():
    histories = Histories(np.array([0, 2]), np.array([0, 1]), np.zeros(2), np.array([32], "u8"))
    users = np.array([[32], [32], [32], [32], [64]], "u8")  # the second is new
    items = np.array([[0.0], [2], [2], [-5], [1]])
    profile = Profile(2, None, Fields.of([Column("user", "categorical", "")], None), (), (), ())
    events = Block.of(hashes=users, queries=users, targets=items)
    held_out = HeldOut.of(events, profile, histories, n_items=4, most=10)
    lists, second = np.array([[3, 2], [1, -1]]), 1 / np.log2(3)
    assert held_out.ndcg(lists, 2) == pytest.approx([second / (1 + second), 1])
    expected = {"recall@2": 0.75, "new_users": 1, "new_items": second / (1 + second)}
    assert held_out.measure(lists, 2) == pytest.approx(expected | {"coverage": 0.75})
    assert HeldOut.of(events, profile, histories, n_items=4, most=1).n_users == 1


def test_tuning_climbs_to_the_best_within_its_bounds_or_says_that_it_was_stopped():
    def attempt(point):
        return 100 - np.log2(point["a"] / 0.25) ** 2 + point["b"], point

    tuned, steps = {"a": Tuned(8.0, 0.01, 100), "b": Tuned(2, 1, 20)}, [{"a": 2}, {"b": 2}]
    assert climb(tuned, steps, attempt, Limit())[::2] == ({"a": 0.25, "b": 20}, True)
    assert climb(tuned, steps, attempt, Limit(0))[::2] == ({"a": 8, "b": 2}, False)
