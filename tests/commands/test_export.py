"""An exported file gives `predict --model network`, whatever the settings, or is refused."""

import json
import re
import shutil
from itertools import cycle
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabray
from tabray import InputError
from tabray.commands.export import export_network
from tabray.features.aggregates import AGGREGATES
from tabray.features.fields import ASPECTS, hash_numbers
from tabray.features.ids import IdEncoding
from tabray.features.numbers import NUMBER_ENCODERS
from tabray.features.statistics import Statistic
from tabray.models.onnx import file, model
from tabray.models.onnx.graph import Graph, Value, subgraphs
from tabray.models.onnx.keys import float_hashes
from tabray.models.onnx.search import HashSearch, run_searches
from tabray.models.onnx.text_hashes import MOST_BYTES, text_hashes
from tabray.models.saved import SavedModel
from tabray.objectives import LOSSES
from tabray.objectives.regression import Rmse
from tabray.table.ids import hash_texts
from tests import tables
from tests.command_line import run_tabray

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of unseen ids
ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests/stored/format-1"
ID_ENCODERS = [name for name in get_args(IdEncoding) if name != "semantic"]  # it needs vectors


def fit(frame, folder, *targets, sets=(), **flags):
    tables.fit_frame(frame, folder, *targets, sets=[*tables.QUICK, *sets], **flags)
    return folder / "run"


def as_inputs(frame, session):
    """As a caller without tabray would make them."""
    inputs = {}
    for each in (each for each in session.get_inputs() if each.name in frame):
        cells = frame[each.name]
        if each.type == "tensor(string)":
            inputs[each.name] = np.array(["" if pd.isna(c) else str(c) for c in cells], object)
        elif each.type == "tensor(int64)":
            inputs[each.name] = cells.to_numpy("M8[us]").astype(np.int64)
        else:
            inputs[each.name] = cells.to_numpy(float)
    return inputs


def assert_same(run, path, frame):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    found = pd.DataFrame(
        dict(zip(names, session.run(names, as_inputs(frame, session)), strict=True))
    )
    expected = tabray.load(run).predict(frame, model="network").select_dtypes(["number", "bool"])
    assert names == list(expected) and len(found) == len(frame)
    for name in names if len(frame) else ():
        values = expected[name].to_numpy(float)
        margin = 1e-5 * max(1, np.ptp(values))
        np.testing.assert_allclose(found[name].astype(float), values, 0, margin, err_msg=name)


def assert_exports(run, frame):
    export_network(run, path := run.with_suffix(".onnx"))
    assert_same(run, path, pd.concat([frame, damaged(frame)], ignore_index=True))
    return path


def damaged(frame):
    """With nulls, unseen ids, and numbers and times from far outside."""
    rng, frame = np.random.default_rng(0), frame.copy()
    for name, cells in frame.items():
        is_odd, sizes = rng.random(len(frame)) < 0.15, rng.normal(size=len(frame))
        if cells.dtype.kind == "f":
            cells = cells.mask(is_odd, cells * 10 ** (3 * sizes) * np.sign(sizes))
        elif cells.dtype.kind == "M":
            cells = cells.mask(is_odd, cells + pd.to_timedelta((2e4 * sizes).astype(int), "D"))
        elif cells.dtype == "str":
            cells = cells.mask(is_odd, cells + " né 日本")
        frame[name] = cells.mask(rng.random(len(frame)) < 0.1)
    return frame


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run, its table, and its file."""
    frame = tables.only(tables.shop(900), "bought")
    run = fit(frame, tmp_path_factory.mktemp("shop"), "bought", sets=["columns.user.timeline=auto"])
    run_tabray("export", run, out=run.with_name("model.onnx"))
    return run, frame, run.with_name("model.onnx")


@pytest.mark.parametrize("n_rows", [0, 1, model.CHUNK_ROWS, 2 * model.CHUNK_ROWS + 1])
def test_a_batch_may_have_any_size(shop, n_rows):
    run, frame, path = shop
    assert_same(run, path, damaged(frame)[:n_rows])


def test_the_file_is_standard_onnx_with_an_input_for_each_column(shop):
    onnx.checker.check_model(loaded := onnx.load(shop[2]), full_check=True)
    graphs = [loaded.graph]
    for graph in graphs:
        graphs += (inner for node in graph.node for inner in subgraphs(node))
    assert {node.domain for graph in graphs for node in graph.node} == {"", "ai.onnx.ml"}
    inputs = onnxruntime.InferenceSession(shop[2]).get_inputs()
    assert {each.name: (each.type[7:-1], *each.shape) for each in inputs} == {
        "user": ("string", "n"),
        "item": ("string", "n"),
        "price": ("double", "n"),
        "when": ("int64", "n"),
    }


def test_the_page_s_example_runs(shop, monkeypatch):
    monkeypatch.chdir(shop[2].parent)
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/export.md").read_text())
    exec(example, names := {})
    rows = pd.DataFrame(names["rows"] | {"when": names["rows"]["when"].view("M8[us]")})
    expected = tabray.load(shop[0]).predict(rows, model="network")["bought_proba_yes"]
    np.testing.assert_allclose(names["probabilities"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "sets"),
    [
        ({"time": "when"}, ["norm=batch", "activation=silu", "embedding_dtype=int8", "depth=3"]),
        pytest.param({"weight": "share"}, ["noise=0.5", "members=5"], marks=pytest.mark.slow),
    ],
)
def test_every_encoder_statistic_and_aggregate(tmp_path, flags, sets):
    frame, rng = tables.shop(1500), np.random.default_rng(0)
    sets, n = [f"network.{each}" for each in sets] + ["combinations.timeline=auto"], len(frame)
    frame["friend"] = [f"u{value}" for value in rng.integers(30, 90, size=n)]
    frame["shelf"] = frame["item"].str[1:].astype(int) % 11  # more classes than get a statistic
    frame["share"], frame["sent"] = (
        rng.random(n),
        frame["when"].sample(frac=1, random_state=0).values,
    )
    frame["sent"] = frame["sent"].dt.tz_localize("Asia/Kolkata")
    for at, (statistic, encoder) in enumerate(zip(get_args(Statistic), cycle(ID_ENCODERS))):
        frame[name := f"id{at}"] = [f"v{value}" for value in rng.zipf(1.3, size=n) % 40]
        choices = {"statistic": statistic, "encoder": encoder, "dim": 2 + at % 3}
        sets += [f"columns.{name}.{key}={value}" for key, value in choices.items()]
    for at, encoder in enumerate([*NUMBER_ENCODERS, "none"]):
        values = (rng.lognormal(size=n) - 1).round(1) + 1e9 * (at % 2)
        frame[f"x{at}"] = np.where(rng.random(n) < 0.1 * (at % 3), np.nan, values)
        sets.append(f"columns.x{at}.encoder={encoder}")
    named = {"shares": "friend", "means": "price", "cooccurrence": "item", "distinct": "item"}
    sets += [f"columns.user.{kind}={named.get(kind, 'auto')}" for kind in AGGREGATES]
    sets += ["columns.id1.shares=id0", "columns.id2.shares=id1", "columns.item.timeline=auto"]
    targets = ("bought", "stars", "spent", "shelf")
    run = fit(frame, tmp_path, *targets, sets=sets, task=["shelf=multiclass"], **flags)

    saved = SavedModel(run)
    encoder = saved.files.network().encoder
    assert {each.aggregate.kind for each in encoder.aggregates.values()} == set(AGGREGATES)
    assert {field.aspect for field in saved.profile.fields.all} == {"", *ASPECTS}
    assert encoder.class_counts and len(encoder.lookups.bags) == 3
    assert_exports(run, frame.drop(columns=list(targets)))


def test_combinations_of_ids_values_and_bins(tmp_path):
    rng, n = np.random.default_rng(0), 4000
    shop, level, size = rng.integers(5, size=n), rng.integers(-3, 3, size=n), rng.normal(size=n)
    frame = pd.DataFrame({"shop": [f"s{each}" for each in shop], "level": level / 4, "size": size})
    frame["y"] = np.sin(7 * shop * level) + 2 * np.sin(5 * shop) * np.sign(size) * (1 + level % 2)
    frame.loc[::9, "level"] = np.nan
    run = fit(frame, tmp_path, "y", sets=["combinations.count=8", "network.depth=0"])
    keys = [each.key for each in SavedModel(run).profile.combinations[:8]]
    assert {factor.source for key in keys for factor in key} == {"id", "value", "bin"}
    assert max(map(len, keys)) == 3
    assert_exports(run, frame)


@pytest.mark.parametrize("loss", [name for name in LOSSES if name != "rmse"])
def test_every_loss_on_a_table_of_one_column(tmp_path, loss):
    frame = tables.shop(400).assign(spent=lambda rows: rows["stars"] // 10 - 1.0)
    frame = frame[[{"mae": "user", "tweedie": "when"}.get(loss, "price"), "spent"]]
    assert_exports(fit(frame, tmp_path, "spent", loss=loss, task=["regression"]), frame)


def test_an_exposure_may_be_left_out(tmp_path):
    frame, rng = tables.shop(500)[["user", "price"]], np.random.default_rng(0)
    frame = frame.assign(years=(years := rng.random(500) + 0.1), claims=rng.poisson(3 * years))
    flags = {"loss": "poisson", "exposure": "years", "task": ["regression"]}
    export_network(run := fit(frame, tmp_path, "claims", **flags), path := tmp_path / "model.onnx")
    assert_same(run, path, frame)
    assert_same(run, path, frame.drop(columns="years"))


def test_ids_are_spelled_as_by_the_id_rule(tmp_path):
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame(
        {
            "whole": np.where(rng.random(n) < 0.1, np.nan, rng.integers(-3, 9, size=n)),
            "half": rng.integers(9, size=n) / 2,
            "flag": rng.random(n) < 0.5,
            "padded": rng.choice(["a  ", " b", "True", "e\u0301", "007", "-999", "x.0"], n),
            "day": rng.choice(pd.date_range("2024-01-01", periods=4).date, n),
            "band": pd.cut(rng.random(n) * 10, [0.0, 2.0, 5.0, 10.0]),
            "amount": rng.choice([-999, 1, 2.5, np.inf, 7], n),
            "y": rng.random(n) < 0.5,
        }
    ).astype({"band": str})
    ids = ["whole", "half", "flag", "padded", "day", "band"]
    run = fit(frame, tmp_path, "y", categorical=ids, numeric=["amount"], null=["-999"])
    export_network(run, path := tmp_path / "model.onnx")
    assert_same(run, path, frame)
    others = {"padded": ["a", "b ", "TRUE", "é", "7", "  ", "-999.0"], "flag": ["1", "false", "0"]}
    others["whole"] = ["3", " 3.00", "-0", "-2.0", "03"]
    assert_same(run, path, frame.assign(**{k: np.resize(v, n) for k, v in others.items()}))


@pytest.mark.slow
def test_a_capped_sharded_refitted_and_updated_run(tmp_path):
    frame = tables.only(tables.shop(2400), "bought").sort_values("when", ignore_index=True)
    frame.loc[1800::2, "user"] += " new"
    sets = ["max_ids=40", "columns.user.timeline=auto"]
    with tables.sharded_statistics():
        run = fit(frame[:1600], tmp_path, "bought", sets=sets, time="when", refit=True)
        new = tables.write_shards(frame[1600:], tmp_path / "new")
        run_tabray("update", run, new, out=tmp_path / "next")
    assert SavedModel(run).profile.ids["user"].capped
    assert_exports(run, frame)
    assert_exports(tmp_path / "next", frame)


@pytest.mark.slow
def test_a_wide_table_has_dot_products_of_only_some_ids(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{at}": rng.integers(2 + at, size=300).astype(str) for at in range(35)})
    frame["y"] = rng.random(300)
    assert_exports(fit(frame, tmp_path, "y", categorical=list(frame)[:-1]), frame)


def test_beyond_the_limit_the_tables_are_beside_the_file(shop, tmp_path, monkeypatch):
    run, frame, _ = shop
    monkeypatch.setattr(file, "MOST_BYTES", 1000)  # which the vocabulary is beyond, too
    (beside := tmp_path / "out" / "m.onnx.data").parent.mkdir()
    beside.write_text("mine")
    with pytest.raises(InputError, match=r"m\.onnx\.data exists"):
        export_network(run, tmp_path / "out" / "m.onnx")
    assert beside.read_text() == "mine"
    assert len(export_network(run, tmp_path / "out" / "m.onnx", overwrite=True).files) == 2
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert sorted(each.name for each in moved.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert (moved / "m.onnx").stat().st_size < (moved / "m.onnx.data").stat().st_size / 4
    assert_same(run, moved / "m.onnx", damaged(frame))


def test_what_is_given_up_is_printed(shop, tmp_path):
    run = shutil.copytree(shop[0], tmp_path / "run")
    manifest = json.loads((run / "model/model.json").read_text())
    manifest["answers"][0]["shipped"] = "constant"
    (run / "model/model.json").write_text(json.dumps(manifest))
    test = tables.result_of(run)["targets"]["bought"]["test"]
    change = test["network"] / test["constant"] - 1
    printed = run_tabray("export", run, out=tmp_path / "a.onnx")
    assert f"{abs(change):.2%} {'worse' if change > 0 else 'better'}" in printed
    printed = run_tabray("export", run / "model", out=tmp_path / "b.onnx")
    assert "ships constant" in printed and "%" not in printed


def test_what_cannot_be_carried_is_refused_by_name(shop, tmp_path):
    kinds = r'"review" \(text\), "seen" \(history\), "look" \(vector\)'
    with pytest.raises(InputError, match=kinds):
        export_network(FORMAT_1 / "run", tmp_path / "model.onnx")
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        export_network(shop[0], tmp_path / "model.csv")
    with pytest.raises(InputError, match="--overwrite"):
        export_network(shop[0], shop[2])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_log_s_run_is_refused(tmp_path):
    log = tables.shop(600)[["user", "item"]]
    tables.fit_frame(log, tmp_path, sets=["training.epochs=1"], user="user", item="item")
    with pytest.raises(InputError, match="learned from a log"):
        export_network(tmp_path / "run", tmp_path / "model.onnx")


def test_added_variants_are_traced_or_refused(tmp_path, monkeypatch):
    frame = tables.shop(400)[["price", "spent"]]
    run = fit(frame, tmp_path, "spent", sets=["numeric.encoder=standard"])

    def export_with(encoder=NUMBER_ENCODERS["standard"], predictions=Rmse.predictions):
        monkeypatch.setitem(NUMBER_ENCODERS._loaded, "standard", encoder)
        monkeypatch.setattr(Rmse, "predictions", predictions)
        assert_exports(run, frame).unlink()

    export_with(lambda _, values: (values / 3).asinh(), lambda _, s: np.maximum(np.expm1(s), 0))
    with pytest.raises(InputError, match='the encoder standard of "price"'):
        export_with(encoder=lambda _, values: values.erf())
    with pytest.raises(InputError, match='the loss rmse of "spent"'):
        export_with(predictions=lambda _, scores: np.interp(scores, [0, 1], [0, 1]))
    with pytest.raises(InputError, match=r'"spent" differs .* not kept'):
        export_with(predictions=lambda _, scores: scores + 1e7 * isinstance(scores, Value))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["data", "run"]


def as_function(build, dtype, folder):
    """A part of a graph, as a function of one array."""
    given = Value(graph := Graph(), "given", dtype)
    result = build(given)
    proto = graph.scope.proto([given.described()], [result.described()])
    session = onnxruntime.InferenceSession(
        *file.write_model(proto, graph.arrays, folder / "f.onnx")
    )
    return lambda values: session.run(None, {"given": np.array(values, dtype)})[0]


def test_any_text_and_any_float_hash_as_in_training(tmp_path):
    of_texts, of_floats = (
        as_function(*each, tmp_path) for each in ((text_hashes, object), (float_hashes, "f4"))
    )
    texts = st.text(min_size=1, max_size=40) | st.sampled_from(["a" * MOST_BYTES, "ab" * 200 + "c"])

    @settings(deadline=None, derandomize=True, max_examples=20)
    @given(
        st.lists(texts, min_size=1, max_size=5),
        st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1),
    )
    def check(texts, floats):
        np.testing.assert_array_equal(of_texts(texts).view("u8"), hash_texts(pa.array(texts)))
        np.testing.assert_array_equal(of_floats(floats), hash_numbers(np.array(floats)))

    check()
    powers = np.ldexp(np.float32(1), np.arange(-149, 128))
    edges = np.concatenate([powers, -np.nextafter(powers, 0)])
    np.testing.assert_array_equal(of_floats(edges), hash_numbers(edges))


@pytest.mark.parametrize("sizes", [[0, 1], [5, 300], [0, 1, 2, 63, 64, 65, 4095, 50_000] * 4])
def test_the_trees_search_as_numpy_does(tmp_path, sizes):
    rng = np.random.default_rng(0)
    known = [np.sort(rng.integers(2**64, size=size, dtype="u8")) for size in sizes]
    wanted = np.column_stack([rng.choice([*each, np.uint64(0)], 500) for each in known])
    wanted += rng.integers(2, size=wanted.shape, dtype="u8")

    def search(values):
        (found,) = run_searches([HashSearch(known, values)])
        return 2 * found.indices + found.is_known

    found = as_function(search, "u8", tmp_path)(wanted)
    for hashes, asked, answers in zip(known, wanted.T, found.T, strict=True):
        np.testing.assert_array_equal(
            answers, 2 * hashes.searchsorted(asked) + np.isin(asked, hashes)
        )
