from dataclasses import replace

import pytest

from tabray.config.job import make_job
from tabray.errors import InputError
from tabray.features.aggregates import AGGREGATES
from tabray.features.aggregates.spec import Aggregate
from tabray.models import BASELINES, FAMILIES
from tabray.pipeline.settings import ModelSettings
from tabray.training.defaults import default_config
from tabray.tuning.space import read_space
from tabray.tuning.suggestions import Suggestions, parameter_name, spelled_out


def job_from(text, tmp_path, flags=None, sets=()):
    (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
    return make_job(flags or {}, str(tmp_path / "job.yaml"), sets)


def test_flags_win_over_the_file_and_set_over_both(tmp_path):
    text = "data: a.csv\ntarget: no\nseed: 1\nworkers: 2\nnetwork: {width: 8, depth: 1}\n"
    job = job_from(text, tmp_path, {"seed": 2, "data": "b.csv"}, ["seed=3", "network.width=16"])
    assert (job.paths.data, job.table.target, job.options.seed, job.options.workers) == (
        "b.csv",
        ("no",),
        3,
        2,
    )
    assert job.overrides == {("network", "width"): 16, ("network", "depth"): 1}


@pytest.mark.parametrize("name", ["a.b", "a b", "a/b", "город", "a=b", "network"])
def test_any_column_name_can_be_set(name):
    job = make_job({"data": "a.csv", "target": ["y"]}, sets=[f"columns.{name}.dim=4"])
    assert job.overrides == {("columns", name, "dim"): 4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tagret: y", 'Did you mean "target"'),
        ("training: {epoch: 3}", 'Did you mean "epochs"'),
        ("seed: 1\nseed: 2", "given twice"),
        ("seed: [1", "not valid YAML"),
        ("format: 2", "has format 2"),
        ("- data", "key: value"),
        ("a: &a [1]\nb: *a", "alias"),
        ("seed: " + "[" * 100_000, "nested more than"),
        ("#" * 3_000_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_job_file_names_the_file(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"(?s)job\.yaml.*{message}"):
        job_from(text, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("network: {widht: [1]}", 'Did you mean "width"'),
        ("network: {width: []}", "empty list"),
        ("network: {width: {low: 9, high: 1}}", "low and then high"),
        ("network: {dropout: {low: 0, high: 0.5, log: true}}", "above zero"),
        ("rules: [{kind: categorical, encoder: [ple]}]", "categorical.encoder is 'ple'"),
        ("format: 1", "nothing to search"),
        ("network: {widht: {times: [1, 2]}}", 'Did you mean "width"'),
        ("network: {width: {times: [0]}}", "times must be between"),
        ("network: {width: [8]}\nsearch: {sampler: best}", "search.sampler is 'best'"),
        ("network: {width: [8]}\nstarts: [{network.depth: deep}]", "network.depth is 'deep'"),
        ("network: {width: [8]}\nstarts: 3", "starts must be a list"),
        ("network: {width: [8]}\nstarts: [{network.width: {low: 1, high: 2}}]", "takes one value"),
        ("sizes.max_mb: [1, 2]", "cannot be searched"),
    ],
)
def test_a_mistake_in_a_space_names_the_file(tmp_path, text, message):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"space\.yaml.*{message}"):
        read_space(str(tmp_path / "space.yaml"))


def dimensions_of(space, profile, pinned=()):
    baselines = {name: FAMILIES[name].sections[name]() for name in BASELINES}
    settings = ModelSettings(default_config(profile), baselines)
    defaults = spelled_out(settings.network, settings.baseline_overrides)
    return space.dimensions(profile, dict(pinned), defaults, 64), defaults


@pytest.mark.parametrize("name", ["quick", "default", "thorough", "compact"])
def test_a_ready_space_holds_the_defaults_and_its_own_starts(shop_data, name):
    space = read_space(name)
    built = (
        Aggregate(column, kind, (), ())
        for column, kind, _ in space.aggregates(shop_data.profile, {})
    )
    shop_data = replace(shop_data, profile=replace(shop_data.profile, aggregates=tuple(built)))
    for time in (None, "when"):
        dimensions, defaults = dimensions_of(space, replace(shop_data.profile, time=time))
        assert [path for path, d in dimensions.items() if defaults[path] not in d] == []
    assert {("catboost", "permutation_count"), ("catboost", "max_ctr_complexity")} <= set(
        dimensions
    )
    assert "learned" in dimensions["columns", "item", "dim"]
    suggestions = Suggestions(defaults, dimensions)
    assert all(len(suggestions.start(start)) >= len(start) for start in space.starts)


def test_the_default_space_holds_every_setting_of_the_portfolio(shop_data):
    space = read_space("default")
    dimensions, defaults = dimensions_of(space, replace(shop_data.profile, time="when"))
    suggestions = Suggestions(defaults, dimensions)
    assert len(space.portfolio) == space.strategy.portfolio
    for start in space.portfolio:
        assert all(suggestions.start({path: value}) for path, value in start.items()), start


@pytest.mark.parametrize("column", ["user", "a.b", "when:hour", "network", "text.x", "lightgbm"])
def test_set_takes_the_names_that_optuna_and_tune_show(column):
    name = parameter_name(("columns", column, "dim"))
    job = make_job({"data": "a.csv", "target": ["y"]}, sets=[f"{name}=4"])
    assert job.overrides == {("columns", column, "dim"): 4}


def test_only_aggregates_that_the_table_can_have_are_searched(shop_data):
    space, profile = read_space("default"), shop_data.profile
    assert ("user", "means", "auto") in space.aggregates(profile, {})
    assert ("user", "means", "auto") not in space.aggregates(
        profile, {("categorical", "means"): "none"}
    )
    dimensions, _ = dimensions_of(
        space, replace(profile, aggregates=(Aggregate("user", "means", (), ()),))
    )
    searched = {path: values for path, values in dimensions.items() if path[-1] in AGGREGATES}
    assert searched == {("columns", "user", "means"): ("none", "auto")}


def test_rules_select_by_name_pattern_kind_and_cardinality(shop_data, tmp_path):
    (tmp_path / "space.yaml").write_text(
        "rules:\n"
        "  - {dim: [1, default]}\n"
        "  - {match: 'when:*', dim: [2]}\n"
        "  - {min_cardinality: 100, dim: {times: [0.5, 2, 1000]}}\n"
        "  - {kind: numeric, match: price, bins: [4, 8]}\n"
        "columns.user.folds: [2, 4]\n"
    )
    pinned = {("columns", "when:hour", "dim"): 3}
    dimensions, _ = dimensions_of(
        read_space(str(tmp_path / "space.yaml")), shop_data.profile, pinned
    )
    assert {path[1:]: d for path, d in dimensions.items() if path[0] == "columns"} == {
        ("user", "dim"): (1, 16),
        ("item", "dim"): (8, 32),
        ("when:date", "dim"): (2,),
        ("price", "bins"): (4, 8),
        ("user", "folds"): (2, 4),
    }
    assert ("catboost", "depth") in dimensions  # though the file is silent on it
