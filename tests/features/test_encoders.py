"""One contract, for every encoder and statistic."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch

from tabray.features import rows
from tabray.features.aggregates import AGGREGATES
from tabray.features.encoder import Encoder
from tabray.features.ids import IdEncoding, IdSettings
from tabray.features.key_stats import StatisticsStore
from tabray.features.numbers import NUMBER_ENCODERS
from tabray.features.statistics import Statistic
from tabray.formats.records import read_document, write_document
from tabray.models.network.family import NETWORK
from tabray.models.network.model import save_network
from tabray.preprocess import id_stats
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.workers import Workers
from tests import tables

TARGETS = ("bought", "stars", "spent")
CHOICES = [
    {(*section, key): value}
    for section, key, values in (
        (["categorical"], "encoder", get_args(IdEncoding)),
        (["categorical"], "statistic", get_args(Statistic)),
        (["combinations"], "statistic", get_args(Statistic)),
        *((["categorical"], kind, ["auto"]) for kind in AGGREGATES),
        (["numeric"], "encoder", [*NUMBER_ENCODERS, "none"]),
    )
    for value in values
    if value != "semantic"  # it needs a column of content: see test_content.py
]
EVERY_AGGREGATE = {f"categorical.{kind}": "auto" for kind in AGGREGATES}
every_encoder = pytest.mark.parametrize("choice", CHOICES, ids=str)


def encoded(data, choice):
    """The inputs of the training rows, and of the validation rows."""
    encodings = default_config(data.profile).with_overrides(choice).encodings
    encoder = Encoder(data.profile, encodings, StatisticsStore(data.id_stats))
    return encoder.for_training(5)(data.train.block()), encoder.transform(data.valid.block())


def assert_same_inputs(actual, expected):
    torch.testing.assert_close(vars(actual), vars(expected), rtol=1e-4, atol=1e-4, equal_nan=True)


def prepared(frame, folder, *targets, n_shards=1, **flags):
    return tables.prepare(tables.write_shards(frame, folder / "data", n_shards), *targets, **flags)


def shop():
    """With a second column of users, and a number that differs by user."""
    frame = tables.shop()
    seller = frame["user"].sample(frac=1, random_state=0).to_numpy()
    return frame.assign(seller=seller, price=frame["price"] + frame["user"].str.len() * 3)


@pytest.fixture(scope="module")
def shop_data(tmp_path_factory):
    data = prepared(
        shop(), tmp_path_factory.mktemp("shop"), *TARGETS, n_shards=3, **EVERY_AGGREGATE
    )
    assert {aggregate.kind for aggregate in data.profile.aggregates} == set(AGGREGATES)
    return data


@pytest.fixture(scope="module")
def finely_cut(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_RUN_BYTES", 10_000)
        patch.setattr(id_stats, "ROWS_PER_PARTITION", 700)
        patch.setattr(id_stats, "_MOST_HELD_BYTES", 10_000)
        data = prepared(
            shop(), tmp_path_factory.mktemp("cut"), *TARGETS, n_shards=11, **EVERY_AGGREGATE
        )
    is_sharded = [bool(stats.parts) for stats in data.id_stats[: len(data.profile.keys)]]
    n_ids = len(data.profile.ids)
    assert all(is_sharded[:n_ids]) and any(is_sharded[n_ids:])
    return data


@pytest.fixture(scope="module")
def relabelled(tmp_path_factory):
    frame = shop()
    frame = frame.assign(
        user=frame["user"].str[::-1],
        seller=frame["seller"].str[::-1],
        item="other " + frame["item"],
    )
    return prepared(frame, tmp_path_factory.mktemp("relabelled"), *TARGETS, **EVERY_AGGREGATE)


@every_encoder
def test_the_cut_of_the_table_does_not_matter(shop_data, finely_cut, choice):
    for actual, expected in zip(
        encoded(shop_data, choice), encoded(finely_cut, choice), strict=True
    ):
        assert_same_inputs(actual, expected)
        assert actual.dense.isfinite().all() and actual.widened.isfinite().all()


@every_encoder
def test_the_ids_labels_do_not_matter(shop_data, relabelled, choice):
    for actual, expected in zip(
        encoded(shop_data, choice), encoded(relabelled, choice), strict=True
    ):
        # Rows and indicator columns are numbered anew, but tell the same ids apart.
        np.testing.assert_allclose(
            actual.dense @ actual.dense.T, expected.dense @ expected.dense.T, atol=1e-3
        )
        np.testing.assert_array_equal(actual.widened, expected.widened)
        if "hash" not in choice.values():
            for one, other in zip(actual.ids, expected.ids, strict=True):
                groups = (
                    pd.factorize(pd.Series(map(tuple, ids.tolist())))[0] for ids in (one, other)
                )
                np.testing.assert_array_equal(*groups)


@every_encoder
@pytest.mark.parametrize("table", ["shop_data", "finely_cut"])
def test_saving_and_loading_changes_nothing(table, request, choice, tmp_path):
    shop_data = request.getfixturevalue(table)
    short = {("training", "epochs"): 0.2, ("training", "evaluations"): 1}
    config = default_config(shop_data.profile).with_overrides({**choice, **short})
    job = TrainingJob(shop_data, config, checkpoints=tmp_path / "checkpoints")
    (last,) = train(job, Workers(torch.device("cpu")), lambda history: None)
    save_network(tmp_path, config, shop_data, Checkpoints(job.checkpoints).folder(last))
    write_document(tmp_path / "profile.json", shop_data.profile)
    profile = read_document(tmp_path / "profile.json", type(shop_data.profile))
    unindexed = replace(shop_data.valid.block(), indices=shop_data.valid.block().indices[:, :0])
    (loaded,) = NETWORK.load(tmp_path, profile).encode(unindexed)
    assert_same_inputs(loaded, encoded(shop_data, choice)[1])


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": rng.integers(6000, size=30_000), "y": rng.integers(2, size=30_000)})
    return prepared(frame, tmp_path_factory.mktemp("noise"), "y", categorical=["id"])


@pytest.mark.parametrize("statistic", ["ordered", "kfold", "holdout", "beta", "greedy"])
def test_only_a_leaking_statistic_predicts_a_random_target(noise, statistic):
    inputs, _ = encoded(noise, {("categorical", "statistic"): statistic})
    trained = ~inputs.targets[:, 0].isnan()
    correlation = np.corrcoef(inputs.dense[trained, 1], inputs.targets[trained, 0])[0, 1]
    assert correlation > 0.4 if statistic == "greedy" else abs(correlation) < 0.03


@pytest.mark.parametrize(
    ("rule", "n_values", "size"),
    [
        ("log2", 1025, 11),
        ("fourth_root", 10**4, 60),
        ("fourth_root", 10**9, 128),
        ("half", 3, 2),
        ("half", 999, 50),
    ],
)
def test_size_rules(rule, n_values, size):
    assert IdSettings(dim=rule).width(n_values) == size


@pytest.mark.parametrize("encoder", ["embedding", "qr"])
def test_null_has_its_own_row_and_rare_and_unseen_ids_share_one(tmp_path, encoder):
    common = [f"id {value}" for value in range(50)]
    train = pd.DataFrame({"id": [*common, *common, None, "rare"], "y": [0, 1] * 51})
    valid = pd.DataFrame({"id": [*common, None, "rare", "unseen"], "y": 0})
    held = {part: tables.write_shards(valid, tmp_path / part) for part in ("valid", "test")}
    data = prepared(train, tmp_path, "y", **held)
    (ids,) = encoded(data, {("categorical", "encoder"): encoder})[1].ids
    assert len(np.unique(ids[:-1], axis=0)) == 52
    assert ids[-1].tolist() == ids[-2].tolist()


def test_beyond_the_cap_frequent_ids_keep_a_row_and_the_rest_are_hashed(tmp_path):
    ids = np.concatenate([np.arange(20).repeat(100), np.arange(20, 1020).repeat(3)])
    frame = pd.DataFrame({"id": ids, "y": np.arange(len(ids)) % 2})
    each_once = frame.drop_duplicates("id")
    held = {part: tables.write_shards(each_once, tmp_path / part) for part in ("valid", "test")}
    data = prepared(frame, tmp_path, "y", **held, categorical=["id"], max_ids=20)
    (looked_up,) = encoded(data, {("categorical", "buckets"): 64})[1].ids
    frequent, rest = set(looked_up[:20, 0].tolist()), set(looked_up[20:, 0].tolist())
    assert (len(frequent), len(rest), frequent & rest) == (20, 64, set())
