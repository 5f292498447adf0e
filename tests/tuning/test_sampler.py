import numpy as np
import optuna
import pytest

from tabray.tuning.dimensions import Range
from tabray.tuning.sampler import SearchState, StructuredSampler
from tabray.tuning.suggestions import Suggestions

COLUMNS = [f"c{index}" for index in range(30)]
IMPORTANCES = {name: 0.5**index for index, name in enumerate(COLUMNS)}
EACH = {"dim": (4, 8, 16, 32, 64), "statistic": ("kfold", "ordered"), "permutations": (1, 2, 4, 8)}
DEFAULTS = {"dim": 16, "statistic": "kfold", "permutations": 4, "encoder": "embedding"}
DEFAULTS |= {"kind": "categorical"}
RATE = ("training", "learning_rate")
SUGGESTIONS = Suggestions(
    {("columns", name, key): v for name in COLUMNS for key, v in DEFAULTS.items()} | {RATE: 0.003},
    {("columns", name, key): d for name in COLUMNS for key, d in EACH.items()}
    | {RATE: Range(0.0001, 0.1, log=True)},
)


def loss(parameters):
    """Every column wants a size of 32, and the learning rate is near its best."""
    misses = [np.log2(parameters[f"{name}.dim"] / 32) ** 2 for name in COLUMNS]
    ordered = np.mean([parameters[f"{name}.statistic"] == "ordered" for name in COLUMNS])
    return np.mean(misses) + ordered + np.log(parameters["training.learning_rate"] / 0.002) ** 2


def run(n_trials, seed, suggestions=SUGGESTIONS, objective=loss, is_allowed=lambda _: True):
    scores = []

    def state():
        leader = min(scores, key=lambda entry: entry[1])[0]
        return SearchState(leader, scores, [p for p, _ in scores], IMPORTANCES, is_allowed)

    sampler = StructuredSampler(suggestions, seed, state)
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial(suggestions.defaults)
    for _ in range(n_trials):
        parameters = suggestions.suggest(study.ask())
        scores.append((parameters, objective(parameters)))
    return scores, sampler


@pytest.fixture(scope="module")
def trials():
    return run(24, seed=0)[0]


def test_it_finds_what_random_sampling_of_ninety_settings_cannot(trials):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    at_random = min(loss(SUGGESTIONS.suggest(study.ask())) for _ in trials)
    assert min(score for _, score in trials) < trials[0][1] / 2 < at_random


def test_columns_move_together_first_and_the_important_ones_are_freed(trials):
    def odd_ones(parameters):
        dims = [parameters[f"{name}.dim"] for name in COLUMNS]
        kinds = [parameters[f"{name}.statistic"] for name in COLUMNS]
        return [i for row in (dims, kinds) for i, value in enumerate(row) if row.count(value) < 15]

    assert not any(odd_ones(parameters) for parameters, _ in trials[:9])
    freed = [index for parameters, _ in trials for index in odd_ones(parameters)]
    assert freed
    assert freed.count(0) + freed.count(1) + freed.count(2) > len(freed) / 5


def test_a_setting_is_suggested_only_where_it_has_a_meaning(trials):
    for parameters, _ in trials:
        assert ("c0.permutations" in parameters) == (parameters["c0.statistic"] == "ordered")


def test_it_tries_each_allowed_point_once_and_then_says_that_none_is_left():
    width, depth = ("network", "width"), ("network", "depth")
    small = Suggestions({width: 8, depth: 1}, {width: (8, 16, 32), depth: (1, 2)})
    rules = (small, lambda p: p["network.width"], lambda p: p["network.width"] < 32)
    scores, sampler = run(4, 0, *rules)
    assert {tuple(p.values()) for p, _ in scores} == {(8, 1), (8, 2), (16, 1), (16, 2)}
    assert not sampler.is_exhausted
    assert run(5, 0, *rules)[1].is_exhausted
