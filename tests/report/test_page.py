import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import log_loss, root_mean_squared_error

import tabray
from tabray.models import DEFAULT_CATBOOST
from tabray.models.catboost.family import CATBOOST
from tabray.models.folder import ModelFolder
from tabray.models.network.sizes import Sizing
from tabray.pipeline.results import write_results
from tabray.pipeline.train import TrainedModels, train_models
from tabray.report.embedding_map import map_largest_embedding
from tabray.report.search_result import SearchSummary
from tabray.report.summary import describe_result, digits
from tabray.tuning.records import TrialRecord
from tests import tables
from tests.browser import browser, unreadable

ITEM = '<img src=x onerror="alert(1)">$\\frac{$ 商品'
BOUGHT = "</title><script>alert(2)</script>{{ 7 * 7 }}"
YES = "yes</svg><u>&amp;"
TRIALS = [
    TrialRecord("network", 0, "defaults", "finished", {}, {1: 0.7, 2: 0.6}, 1, 10, 4000),
    TrialRecord("network", 1, "sampled", "pruned", {}, {1: 0.55}, 1, 2, 100),
    TrialRecord("network", 2, "sampled", "failed", {}, {}, 1, 1),
    TrialRecord("network", 3, "sampled", "finished", {}, {2: 0.5}, 1, 10, 90_000, is_over_cap=True),
    TrialRecord("network", 4, "sampled", "lost", {}, {1: 0.1}),
    TrialRecord("network", 5, "sampled", "cut", {}, {2: 0.58}, 1, 8, 2000),
    TrialRecord("network", 6, "sampled", "finished", {}, {2: 9.0}, 1, 9, 1000),
    TrialRecord("catboost", 0, "defaults", "finished", {}, {1: 0.62}, 1, 15),
    TrialRecord("catboost", 1, "sampled", "finished", {}, {1: 0.59}, 1, 20),
]


def hostile_shop(n, seed):
    frame = tables.shop(n, seed).replace({"bought": {"yes": YES}})
    return frame.rename(columns={"item": ITEM, "bought": BOUGHT})


@pytest.fixture(scope="module")
def visit():
    with browser() as visit:
        yield visit


def open_report(visit, run):
    visit.requests.clear()
    visit.page.goto((run / "report.html").as_uri())
    assert visit.requests == [(run / "report.html").as_uri()]
    assert visit.errors == []
    return visit.page, json.loads((run / "result.json").read_text())


def cells(locator):
    return [row.locator("td").all_inner_texts() for row in locator.locator("tbody tr").all()]


def sections(page):
    return [section.get_attribute("id") for section in page.locator("main > [id]").all()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A fit of all three tasks, whose training and test rows are known."""
    folder = tmp_path_factory.mktemp("report")
    parts = {"valid": str(folder / "valid.parquet"), "test": str(folder / "test.parquet")}
    for seed, path in enumerate(parts.values(), 1):
        hostile_shop(600, seed).to_parquet(path)
    # Puts the largest table behind another in a fused one, with a third table beside them.
    sets = ["training.epochs=6", "catboost.max_trees=30", "columns.when:hour.dim=3"]
    frame = hostile_shop(2000, 0)
    tables.fit_frame(frame, folder, BOUGHT, "stars", "spent", sets=sets, baseline=True, **parts)
    return folder


def test_the_page_opens_with_the_runs_own_figures(visit, folder):
    page, result = open_report(visit, folder / "run")
    assert sections(page) == [
        *("verdict", "signs", "columns", "learning", "calibration", "frequency", "map")
    ]
    terminal = describe_result(result, folder)
    for card, target in zip(
        page.locator(".verdict").all(), result["targets"].values(), strict=True
    ):
        assert card.locator("h1").inner_text().lower() in terminal.lower()
        high = 100 * target["difference"]["high"] / target["test"]["catboost"]
        assert f"to {high:+.1f}%)" in card.locator(".lead").inner_text()
        losses = [float(row[1]) for row in cells(card)]
        assert losses == pytest.approx(list(target["test"].values()), rel=1e-4)
        assert "shipped" in card.locator(f"[data-model={target['shipped']}]").inner_text()
    binary, metrics = page.locator(".verdict").first, result["targets"][BOUGHT]["metrics"]
    assert binary.locator("th").all_inner_texts()[2::3] == ["AUC", "mean"]
    bold = [set(binary.locator(f"td.best:nth-child({n})").all_inner_texts()) for n in (2, 3, 6)]
    lowest_loss = min(result["targets"][BOUGHT]["test"].values())
    highest_auc = max(figures["auc"] for figures in metrics.values())
    assert bold == [{f"{lowest_loss:#.5g}"}, {f"{highest_auc:#.4g}"}, set()]
    expect(binary.locator("td.best").first).to_have_css("font-weight", "700")
    assert "CPU time: network" in page.locator(".lead").first.inner_text()
    assert page.locator("#signs li").count() == 5
    assert page.locator("#learning svg").count() == 2
    assert page.locator("#calibration-catboost use").count() == 3 * 12
    assert "validation loss" in page.locator("#learning svg text").all_text_contents()

    rows = {row[0]: row[1:6] for row in cells(page.locator("#columns"))}
    importance = result["columns"]["user"]["importance"]
    assert rows["user"] == ["60", "embedding", "16", "kfold, 8 folds", f"{importance:+.1%}"]
    assert set(list(rows)[:3]) == {"user", ITEM, "price"}


def test_columns_are_sorted_and_drawn_by_their_importance_to_what_is_shipped(visit, tmp_path):
    sets = ["training.epochs=1", "training.learning_rate=1e-6", "catboost.max_trees=20"]
    frame = tables.only(tables.shop(800), "spent")
    tabray.fit(frame, target="spent", out=tmp_path, set=sets, engine="local", quiet=True)
    page, result = open_report(visit, tmp_path)
    assert unreadable(page, 390) == unreadable(page, 1280) == []
    columns = [result["columns"][row[0]] for row in cells(page.locator("#columns table.columns"))]
    rises = [column["shipped_importance"] for column in columns]
    assert rises == sorted(rises, reverse=True) != [column["importance"] for column in columns]
    widths = page.locator("#columns .bar").evaluate_all("all => all.map(bar => bar.style.width)")
    expected = 100 * np.maximum(rises, 0) / rises[0]
    assert [float(width[:-1]) for width in widths] == pytest.approx(expected, abs=0.06)


def test_on_a_phone_nothing_is_cut_off_or_too_small_to_read(visit, folder):
    page, _ = open_report(visit, folder / "run")
    assert unreadable(page, 390) == unreadable(page, 1280) == []


def test_the_page_explains_its_terms_and_shows_the_actual_mean(visit, folder):
    page, result = open_report(visit, folder / "run")
    assert {"embedding", "ple", "kfold"} <= set(page.locator(".terms dt").all_inner_texts())
    assert page.locator("#combinations bdi").all_text_contents() == result["combinations"]
    actual = pd.read_parquet(folder / "test.parquet")["spent"].mean()
    assert float(page.locator("tfoot td").last.inner_text()) == pytest.approx(actual, rel=1e-3)
    assert page.locator("header").inner_text().startswith("tabray fit on data")


def test_what_is_shipped_has_its_importances_and_diagnosis_in_the_result(folder):
    result = json.loads((folder / "run" / "result.json").read_text())
    for target in result["targets"].values():
        assert target["shipped"] in target["diagnosis"]["calibration"]
        assert all(
            target["shipped"] in band["losses"] for band in target["diagnosis"]["bands"][ITEM]
        )
    ranked = sorted(
        result["columns"], key=lambda c: -(result["columns"][c]["shipped_importance"] or 0)
    )
    assert set(ranked[:3]) == {"user", ITEM, "price"}


@pytest.mark.parametrize(("value", "text"), [(2232.4, "2232"), (0.5, "0.5000"), (1e7, "1.000e+07")])
def test_a_figure_does_not_end_in_a_point(value, text):
    assert digits(value, 4) == text


def test_names_and_classes_stay_text(visit, folder):
    page, _ = open_report(visit, folder / "run")
    assert page.locator("script, img, u").count() == 0
    assert page.locator("#map h2").inner_text() == f"A map of {ITEM}"
    assert page.locator("#calibration figcaption").first.inner_text() == f"{BOUGHT} is {YES}"


@pytest.mark.parametrize(("column", "model"), [(2, "network"), (3, "catboost")])
def test_losses_by_frequency_are_those_of_the_predictions(visit, folder, column, model):
    page, _ = open_report(visit, folder / "run")
    test = pd.read_parquet(folder / "test.parquet")
    predicted = tabray.load(folder / "run").predict(test, model=model)
    counts = test[ITEM].map(hostile_shop(2000, 0)[ITEM].value_counts()).fillna(0)
    bought, _, spent = (cells(table)[:3] for table in page.locator(".bands").all())
    for index, rows in enumerate([counts == 0, counts.between(1, 9), counts >= 10]):
        assert int(bought[index][1]) == rows.sum()
        chance = predicted[f"{BOUGHT}_proba_{YES}"][rows]
        expected = log_loss(test[BOUGHT][rows] == YES, chance)
        assert float(bought[index][column]) == pytest.approx(expected, rel=1e-3)
        expected = root_mean_squared_error(test["spent"][rows], predicted["spent"][rows])
        assert float(spent[index][column]) == pytest.approx(expected, rel=1e-3)


def test_the_map_has_each_id_with_its_count_and_mean(visit, folder):
    page, _ = open_report(visit, folder / "run")
    model = folder / "run" / "model"
    drawn = map_largest_embedding(ModelFolder(model))
    by_id = hostile_shop(2000, 0).groupby(ITEM)[BOUGHT]
    truth = pd.DataFrame({"n": by_id.size(), "share": by_id.agg(lambda y: (y == YES).mean())})
    truth = truth[truth["n"] >= 2]
    assert page.locator("#ids path[style*=fill], #ids use").count() == len(truth)
    counts = hostile_shop(2000, 0)[ITEM].fillna("(missing)").value_counts()
    assert counts[drawn.names].tolist() == drawn.counts.tolist()
    named = page.locator("#map [id^=name-]").all_text_contents()
    assert named[0].strip() == drawn.names[0] and len(named) > 5
    assert np.allclose(
        sorted(zip(drawn.counts, drawn.means, strict=True)), sorted(truth.values.tolist())
    )


def test_the_map_draws_each_id_by_its_own_row(tmp_path):
    """With no statistic beside it, an id's row must hold how much it is liked."""
    sets = ["training.epochs=6", f"columns.{ITEM}.statistic=none", "combinations.count=0"]
    frame = hostile_shop(2000, 0).drop(columns=["user", "when"])
    tables.fit_frame(frame, tmp_path, BOUGHT, "stars", "spent", sets=sets)
    model = tmp_path / "run" / "model"
    drawn = map_largest_embedding(ModelFolder(model))
    assert drawn.column == ITEM
    frequent = drawn.counts >= 10
    assert abs(np.corrcoef(drawn.points[frequent, 0], drawn.means[frequent])[0, 1]) > 0.7


def test_a_search_adds_its_trials_and_the_default_catboost(visit, tmp_path, monkeypatch):
    def train_with_a_default(run, table, settings):
        task = run.task(table, "catboost", folder=run.folder.work / DEFAULT_CATBOOST)
        default = CATBOOST.fit(task, replace(settings.of("catboost"), max_trees=3))
        default = replace(default, title="The default CatBoost")
        return TrainedModels(
            train_models(run, table, settings).by_name | {DEFAULT_CATBOOST: default}
        )

    def write_as_a_search(run, results):
        front = [Sizing({}, 90_000, 0.0), Sizing({}, 9000, 0.001), Sizing({}, 900, 0.04)]
        search = SearchSummary(
            [trial for trial in TRIALS if trial.counts], {"network": [5], "catboost": [1]}
        )
        settings = replace(results.settings, size_front=front)
        return write_results(run, replace(results, settings=settings, search=search))

    monkeypatch.setattr("tabray.commands.fit.train_models", train_with_a_default)
    monkeypatch.setattr("tabray.commands.fit.write_results", write_as_a_search)
    frame, sets = tables.only(tables.shop(600), "bought"), [*tables.QUICK, "catboost.max_trees=9"]
    tables.fit_frame(frame, tmp_path, "bought", sets=sets, baseline=True)
    page, result = open_report(visit, tmp_path / "run")
    target = result["targets"]["bought"]
    assert (result["trials"], result["catboost_trials"]) == (6, 2)
    assert result["catboost"]["max_trees"] == 9
    assert [trial["number"] for trial in result["front"]] == [6, 5, 3]
    assert result["front"][1] == {"number": 5, "embedding_bytes": 2000, "valid": 0.58}
    assert target["test"]["catboost_default"] > target["test"]["catboost"]
    assert target["metrics"]["catboost_default"].keys() == target["metrics"]["catboost"].keys()
    assert set(target["valid"]) == {"constant", "network", "catboost", "blend"}
    assert target["notes"][1].startswith("The default CatBoost was held back")
    assert not (tmp_path / "run" / "model" / DEFAULT_CATBOOST).exists()
    assert len(tabray.load(tmp_path / "run").predict(frame, model="blend")) == 600

    for text in (describe_result(result, tmp_path), page.locator("#verdict").inner_text()):
        assert all(part in text for part in ("tuned CatBoost", "default CatBoost", "with 6 trials"))
    kinds = ("trials-network", "others-network", "trials-catboost", "chosen-network")
    assert [page.locator(f"#search #{kind} use").count() for kind in kinds] == [3, 2, 2, 1]
    assert page.locator("#bytes svg").count() == 2


def test_many_targets_and_columns_without_ids_or_catboost(visit, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 216))).add_prefix("x")
    sets = ["training.epochs=1", "training.evaluations=1", "numeric.encoder=standard"]
    tables.fit_frame(frame, tmp_path, *frame.columns[:6], sets=[*sets, "combinations.count=0"])
    page, _ = open_report(visit, tmp_path / "run")
    assert sections(page) == ["verdict", "signs", "columns", "calibration"]  # no curve of one point
    assert unreadable(page, 390) == []
    assert page.locator("h1").all_inner_texts() == ["No verdict, as CatBoost was not run."] * 4
    assert [row[0] for row in cells(page.locator("#other-targets"))] == ["x4", "x5"]
    assert page.locator("#columns tbody tr").count() == 200
    assert "10 more columns" in page.locator("#columns").text_content()
