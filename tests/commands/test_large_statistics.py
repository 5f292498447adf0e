"""Id statistics that are sharded, or not built, give the model that whole ones give."""

import numpy as np
import pandas as pd
import pytest

import tabray
from tabray.features.key_stats import StatisticsShard, StatisticsStore, in_this_process
from tabray.features.rows import Held
from tests import tables
from tests.command_line import run_tabray

SETS = [*tables.QUICK, "training.precision=float32", "network.activation=silu"]


def predictions(run, frame):
    return tabray.load(run).predict(frame, model="network").select_dtypes(float)


@pytest.mark.parametrize("time", [None, "when"])
def test_a_fit_a_refit_and_an_update_are_the_same_on_sharded_statistics(tmp_path, time):
    frame = tables.only(tables.shop(), "bought")
    frame = frame.assign(
        when=np.arange(len(frame)),
        seen=[[item] for item in np.roll(frame["item"].fillna("none"), 1)],
    )
    first, later = (
        frame[:2000],
        frame[2000:].assign(
            user=lambda rows: rows["user"].where(rows.index % 2 == 0, "new " + rows["user"])
        ),
    )
    new = tables.write_shards(later, tmp_path / "new")
    for name in ("whole", "sharded"):
        with tables.sharded_statistics(name == "sharded"), tables.logged() as lines:
            tables.fit_frame(first, tmp_path / name, "bought", sets=SETS, time=time, refit=True)
            run_tabray("update", tmp_path / name / "run", new, out=tmp_path / name / "next")
        plans = [line for line in lines if "placement" in line]
        assert [" of embeddings and " in plan for plan in plans] == [name == "sharded"] * 3
    for run in ("run", "next"):
        whole, sharded = (
            predictions(tmp_path / name / run, frame) for name in ("whole", "sharded")
        )
        pd.testing.assert_frame_equal(sharded, whole, atol=1e-4)
    for name in ("whole", "sharded"):
        run_tabray(
            "embeddings", tmp_path / name / "next", column="user", out=tmp_path / f"{name}.parquet"
        )
    whole, sharded = (
        pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("whole", "sharded")
    )
    assert sharded["key"].tolist() == whole["key"].tolist()


def test_a_shard_fetches_only_its_own_parts(tmp_path, monkeypatch):
    with tables.sharded_statistics():
        data = tables.prepare(tables.write_shards(tables.shop(), tmp_path / "data"), "bought")
    parts, fetched = data.id_stats[0].parts, [set(), set()]

    def shard(index):
        call = in_this_process(StatisticsShard(data.id_stats))

        def watched(*arguments):
            with monkeypatch.context() as patch:
                patch.setattr(Held, "get", lambda held: fetched[index].add(id(held)) or held.value)
                return call(*arguments)

        return watched

    hashes = data.train.block().hashes[:, 0]
    (pulled,) = StatisticsStore(data.id_stats, [shard(0), shard(1)]).pull({0: hashes}).values()
    assert fetched == [set(map(id, parts[0::2])), set(map(id, parts[1::2]))]
    assert pulled.totals.sums[:, 0].sum() == len(hashes)


def test_without_a_statistic_only_the_vocabulary_is_built(tmp_path):
    shards = tables.write_shards(tables.shop(), tmp_path / "data")
    off = {"columns.user.statistic": "none", "combinations.statistic": "none"}
    usual, without = (tables.prepare(shards, "bought", **flags) for flags in ({}, off))
    assert usual.profile.combinations and not without.profile.combinations
    assert without.profile.ids == usual.profile.ids
    for at, name in enumerate(usual.profile.ids):
        whole, lean = (data.id_stats[at].get() for data in (usual, without))
        n_entries = len(whole.totals.hashes if name == "user" else whole.fold_sums.codes)
        assert len(lean.fold_sums.codes) == n_entries
        values = (
            s.values[d.train.block().indices[:, at]] for s, d in ((whole, usual), (lean, without))
        )
        np.testing.assert_array_equal(*values)


def test_a_sharded_column_may_have_no_id_that_is_commoner_than_the_others(tmp_path):
    frame = pd.DataFrame({"user": [f"u{n}" for n in range(600)] * 2})
    frame["y"] = np.sin(frame.index % 600)
    held = {part: tables.write_shards(frame[:300], tmp_path / part) for part in ("valid", "test")}
    with tables.sharded_statistics():
        result = tables.fit_frame(frame, tmp_path, "y", **held, **{"training.epochs": 10})
    losses = result["targets"]["y"]["test"]
    assert losses["network"] < 0.5 * losses["constant"]
