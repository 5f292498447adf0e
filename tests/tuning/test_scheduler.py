"""The scheduler on a clock of its own, with trials whose losses and times are given by a rule."""

import math
import re
from dataclasses import replace
from zlib import crc32

import optuna
import pytest

from tabray.config.ensemble import EnsembleSettings
from tabray.models import EXTRA_BASELINES
from tabray.models.catboost.family import CATBOOST, CatBoostSettings
from tabray.models.family import TrialResult
from tabray.models.network.sizes import SizeSettings
from tabray.training.config import NetworkConfig
from tabray.training.defaults import default_config
from tabray.tuning.ensemble import TrialEnsemble
from tabray.tuning.family_search import FamilySearch, StudyOptions
from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.records import Ranking, TrialRecord
from tabray.tuning.scheduler import Schedule, TrialScheduler
from tabray.tuning.space import read_space
from tabray.tuning.suggestions import Suggestions, spelled_out
from tests import tables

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
        strategy=None,
        **own,
    ):
        profile, space = shop_data.profile, read_space(space)
        changes = {"patience": 1000, "bytes_price": 0.0, **(strategy or {})}
        space = replace(space, strategy=replace(space.strategy, **changes))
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
        options = StudyOptions(0, MARGIN, **own)
        searches = [
            FamilySearch(networks, space, storage, replace(options, n_trials=n_trials)),
            FamilySearch(
                BaselineSpace("catboost", of_catboost, CatBoostSettings()), space, storage, options
            ),
        ]
        folders = (tmp_path / "models", tmp_path / "scratch")
        ensemble = TrialEnsemble(
            None, folders[0], EnsembleSettings()
        )  # these trials keep no scores
        scheduler = TrialScheduler(searches, ensemble, Schedule(n_at_once, deadline), 0, folders)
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
    assert len(network.records) == 12
    assert spent(catboost) == pytest.approx(spent(network), rel=0.15)


def test_without_a_deadline_catboosts_defaults_run_to_their_end(simulate):
    (_, catboost), _ = simulate(by_rate, n_trials=2, seconds=(1, 100))
    assert [trial.state for trial in catboost.records] == ["finished"]


def test_only_trials_that_are_clearly_behind_are_pruned(simulate):
    (network, _), _ = simulate(lambda spec: 1 + crc32(spec.name.encode()) % 50 / 1000, 20)
    pruned = [trial for trial in network.records if trial.state == "pruned"]
    assert pruned
    assert all(trial.loss > (1 + MARGIN) * network.ranking.leader.loss for trial in pruned)
    assert all(max(trial.curve) < 100 and trial.number > 1 for trial in pruned)


def by_chance(spec):
    return 1 + crc32(spec.name.encode()) % 50 / 10_000


@pytest.mark.parametrize("price", [0, 0.01])
def test_with_repeats_the_winner_is_optunas_best_trial(simulate, price):
    storage = optuna.storages.InMemoryStorage()
    searches, _ = simulate(
        by_chance, deadline=300, storage=storage, strategy={"bytes_price": price}
    )
    assert optuna.get_all_study_names(storage) == ["network", "catboost"]
    for search in searches:
        study = optuna.load_study(study_name=search.name, storage=storage)
        assert study.best_trial.number == search.ranking.winner.number
        repeats = [trial for trial in study.trials if "of" in trial.user_attrs]
        assert 0 < len(repeats) < len(study.trials) / 3
        assert all(trial.params == study.trials[trial.user_attrs["of"]].params for trial in repeats)
        assert len({trial.seed_offset for trial in search.records}) == len(search.records)
        for trial in search.ranking.ranked:  # so that Optuna's samplers pay the price too
            if trial.state == "finished":
                factor = (1 + trial.n_bytes / 100_000) ** (price / math.log(2))
                assert study.trials[trial.number].value == pytest.approx(trial.loss * factor)


def test_a_trial_that_was_cut_short_is_not_complete_in_optuna(simulate):
    storage = optuna.storages.InMemoryStorage()
    (_, catboost), _ = simulate(by_rate, deadline=50, seconds=(10, 100), storage=storage)
    trial = optuna.load_study(study_name="catboost", storage=storage).trials[0]
    assert (catboost.ranking.winner.state, trial.state.name) == ("cut", "PRUNED")
    (_, resumed), _ = simulate(by_rate, n_trials=1, storage=storage)
    assert [t.state for t in resumed.records if t.role == "defaults"] == ["cut", "finished"]


@pytest.mark.parametrize(("loss", "is_named"), [(0.95, True), (0.999, False)])
def test_a_trial_that_was_cut_short_does_not_win_but_a_clear_lead_is_noted(loss, is_named):
    whole = TrialRecord("catboost", 0, "defaults", "finished", value=1.0)
    cut = TrialRecord("catboost", 1, "sampled", "cut", value=loss)
    ranking = Ranking([whole, cut])
    assert (ranking.winner, ranking.cut_while_ahead) == (whole, cut if is_named else None)
    assert Ranking([cut]).cut_while_ahead is None


def test_a_repeat_keeps_a_default_that_the_space_lacks(simulate, tmp_path):
    (space := tmp_path / "space.yaml").write_text(
        "network.width: [24, 520]\ntraining.learning_rate: {low: 0.02, high: 0.1}"
    )
    (network, _), _ = simulate(by_rate, n_trials=20, space=str(space))
    repeats = [trial for trial in network.records if trial.role == "repeat of 0"]
    assert repeats and all(trial.parameters == {} for trial in repeats)
    assert all(len(t.parameters) == 2 for t in network.records[1:] if "of" not in t.measured)


@pytest.mark.parametrize("sampler", ["tpe", "gp", "random", optuna.samplers.RandomSampler(0)])
def test_no_sampler_starts_a_trial_that_has_no_room(simulate, sampler):
    given = (
        {"strategy": {"sampler": sampler, "portfolio": 0}}
        if isinstance(sampler, str)
        else {"sampler": sampler}
    )
    (network, _), _ = simulate(by_rate, n_trials=8, seconds=(1, 100), room=30_000, **given)
    ran = [trial for trial in network.records if trial.counts]
    assert len(ran) == 8
    assert not any(trial.is_over_cap for trial in ran)


@pytest.mark.parametrize("n_at_once", [1, 8])
def test_refusals_do_not_end_the_search(simulate, tmp_path, n_at_once):
    (tmp_path / "s.yaml").write_text("categorical.dim: [2, 32, 64, 128]\nsearch.sampler: random")
    (network, _), _ = simulate(
        by_rate, 20, n_at_once=n_at_once, room=30_000, space=str(tmp_path / "s.yaml")
    )
    assert sum(trial.counts for trial in network.records) == 20 < len(network.records)


def test_a_users_pruner_stops_any_trial_but_the_defaults_and_the_screened(simulate):
    pruner = optuna.pruners.ThresholdPruner(upper=0.5)
    (network, _), _ = simulate(lambda spec: 1.0, n_trials=6, n_at_once=1, pruner=pruner)
    assert [trial.state for trial in network.records] == ["finished"] * 2 + ["pruned"] * 4


def test_it_stops_once_trials_gain_nothing_and_goes_on_while_they_do(simulate):
    (network, catboost), ended = simulate(lambda spec: 1.0, deadline=5000, strategy={"patience": 5})
    assert network.has_converged and catboost.has_converged and ended < 300

    def ever_better_networks(spec):
        return 0.99 ** int(spec.name[-4:]) if spec.family == "network" else 1.0

    (network, catboost), ended = simulate(
        ever_better_networks, deadline=400, strategy={"patience": 5}
    )
    assert catboost.has_converged and not network.has_converged and ended > 380
    assert spent(network) > 5 * spent(catboost)


def test_each_line_says_what_changed_and_the_time_left(simulate, tmp_path):
    (tmp_path / "one.yaml").write_text(
        "rules: [{match: '????', dim: [4, default]}]\nstarts: [{categorical.dim: 4}]"
    )
    with tables.logged() as lines:
        simulate(by_rate, deadline=100, space=str(tmp_path / "one.yaml"))
    line = "  network trial 1, start 1 (dim=4 for item, user): validation loss 1.3. About "
    assert any(re.fullmatch(re.escape(line) + r"\d:\d\d left", each) for each in lines), lines


def test_nothing_over_the_cap_wins_however_good(simulate, shop_data):
    def loss(spec):
        is_network = isinstance(spec.settings, NetworkConfig)
        return 1 / (1 + spec.settings.embedding_bytes(shop_data.profile)) if is_network else 1

    (network, _), _ = simulate(loss, n_trials=12, max_mb=0.03)
    over = [trial.role for trial in network.records if trial.n_bytes > 30_000]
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
    assert len(network.records) == 9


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
    assert len(network.records) <= 3


def test_no_trial_starts_that_has_no_room(simulate):
    (network, _), _ = simulate(by_rate, n_trials=10, room=30_000)
    assert not any(trial.is_over_cap for trial in network.records)


@pytest.mark.parametrize(("deadline", "second"), [(42, "portfolio"), (100, "widest sizes")])
def test_sizes_are_learned_first_only_if_there_is_time_for_more(simulate, deadline, second):
    (network, _), _ = simulate(by_rate, deadline=deadline)
    assert network.records[1].role.startswith(second)
