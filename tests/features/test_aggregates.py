"""Aggregates: what each computes, that none leaks, and that the defaults choose those that help."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tabray
from tabray.features.aggregates import AGGREGATES
from tabray.features.id_stats import build_id_stats
from tabray.features.statistics import draw_folds
from tabray.training.defaults import default_config
from tests import tables
from tests.command_line import run_tabray

every_kind = pytest.mark.parametrize("kind", list(AGGREGATES))
timed_or_not = pytest.mark.parametrize("time", [None, "when"])
START = pd.Timestamp("2024-01-01")


def messages(n=6000, n_people=150, n_pairs=1500, seed=0):
    """A random target, on pairs of people that repeat in both directions."""
    rng = np.random.default_rng(seed)
    pairs = rng.permuted(
        rng.integers(n_people, size=(n_pairs, 2))[rng.integers(n_pairs, size=n)], axis=1
    )
    return pd.DataFrame(
        {
            "sender": [f"p{person}" for person in pairs[:, 0]],
            "receiver": [f"p{person}" for person in pairs[:, 1]],
            "size": np.sin(pairs[:, 0]) + rng.normal(size=n) / 2,
            "when": START + pd.to_timedelta(rng.integers(400, size=n), "D"),
            "y": rng.normal(size=n),
        }
    )


def prepared(frame, folder, kind, **flags):
    shards = tables.write_shards(frame, folder / "data", 2)
    return tables.prepare(shards, "y", **{f"columns.sender.{kind}": "auto"}, **flags)


def encoders(data, kind, **settings):
    """The sender's encoders of that kind, each with its sums."""
    changes = {("columns", "sender", key): v for key, v in {kind: "auto", **settings}.items()}
    encodings = default_config(data.profile).with_overrides(changes).encodings
    found = [
        (encoder, data.id_stats[position].get())
        for position, encoder in encodings.aggregates(data.profile).items()
        if encoder.aggregate.request[:2] == ("sender", kind)
    ]
    assert found
    return found


def inputs(encoder, train, seed=0):
    """The training rows' inputs, from sums of those rows alone."""
    return encoder.for_training(build_id_stats([encoder.sums(train)], 1), seed)(train)


@every_kind
@timed_or_not
def test_a_row_never_sees_the_targets_of_its_own_fold_or_of_later_times(tmp_path, kind, time):
    data = prepared(messages(), tmp_path, kind, time=time)
    train = data.train.block()
    when = train.numbers[:, data.profile.time_position or 0]
    is_hidden = when >= np.median(when) if time else draw_folds(0, 8)[train.subfold] == 3
    checked = when <= np.median(when) if time else is_hidden
    changed = replace(train, targets=np.where(is_hidden[:, None], 9.0, train.targets))
    for encoder, _ in encoders(data, kind, horizon=0):
        before, after = inputs(encoder, train), inputs(encoder, changed)
        assert before[checked].std(axis=0).max() > 0.05
        np.testing.assert_allclose(before[checked], after[checked], atol=5e-3)


@every_kind
def test_under_time_later_rows_change_nothing(tmp_path, kind):
    data = prepared(messages(), tmp_path, kind, time="when")
    train = data.train.block()
    is_early = train.subfold < 20
    for encoder, _ in encoders(data, kind):
        early = inputs(encoder, train[is_early])
        np.testing.assert_allclose(inputs(encoder, train)[is_early], early, atol=1e-4)


@every_kind
@timed_or_not
def test_noise_scores_as_noise(tmp_path, kind, time):
    flags = {f"categorical.{kind}": "auto", "network.members": 2, "training.epochs": 6}
    flags |= {"training.evaluations": 1, "categorical.encoder": "none", "network.noise": 0}
    result = tables.fit_frame(messages(), tmp_path, "y", time=time, **flags)
    assert any(f"({kind}:" in name for name in result["aggregates"])
    # A leak would be learned, and then mislead on the held-out rows.
    losses = result["targets"]["y"]["test"]
    assert losses["network"] == pytest.approx(losses["constant"], rel=0.02)


@every_kind
@timed_or_not
def test_the_inputs_do_not_predict_a_random_target(tmp_path, kind, time):
    data = prepared(messages(20_000), tmp_path, kind, time=time)
    train = data.train.block()
    for encoder, stats in encoders(data, kind):
        columns = encoder.for_training(stats, 0)(train).astype(float)
        varying = columns[:, columns.std(axis=0) > 0]
        assert np.abs(np.corrcoef(train.targets[:, 0], varying.T)[0, 1:]).max() < 0.04


@timed_or_not
def test_none_is_chosen_for_a_random_target(tmp_path, time):
    shards = tables.write_shards(messages(n_people=90), tmp_path / "data")
    assert tables.prepare(shards, "y", time=time).profile.aggregates == ()


@pytest.fixture
def split(tmp_path):
    """`prepare`, for given training and validation rows."""
    frame = messages(3000)
    train, valid = frame[:2500], frame[2500:]
    held = {part: tables.write_shards(valid, tmp_path / part) for part in ("valid", "test")}

    def new_rows(kind):
        data = prepared(train, tmp_path, kind, **held)
        block = data.valid.block()
        return [e.for_new_rows(e.totals(stats), block) for e, stats in encoders(data, kind)]

    return (
        train.assign(y=(train["y"] - train["y"].mean()) / train["y"].std(ddof=0)),
        valid,
        new_rows,
    )


def test_shared_ids_get_the_other_role_and_the_reversed_pair(split):
    train, valid, new_rows = split
    roles = [(["receiver"], ["sender"]), (["receiver", "sender"], ["sender", "receiver"])]
    for actual, (there, here) in zip(new_rows("shares"), roles, strict=True):
        means = train.groupby(there)["y"].agg(lambda y: y.sum() / (len(y) + 2)).rename("mean")
        expected = valid.merge(means, how="left", left_on=here, right_index=True)["mean"]
        np.testing.assert_allclose(actual[:, 1], expected.fillna(0), atol=1e-4)


def test_an_ids_mean_of_a_number_and_the_rows_distance_from_it(split):
    train, valid, new_rows = split
    (actual,) = new_rows("means")
    means = valid["sender"].map(train.groupby("sender")["size"].mean())
    assert np.corrcoef(actual[:, 0], means)[0, 1] > 0.9999
    assert np.corrcoef(np.sinh(actual[:, 1]), valid["size"] - means)[0, 1] > 0.9999


def test_distinct_partners_are_counted_exactly(split):
    train, valid, new_rows = split
    (actual,) = new_rows("distinct")
    logs = np.log1p(valid["sender"].map(train.groupby("sender")["receiver"].nunique()))
    assert np.ptp(2 * actual[:, 0] - logs) < 1e-5


def test_a_timeline_has_the_nearest_targets_and_fading_means_both_ways(split):
    train, valid, new_rows = split
    actual = new_rows("timeline")[0].reshape(len(valid), 2, -1)
    span = np.ptp(train["when"].quantile([1 / 256, 255 / 256])).days
    for row, seen in list(zip(valid.itertuples(), actual, strict=True))[:60]:
        own = train[train["sender"] == row.sender]
        for sign, (nearness, _, last, *_, slow) in zip((1, -1), seen, strict=True):
            gaps = sign * (row.when - own["when"]).dt.days
            targets, gaps = own["y"][gaps >= 0], gaps[gaps >= 0]
            weights = 0.5 ** ((gaps - gaps.min()) / (span / 8))
            assert (nearness > 0) == (len(gaps) > 0)
            nearest = targets[gaps == gaps.min()]
            assert last == pytest.approx(nearest.sum() / (len(nearest) + 0.1), abs=1e-3)
            assert slow == pytest.approx(weights @ targets / (weights.sum() + 0.1), abs=0.01)


def test_training_rows_are_as_stale_as_the_horizon_says(tmp_path):
    frame = messages(8000, n_people=5)  # each sender has rows on nearly every day
    data = prepared(frame, tmp_path, "timeline", time="when")
    train = data.train.block()
    for horizon in (0.1, 0.4):
        ((encoder, stats),) = encoders(data, "timeline", horizon=horizon)
        nearness = encoder.for_training(stats, 0)(train[train.subfold >= 16])[:, 0]
        gaps = np.exp(1 - 4 * nearness)
        np.testing.assert_allclose(
            np.quantile(gaps, [0.25, 0.75]), [horizon / 4, 3 * horizon / 4], atol=0.02
        )


def test_ids_with_the_same_partners_get_the_same_vectors(tmp_path):
    rng = np.random.default_rng(0)
    sender = rng.integers(120, size=9000)
    frame = pd.DataFrame(
        {"sender": sender, "receiver": sender % 2 * 60 + rng.integers(60, size=9000)}
    )
    frame = frame.astype(str).add("x").assign(y=rng.normal(size=9000))
    data = prepared(frame, tmp_path, "cooccurrence")
    ((encoder, stats),) = encoders(data, "cooccurrence")
    valid = data.valid.block()
    leading = encoder.for_new_rows(stats.totals, valid)[:, :2]
    assert np.abs(np.corrcoef(sender[valid.row_number] % 2, leading.T)[0, 1:]).max() > 0.95


def reciprocal(n=5000):
    """Each pair writes once in each direction, and both rows have the same target."""
    rng = np.random.default_rng(0)
    one = messages(n, n_people=90, n_pairs=10 * n).drop_duplicates(["sender", "receiver"])
    one = one[one["sender"] < one["receiver"]][["sender", "receiver", "y"]]
    both = pd.concat([one, one.rename(columns={"sender": "receiver", "receiver": "sender"})])
    return both.assign(y=both["y"] + rng.normal(size=len(both)) / 4)


def drifting(n=8000, days=(0, 400)):
    """Each sender's level swings slowly, at a pace of its own."""
    rng = np.random.default_rng(days[0])
    sender, day = rng.integers(90, size=n), rng.integers(*days, size=n)
    level = np.sin(day / (15 + sender % 7) + sender) + rng.normal(size=n) / 4
    when = START + pd.to_timedelta(day, "D")
    return pd.DataFrame({"sender": [f"p{value}" for value in sender], "when": when, "y": level})


@pytest.mark.parametrize(("table", "kind"), [(reciprocal, "shares"), (drifting, "timeline")])
def test_the_defaults_choose_what_helps_and_say_so(tmp_path, table, kind):
    quick = {"training.epochs": 4, "training.evaluations": 2, "network.members": 3}
    with tables.logged() as lines:
        chosen = tables.fit_frame(table(), tmp_path / "on", "y", **quick)
    off = {f"categorical.{kind}": "none", "combinations.timeline": "none"}
    without = tables.fit_frame(table(), tmp_path / "off", "y", **quick, **off)
    name = next(name for name in chosen["aggregates"] if f"({kind}:" in name)
    assert f"  {name}" in lines and name not in without["aggregates"]
    with_it, without_it = (
        result["targets"]["y"]["test"]["network"] for result in (chosen, without)
    )
    assert with_it < 0.8 * without_it
    again = tabray.fit(
        config=tmp_path / "on/run/best.yaml", out=tmp_path / "again", baseline=False, quiet=True
    )
    assert again.result["targets"]["y"]["test"]["network"] == with_it


@every_kind
@timed_or_not
def test_an_update_gives_the_sums_of_all_rows(tmp_path, kind, time):
    frame = messages().sort_values("when")
    data = prepared(frame, tmp_path, kind, time=time)
    train, valid = data.train.block(), data.valid.block()
    for encoder, whole in encoders(data, kind):
        old, new = (
            build_id_stats([encoder.sums(rows)], 1) for rows in (train[:2000], train[2000:])
        )
        updated = encoder.extended(encoder.totals(old), new, 10**6)
        expected = encoder.for_new_rows(encoder.totals(whole), valid)
        np.testing.assert_allclose(
            encoder.for_new_rows(encoder.totals(updated), valid), expected, atol=1e-4
        )
        assert np.isfinite(encoder.for_training(updated, 0)(train[2000:])).all()


def test_a_full_timeline_forgets_its_oldest_periods(tmp_path):
    data = prepared(drifting().sort_values("when"), tmp_path, "timeline", time="when")
    ((encoder, whole),), train, valid = (
        encoders(data, "timeline"),
        data.train.block(),
        data.valid.block(),
    )
    old, new = (build_id_stats([encoder.sums(rows)], 1) for rows in (train[:-50], train[-50:]))
    updated = encoder.extended(encoder.totals(old), new, 1500)
    actual, expected = (
        encoder.for_new_rows(encoder.totals(each), valid) for each in (updated, whole)
    )
    assert len(updated.totals.hashes) <= 1500 < len(whole.totals.hashes)
    np.testing.assert_allclose(actual[:, :3], expected[:, :3], atol=1e-4)


@timed_or_not
def test_a_run_with_every_aggregate_refits_updates_and_predicts(tmp_path, time):
    frame = messages().sort_values("when")
    frame["y"] += 2 * frame["size"]
    frame.loc[frame.index[::50], ["sender", "size", "when"]] = None
    flags = {f"categorical.{kind}": "auto" for kind in AGGREGATES}
    first = tables.fit_frame(
        frame[:4000], tmp_path, "y", sets=tables.QUICK, time=time, refit=True, **flags
    )
    run_tabray(
        "update",
        tmp_path / "run",
        tables.write_shards(frame[4000:], tmp_path / "new"),
        out=tmp_path / "next",
    )
    updated = tables.result_of(tmp_path / "next")
    assert updated["aggregates"] == first["aggregates"] and updated["update"] != "rejected"
    rows = frame[:300].assign(receiver=["stranger", *frame["receiver"][1:300]])
    rows.loc[rows.index[1:3], "when"] = pd.to_datetime(["1700-01-01", "2200-01-01"])
    model = tabray.load(tmp_path / "next")
    together = model.predict(rows, model="network")["y"].to_numpy()
    alone = [model.predict(rows[row : row + 1], model="network")["y"].item() for row in range(5)]
    assert np.corrcoef(together, rows["y"])[0, 1] > 0.7
    np.testing.assert_allclose(alone, together[:5], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("shares", "reciever", 'columns.sender.shares is "reciever".*Did you mean "receiver"'),
        ("means", "when", "another numeric column in use. There are: size"),
        ("timeline", "size", "another time column in use. There are: when"),
    ],
)
def test_a_column_that_does_not_suit_is_refused(tmp_path, kind, value, message):
    with pytest.raises(tabray.InputError, match=message):
        tables.fit_frame(messages(500), tmp_path, "y", **{f"columns.sender.{kind}": value})


@pytest.mark.parametrize("max_ids", [2000, 10**6])
def test_a_numbers_exact_value_can_have_a_timeline(tmp_path, max_ids):
    frame = drifting()
    frame["price"] = frame.pop("sender").str[1:].astype(int) * 1.01
    frame["y"] += np.sin(frame["price"] * 50)
    result = tables.fit_frame(frame, tmp_path, "y", sets=tables.QUICK, max_ids=max_ids)
    assert "price (timeline: when)" in result["aggregates"]


@pytest.mark.parametrize("n_lists", [1, 4])
def test_a_pair_matrix_of_low_rank_gives_only_real_components(tmp_path, n_lists):
    sender, receiver = np.divmod(np.arange(100 * 60), 60)
    frame = pd.DataFrame({"sender": sender, "receiver": receiver + sender % n_lists * 45})
    frame = frame.astype(str).add("x").assign(y=np.random.default_rng(0).normal(size=len(frame)))
    held = {part: tables.write_shards(frame, tmp_path / part) for part in ("valid", "test")}
    first, second = (
        [
            a
            for a in prepared(frame, tmp_path / name, "cooccurrence", **held).profile.aggregates
            if a.request[:2] == ("sender", "cooccurrence")
        ]
        for name in "ab"
    )
    assert first == second
    assert [aggregate.constants[1] for aggregate in first] == [n_lists] * (n_lists > 1)


def test_a_capped_timeline_lacks_the_same_ids_in_training_as_afterwards(tmp_path):
    data = prepared(messages(), tmp_path, "timeline", max_ids=600)
    ((encoder, stats),), train = encoders(data, "timeline"), data.train.block()
    is_known = encoder.for_new_rows(encoder.totals(stats), train).any(axis=1)
    assert 0.2 < is_known.mean() < 0.9 and len(stats.totals.hashes) <= 600
    np.testing.assert_array_equal(encoder.for_training(stats, 0)(train).any(axis=1), is_known)
