"""`tabray update`, and `tabray embeddings`, which shows what it did to each id."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import log_loss

import tabray
from tabray.models.saved import SavedModel
from tests import tables
from tests.command_line import run_tabray

STILL = ["training.learning_rate=0", "training.embedding_learning_rate=0"]
STILL += ["training.embedding_decay=0"]


def later(n_rows, seed):
    """Half of the users are new."""
    frame = tables.shop(n_rows, seed)
    frame["user"] = frame["user"].where(frame["user"] < "u35", frame["user"] + "-new")
    return frame.assign(when=frame["when"] + pd.Timedelta(days=100))


def updated(folder, frame, run="run", out="new", sets=(), **flags):
    frame.to_parquet(data := folder / f"{out}.parquet")
    run_tabray("update", folder / run, data, out=folder / out, set=sets, **flags)
    return tables.result_of(folder / out)


def vectors(run, column):
    out = run.parent / "vectors.parquet"
    run_tabray("embeddings", run, column=column, out=out, overwrite=True)
    return pd.read_parquet(out).set_index("key")["vector"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("time", [None, "when"])
def test_both_models_learn_new_ids_and_the_old_run_is_untouched(tmp_path, time):
    sets = ["training.epochs=6", "training.evaluations=2", "catboost.max_trees=30"]
    targets = ("bought", "stars", "spent")
    tables.fit_frame(tables.shop(1500), tmp_path, *targets, sets=sets, baseline=True, time=time)
    old, test = contents(tmp_path / "run"), later(800, seed=2)
    test.to_parquet(tmp_path / "test.parquet")
    result = updated(tmp_path, later(2000, seed=1), test=str(tmp_path / "test.parquet"))
    assert contents(tmp_path / "run") == old
    assert "tabray update" in (tmp_path / "new/report.html").read_text()
    for target in result["targets"].values():
        assert all(target["test"][name] < loss for name, loss in target["before"]["test"].items())
        assert "before the update" in target["notes"][0]
    bought = result["targets"]["bought"]
    for run, reported in (("run", bought["before"]["test"]), ("new", bought["test"])):
        shares = tabray.load(tmp_path / run).predict(test, model="blend")["bought_proba_yes"]
        assert log_loss(test["bought"], shares) == pytest.approx(reported["blend"], abs=1e-5)

    # Once more, with rows that lack a class of each kind.
    few = test.query("bought == 'no' and stars < 30")
    again = updated(tmp_path, few, run="new", out="newer")["targets"]["bought"]
    assert again["test"]["catboost"] < again["before"]["test"]["catboost"]


@pytest.mark.parametrize(
    ("encoder", "max_ids", "dtype"),
    [
        ("embedding", 1000, "float32"),
        ("embedding", 1000, "int8"),
        ("embedding", 50, "float32"),
        ("qr", 1000, "float32"),
        ("hash", 1000, "float32"),
    ],
)
def test_old_ids_keep_their_rows(tmp_path, encoder, max_ids, dtype):
    sets = [*tables.QUICK, f"categorical.encoder={encoder}", "categorical.dim=half"]
    sets.append(f"network.embedding_dtype={dtype}")
    frame = tables.only(tables.shop(1200), "bought")
    tables.fit_frame(frame, tmp_path, "bought", sets=sets, max_ids=max_ids, ignore=["price"])
    updated(tmp_path, later(900, seed=1), sets=STILL)
    assert tables.settings_of(tmp_path / "new")["ignore"] == ["price"]
    files = (tmp_path / "new" / "model").rglob("embeddings-*")
    assert {load_file(file)["rows"].dtype.name for file in files} == {dtype}
    old, new = (vectors(tmp_path / run, "user") for run in ("run", "new"))
    np.testing.assert_allclose(np.stack(new[old.index]), np.stack(old), rtol=1e-6)
    assert any(key.endswith("-new") for key in new.index) == (max_ids == 1000)
    unseen = np.arange(1, 99, dtype=np.uint64) << np.uint64(40)
    before, after = (SavedModel(tmp_path / run).files.network() for run in ("run", "new"))
    np.testing.assert_allclose(after.embeddings("item", unseen), before.embeddings("item", unseen))


def test_statistics_absorb_only_new_training_rows_and_do_not_leak(tmp_path):
    def noise(seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"id": rng.integers(1500, size=3000), "y": rng.integers(2, size=3000)})

    sets = [*tables.QUICK, "categorical.encoder=none"]
    first = tables.fit_frame(noise(0), tmp_path, "y", sets=sets, categorical=["id"])
    second = updated(tmp_path, noise(1), sets=["training.epochs=10", "training.learning_rate=0.01"])
    network = SavedModel(tmp_path / "new").files.network()
    assert network.totals[0].sums[:, 0].sum() == first["rows"]["train"] + second["rows"]["train"]
    # Before calibration, which would hide a network that had learned to trust a leak.
    block = network.profile.fields.parse(pa.table(noise(2)), (), {})
    assert network.scores(block)[0].std() < 0.2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("keys"), tables.only(tables.shop(900), "bought")
    numbers = frame["user"].str[1:].astype(int)
    frame = frame.assign(
        user=numbers + 2**60, item="0" + numbers.astype(str), code=numbers.astype(str) + ".0"
    )
    tables.fit_frame(frame, folder, "bought", sets=tables.QUICK, categorical=["user", "code"])
    return folder


def test_keys_come_back_as_they_were_written(folder):
    run = folder / "run"
    assert set(vectors(run, "user").index) == {2**60 + index for index in range(60)}
    assert set(vectors(run, "item").index) == {f"0{index}" for index in range(60)}
    assert set(vectors(run, "code").index) == {f"{index}.0" for index in range(60)}
    with tables.logged() as lines:
        run_tabray("embeddings", run, column="user", out=folder / "users.csv")
    assert lines[-1].startswith("Wrote 60 vectors")
    written = np.array([json.loads(cell) for cell in pd.read_csv(folder / "users.csv")["vector"]])
    np.testing.assert_array_equal(written.astype("f4"), np.stack(vectors(run, "user")))
    assert len(np.unique(written, axis=0)) == 60


def test_mistakes_are_named(folder):
    with pytest.raises(tabray.InputError, match=r'no embedding for a column "usr"\. Did you mean'):
        vectors(folder / "run", "usr")
    frame = later(100, seed=1)
    with pytest.raises(tabray.InputError, match='has no column "code"'):
        updated(folder, frame)
    with pytest.raises(tabray.InputError, match=r"network\.width cannot change"):
        updated(folder, frame, sets=["network.width=8"])
    with pytest.raises(tabray.InputError, match="cv cannot change"):
        updated(folder, frame, sets=["cv=3"])
    with pytest.raises(tabray.InputError, match="holds a finished run"):
        updated(folder, frame.assign(code="1"), out="run")
