"""Text, histories, vectors, pictures and semantic ids, from the table to predictions."""

import base64
import re
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import tabray
from tabray.features import pretrained
from tabray.models.saved import SavedModel
from tests import tables

TARGETS = ("liked", "fan", "bright")
SETS = [
    "training.epochs=12",
    "training.evaluations=2",
    "network.members=2",
    "catboost.max_trees=80",
]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("content")
    flags = {"sets": SETS, "baseline": True, "text_model": "none"}
    return folder / "run", tables.fit_frame(tables.baskets(), folder, *TARGETS, **flags)


def test_both_models_learn_from_word_pairs_histories_and_vectors(fitted):
    _, result = fitted
    kinds = {name: column["kind"] for name, column in result["columns"].items()}
    assert kinds == {"item": "categorical", "review": "text", "seen": "history", "look": "vector"}
    for target in result["targets"].values():
        test = target["test"]
        assert max(test["network"], test["catboost"]) < 0.6 * test["constant"]
    importances = {name: column["importance"] for name, column in result["columns"].items()}
    assert min(importances, key=importances.get) == "item"


def test_a_history_shares_its_items_table(fitted):
    run, result = fitted
    columns = tables.settings_of(run)["columns"]
    assert columns["seen"]["item"] == "item"
    n_word_rows = columns["review"]["buckets"]
    assert result["embedding_bytes"] == 4 * 16 * (41 + n_word_rows)


def test_rows_give_the_same_as_dicts_as_csv_and_alone(fitted, tmp_path):
    model, frame = tabray.load(fitted[0]), tables.baskets(30, seed=1)
    frame.loc[0, ["review", "seen", "look"]] = None
    expected = model.predict(frame, model="blend")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    rows = frame.to_dict("records")
    alone = pd.concat([model.predict(row, model="blend") for row in rows], ignore_index=True)
    for data in (rows, tmp_path / "rows.csv"):
        pd.testing.assert_frame_equal(model.predict(data, model="blend"), expected, atol=1e-5)
    pd.testing.assert_frame_equal(alone, expected, atol=1e-5)
    assert model.predict([]).columns.equals(expected.columns)
    del rows[2]["item"]
    with pytest.raises(tabray.InputError, match='Row 3 has no "item"'):
        model.predict(rows)


def test_semantic_ids_place_an_unseen_item_by_its_content(tmp_path):
    rng = np.random.default_rng(0)
    genres = rng.integers(8, size=500)
    content = np.eye(8)[genres] + rng.normal(size=(500, 8)) / 20

    def table(items):
        return pd.DataFrame({"item": items, "about": list(content[items]), "y": genres[items] % 2})

    table(np.arange(400, 500)).to_parquet(tmp_path / "test.parquet")
    flags = {"test": str(tmp_path / "test.parquet"), "categorical": ["item"]}
    sets = [*SETS, "vector.encoder=none", "categorical.statistic=none", "combinations.count=0"]
    losses = {
        encoder: tables.fit_frame(
            table(rng.integers(400, size=3000)),
            tmp_path / encoder,
            "y",
            sets=[*sets, f"columns.item.encoder={encoder}"],
            **flags,
        )["targets"]["y"]["test"]["network"]
        for encoder in ("semantic", "hash")
    }
    assert losses["semantic"] < 0.3 < 0.6 < losses["hash"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("columns.seen.item=itme", 'Did you mean "item"'),
        ("columns.review.encoder=attention", '"review" is text'),
        ("columns.item.content=review", "The table has look"),
    ],
)
def test_settings_that_name_the_wrong_thing(tmp_path, setting, message):
    sets = ["columns.item.encoder=semantic", setting]
    with pytest.raises(tabray.InputError, match=message):
        tables.fit_frame(tables.baskets(200), tmp_path, *TARGETS, sets=sets, text_model="none")


def run_on(frame, folder, **flags):
    """The result and the progress of a fit on a CSV file."""
    frame.to_csv(folder / "rows.csv", index=False)
    flags |= {"target": "y", "out": folder / "run", "baseline": False, "set": SETS}
    with tables.logged() as lines:
        return tabray.fit(folder / "rows.csv", **flags).result, "\n".join(lines)


def moods(words):
    return [f"Today I am feeling {word}" for word in words.split()]


def test_a_text_model_knows_words_that_training_never_had(tmp_path):
    good = moods("happy glad delighted cheerful pleased great wonderful excellent")
    bad = moods("sad unhappy miserable gloomy upset terrible awful horrible")
    frame = pd.DataFrame({"mood": good + bad, "y": [1] * 8 + [0] * 8}).sample(
        400, replace=True, random_state=0
    )
    result, progress = run_on(frame, tmp_path, text=["mood"])
    assert 'Encoding 16 distinct values of "mood"' in progress
    assert result["columns"]["mood:vector"]["model"] == pretrained.DEFAULT_MODELS["text"]
    (column,) = {field.column for field in SavedModel(tmp_path / "run").profile.fields.vectors}
    assert re.fullmatch("[0-9a-f]{40}", column.revision)
    with pytest.raises(tabray.InputError, match="cannot be loaded"):
        pretrained.encode(replace(column, revision="0" * 40), pa.array(["text"]))
    rows = [{"mood": text} for text in moods("joyful fantastic depressed dreadful")]
    assert tabray.load(tmp_path / "run").predict(rows)["y"].tolist() == [1, 1, 0, 0]


def test_without_the_extra_text_uses_its_words_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    pretrained._load_on.cache_clear()
    frame = tables.baskets(300)[["review", "liked"]].rename(columns={"liked": "y"})
    with pytest.raises(tabray.InputError, match="needs the `pretrained` extra"):
        run_on(frame, tmp_path, text_model="some/model")
    result, progress = run_on(frame, tmp_path)
    assert '"review" uses only its words and word pairs' in progress
    assert list(result["columns"]) == ["review"]


def test_pictures_are_found_beside_the_table_and_a_broken_one_is_missing(tmp_path):
    stripes = np.tile(np.arange(32) // 4 % 2 * 255, (32, 1)).astype("u1")
    for name, pixels in {"upright.png": stripes, "level.jpg": stripes.T}.items():
        Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / "broken.png").write_bytes((tmp_path / "upright.png").read_bytes()[:40])
    names = ["upright.png", "level.jpg"] * 150 + ["broken.png", "absent.png"]
    result, progress = run_on(pd.DataFrame({"photo": names, "y": [1, 0] * 151}), tmp_path)
    assert result["columns"]["photo"]["kind"] == "image"
    assert '"photo" has 2 unreadable picture(s), such as' in progress

    model, content = tabray.load(tmp_path / "run"), (tmp_path / "upright.png").read_bytes()
    uri = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    cells = [content, uri, str(tmp_path / "upright.png"), str(tmp_path / "level.jpg"), None, b""]
    shares = [model.predict({"photo": cell})["y_proba_1"].item() for cell in cells]
    assert shares[0] == shares[1] == shares[2] > 0.5 > shares[3]
    with pytest.warns(UserWarning, match="1 unreadable picture.*broken.png"):
        broken = model.predict({"photo": str(tmp_path / "broken.png")})
    assert broken["y_proba_1"].item() == shares[4] == shares[5]
