"""The scheduler on a clock of its own, with trials whose losses and times are given by a rule."""

import math
from zlib import crc32

import optuna
import pytest

from tabray.models import EXTRA_BASELINES
from tabray.models.catboost.family import CATBOOST, CatBoostSettings
from tabray.models.family import TrialResult
from tabray.models.network.sizes import SizeSettings
from tabray.training.config import NetworkConfig
from tabray.training.defaults import default_config
from tabray.tuning.family_search import FamilySearch
from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.scheduler import Schedule, TrialScheduler
from tabray.tuning.space import read_space
from tabray.tuning.suggestions import Suggestions, spelled_out

MARGIN = 0.01


@pytest.fixture
def simulate(shop_data, tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.time", lambda: clock[0])

    def run(
        loss,
        n_trials=None,
        deadline=math.inf,
        seconds=(10, 7),
        n_at_once=2,
        max_mb=None,
        room=10**12,
        space="default",
        storage=None,
    ):
        profile, space = shop_data.profile, read_space(space)
        config, sizes = default_config(profile), SizeSettings(max_mb=max_mb)
        settings, storage = (
            spelled_out(config, CATBOOST.as_overrides(CatBoostSettings())),
            storage or optuna.storages.InMemoryStorage(),
        )
        dimensions = space.dimensions(profile, {}, settings, sizes.widest)
        dimensions = {p: d for p, d in dimensions.items() if p[0] not in EXTRA_BASELINES}
        of_network, of_catboost = (
            Suggestions(
                settings,
                {p: d for p, d in dimensions.items() if (p[0] == "catboost") == is_catboost},
            )
            for is_catboost in (False, True)
        )
        networks = NetworkSpace(of_network, config, {}, profile, sizes, room)
        searches = [
            FamilySearch(networks, space, storage, 0, MARGIN, n_trials),
            FamilySearch(
                BaselineSpace("catboost", of_catboost, CatBoostSettings()),
                space,
                storage,
                0,
                MARGIN,
                None,
            ),
        ]
        folders = (tmp_path / "models", tmp_path / "scratch")
        scheduler = TrialScheduler(searches, Schedule(n_at_once, deadline), 0, folders)
        running = {}  # by name: the spec, when it began, and its reports so far
        while True:
            while spec := scheduler.next():
                running[spec.name] = spec, clock[0], 0
            if not running:
                return searches, clock[0]

            def due(name):
                spec, began, n_reports = running[name]
                return (
                    began
                    + (n_reports + 1) / 4 * seconds[not isinstance(spec.settings, NetworkConfig)]
                )

            name = min(running, key=due)
            clock[0], (spec, began, n_reports) = due(name), running[name]
            step = (n_reports + 1) * (25 if isinstance(spec.settings, NetworkConfig) else 100)
            scheduler.report(name, step, loss(spec))
            running[name] = spec, began, n_reports + 1
            if n_reports == 3 or spec.limit.is_reached():
                del running[name]
                scheduler.end(name, TrialResult(loss(spec), n_reports == 3), clock[0] - began, 0)

    return run


def by_rate(spec):
    settings = spec.settings
    is_network = isinstance(settings, NetworkConfig)
    return 1 + (settings.training.learning_rate * 100 if is_network else settings.l2_leaf_reg / 100)


def spent(search):
    return sum(record.seconds for record in search.records)


@pytest.mark.parametrize("n_at_once", [1, 2, 5])
@pytest.mark.parametrize("seconds", [(10, 3), (4, 30)])
def test_the_deadline_holds_and_both_families_get_the_same_time(simulate, n_at_once, seconds):
    deadline = 300 / n_at_once
    (network, catboost), ended = simulate(by_rate, None, deadline, seconds, n_at_once)
    assert 0.8 * deadline < ended <= deadline + max(seconds) / 4
    assert spent(catboost) == pytest.approx(spent(network), rel=0.2)


@pytest.mark.parametrize("n_at_once", [1, 3])
def test_with_a_number_of_trials_catboost_gets_the_time_that_they_take(simulate, n_at_once):
    (network, catboost), _ = simulate(by_rate, n_trials=12, n_at_once=n_at_once)
    assert len(network.trials.records) == 12
    assert spent(catboost) == pytest.approx(spent(network), rel=0.15)


def test_without_a_deadline_catboosts_defaults_run_to_their_end(simulate):
    (_, catboost), _ = simulate(by_rate, n_trials=2, seconds=(1, 100))
    assert [trial.state for trial in catboost.records] == ["finished"]


def test_only_trials_that_are_clearly_behind_are_pruned(simulate):
    (network, _), _ = simulate(lambda spec: 1 + crc32(spec.name.encode()) % 50 / 1000, 20)
    pruned = [trial for trial in network.trials.records if trial.state == "pruned"]
    assert pruned
    assert all(trial.loss > (1 + MARGIN) * network.ranking.leader.loss for trial in pruned)
    assert all(max(trial.curve) < 100 and trial.number > 1 for trial in pruned)


def test_a_lucky_seed_does_not_win(simulate, shop_data):
    defaults = default_config(shop_data.profile)

    def loss(spec):
        """The defaults are best on the first seed alone."""
        return 1.0 if spec.settings != defaults else 0.998 if spec.seed == 0 else 1.01

    (network, _), _ = simulate(loss, n_trials=8, deadline=10_000)
    assert network.ranking.leader.number == 0
    assert network.ranking.winner.number != 0


def test_nothing_over_the_cap_wins_however_good(simulate, shop_data):
    def loss(spec):
        is_network = isinstance(spec.settings, NetworkConfig)
        return 1 / (1 + spec.settings.embedding_bytes(shop_data.profile)) if is_network else 1

    (network, _), _ = simulate(loss, n_trials=12, max_mb=0.03)
    over = [trial.role for trial in network.trials.records if trial.n_bytes > 30_000]
    assert over == ["widest sizes"]
    assert network.ranking.winner.n_bytes <= 30_000


def test_a_family_whose_trials_all_fail_gives_up(simulate):
    (network, _), _ = simulate(lambda spec: math.nan, deadline=10_000, n_at_once=1)
    assert [trial.state for trial in network.records] == ["failed"] * 5


def test_a_resumed_family_tries_its_failed_defaults_again(simulate):
    storage = optuna.storages.InMemoryStorage()
    simulate(lambda spec: math.nan, n_trials=9, n_at_once=1, storage=storage)
    (network, _), _ = simulate(by_rate, n_trials=9, n_at_once=1, storage=storage)
    assert [(t.role, t.state) for t in network.records][5] == ("defaults", "finished")
    assert len(network.trials.records) == 9


def test_one_at_a_time_slow_defaults_leave_catboost_its_time(simulate):
    (network, catboost), _ = simulate(by_rate, None, 280, seconds=(200, 20), n_at_once=1)
    assert (network.records[0].state, spent(network)) == ("cut", 150)
    assert spent(catboost) > 100


def test_catboost_is_not_cut_short_before_the_networks_pace_is_known(simulate):
    (_, catboost), _ = simulate(by_rate, n_trials=20, n_at_once=8)
    assert [trial.state for trial in catboost.records[:3]] == ["finished"] * 3


def test_a_small_space_is_not_tried_over_and_over(simulate, tmp_path):
    (tmp_path / "two.yaml").write_text("network.width: [64, 128]")
    (network, _), _ = simulate(by_rate, n_trials=20, n_at_once=1, space=str(tmp_path / "two.yaml"))
    assert len(network.trials.records) <= 3


def test_no_trial_starts_that_has_no_room(simulate):
    (network, _), _ = simulate(by_rate, n_trials=10, room=30_000)
    assert not any(trial.is_over_cap for trial in network.trials.records)


@pytest.mark.parametrize(("deadline", "second"), [(42, "start 2"), (100, "widest sizes")])
def test_sizes_are_learned_first_only_if_there_is_time_for_more(simulate, deadline, second):
    (network, _), _ = simulate(by_rate, deadline=deadline)
    assert network.records[1].role == second
