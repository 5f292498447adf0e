import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV

import tabray
from tabray.models.network.model import load_config

STORED = Path(__file__).parent / "stored" / "format-1"
SMALL = {"members": 1, "width": 16, "epochs": 8, "learning_rate": 0.02, "refit": False}
SMALL |= {"baseline": False, "options": {"training": {"evaluations": 1}, "combinations.count": 0}}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 3))
Y = 3 * X[:, 1] + RNG.normal(size=500) / 2


@pytest.mark.slow
def test_a_grid_search_sets_the_settings():
    grid = GridSearchCV(tabray.TabrayRegressor(**SMALL), {"learning_rate": [1e-7, 0.02]}, cv=2)
    assert grid.fit(X, Y).best_params_ == {"learning_rate": 0.02} and grid.best_score_ > 0.8


def test_each_argument_reaches_its_setting_and_wins_over_options():
    given = {"epochs": 1, "learning_rate": 0.5, "batch_size": 64, "weight_decay": 0.3}
    shape = {"width": np.int64(8), "depth": 1, "dropout": 0.25, "members": 2}
    others = {"embedding_dim": 3, "max_trees": 4, "tree_depth": 2, "categorical": "x0"}
    others["threads"] = np.int64(1)  # as a grid gives it
    options = {"set": ["network.width=99", "training.evaluations=1"]}
    regressor = tabray.TabrayRegressor(**given, **shape, **others, refit=False, options=options)
    saved = regressor.fit(X.round(), Y).model_.saved
    config = load_config(saved.folder / "network")
    assert {name: getattr(config.training, name) for name in given} == given
    assert {name: getattr(config.network, name) for name in shape} == shape
    assert regressor.result_["columns"]["x0"]["dim"] == 3
    assert regressor.predict(X.round()).shape == Y.shape
    from catboost import CatBoost

    trees = CatBoost().load_model(str(saved.folder / "catboost" / "0.cbm"))
    assert trees.get_all_params()["depth"] == 2 and trees.tree_count_ <= 4
    with pytest.raises(tabray.InputError, match=r"network\.width must be between"):
        tabray.TabrayRegressor(width=0).fit(X, Y)


def test_the_eval_set_is_the_validation_rows_and_is_not_trained_on():
    labels = np.where(Y > 0, "up", "down")
    classifier = tabray.TabrayClassifier(**SMALL | {"refit": True})
    ways = [(X[430:], labels[430:]), [(X, labels), (X[430:], labels[430:], np.ones(70))]]
    for eval_set in ways:
        result = classifier.fit(X[:430], labels[:430], eval_set=eval_set).result_
        assert (result["rows"]["valid"], result["refit"]) == (70, False)
        assert result["targets"]["(target)"]["valid"]["network"] < 0.4
    classifier.fit(X[:430], labels[:430], np.arange(430), eval_set=ways[0])
    assert classifier.score(X, labels) > 0.85
    with pytest.raises(tabray.InputError, match="the label 'flat'"):
        classifier.fit(X, labels, eval_set=(X[:1], ["flat"]))
    with pytest.raises(tabray.InputError, match="eval_set must be"):
        classifier.fit(X, labels, eval_set=X)
    with pytest.raises(ValueError, match="has 2 features"):
        classifier.fit(X, labels, eval_set=(X[:, :2], labels))


def test_importances_follow_the_input_columns():
    hours = pd.to_timedelta(RNG.integers(2000, size=500), "h")
    frame = pd.DataFrame({"same": 1, "noise": X[:, 0], "when": pd.Timestamp("2024") + hours})
    frame["signal"], frame["code"] = X[:, 1], RNG.choice(["a", "b"], 500)
    regressor = tabray.TabrayRegressor(**SMALL | {"baseline": True, "max_trees": 60})
    assert not hasattr(regressor, "feature_importances_")
    selector = SelectFromModel(regressor, threshold=0.05).fit(
        frame, Y + 2 * (hours.seconds > 43200)
    )
    assert list(selector.get_feature_names_out()) == ["when", "signal"]
    shares = selector.estimator_.feature_importances_
    assert (shares[0], shares.min(), shares.sum()) == (0, 0, pytest.approx(1))


@pytest.mark.slow
def test_a_table_too_wide_to_shuffle_each_column_has_importances_too():
    wide = RNG.normal(size=(600, 70))
    classifier = tabray.TabrayClassifier(**SMALL).fit(wide, np.digitize(wide[:, 68], [-0.5, 0.5]))
    assert classifier.result_["columns"]["x68"]["shipped_importance"] is None
    shares = classifier.feature_importances_
    assert (len(shares), shares.argmax(), shares.sum()) == (70, 68, pytest.approx(1))


@pytest.mark.parametrize("quantiles", [[0.9], [0.9, 0.1, 0.5]])
def test_quantiles_are_columns_and_have_a_score(quantiles):
    regressor = tabray.TabrayRegressor(loss="quantile", quantiles=quantiles, **SMALL).fit(X, Y)
    predicted = regressor.predict(X)
    assert predicted.shape == ((500,) if len(quantiles) == 1 else (500, 3))
    shares = (Y[:, None] < predicted.reshape(500, -1)).mean(axis=0)
    np.testing.assert_allclose(shares, sorted(quantiles), atol=0.12)
    assert regressor.score(X, Y) > 0.5 > regressor.score(X, -Y)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_an_estimator_of_the_release_has_the_new_arguments():
    classifier = pickle.loads((STORED / "classifier.pickle").read_bytes())
    assert clone(classifier).get_params()["epochs"] is None
    rows = pd.read_parquet(STORED / "rows.parquet")[classifier.feature_names_in_]
    again = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(again.predict_proba(rows), classifier.predict_proba(rows))
    assert not hasattr(classifier, "feature_importances_")
