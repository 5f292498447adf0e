import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

import tabray
from tests import logs

STORED = Path(__file__).parent / "stored" / "format-1"
ROWS = pd.read_parquet(STORED / "rows.parquet")


@pytest.fixture(scope="module", autouse=True)
def tracking(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracking")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", (folder / "mlruns").as_uri())
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        patch.setattr(sys, "path", list(sys.path))  # `pyfunc` adds each model's code to it
        patch.chdir(folder)  # where MLflow puts its artifacts
        patch.setenv("MLFLOW_EXPERIMENT_ID", "0")  # so that what `set_experiment` sets is undone
        import mlflow

        # Another test may have left its own in this process.
        mlflow.set_tracking_uri(os.environ["MLFLOW_TRACKING_URI"])
        mlflow.set_experiment("models")
        yield folder


@pytest.fixture(scope="module")
def logged(tracking):
    model = tabray.load(run := shutil.copytree(STORED / "run", tracking / "run"))
    shutil.rmtree(run)
    return tabray.mlflow.log_model(model, registered_model_name="shop")


def test_a_logged_model_loads_as_itself_and_as_a_pyfunc(logged):
    import mlflow

    expected = tabray.load(STORED / "run")
    for uri in (logged.model_uri, "models:/shop/1"):
        blend = tabray.mlflow.load_model(uri).predict(ROWS, model="blend")
        pd.testing.assert_frame_equal(blend, expected.predict(ROWS, model="blend"))
    predicted = mlflow.pyfunc.load_model(logged.model_uri).predict(ROWS)
    pd.testing.assert_frame_equal(predicted, expected.predict(ROWS))


def test_the_artifact_has_no_pickle_and_requires_no_tabray(logged, tracking):
    (folder,) = (file.parent for file in tracking.rglob(f"{logged.model_id}/**/MLmodel"))
    files = [file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    assert [f for f in files if f.suffix != ".safetensors" and f.read_bytes()[:1] == b"\x80"] == []
    required = [Requirement(line) for line in (folder / "requirements.txt").read_text().split()]
    assert {"torch", "catboost"} <= {each.name for each in required}
    assert not any("+" in str(each) for each in required)
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "tabray" not in (folder / name).read_text()


@pytest.mark.slow
def test_a_pyfunc_runs_on_the_code_that_it_carries(logged):
    code = "import sys, mlflow, pandas\nmodel = mlflow.pyfunc.load_model(sys.argv[1])\n"
    code += "print(len(model.predict(pandas.read_parquet(sys.argv[2]))))\n"
    code += "own = [m for name, m in sys.modules.items() if name.startswith('tabray')]\n"
    code += "print({'/code/tabray/' in module.__file__ for module in own})"
    command = [sys.executable, "-c", code, logged.model_uri, STORED / "rows.parquet"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ""}, text=True)
    assert printed.split() == [str(len(ROWS)), "{True}"]


@pytest.mark.slow
def test_a_saved_recommender_gives_lists_as_a_pyfunc(tmp_path):
    import mlflow

    run = logs.fit_log(logs.purchases(40, 8), tmp_path / "run", baseline=False)
    users = pd.DataFrame({"user": [1, 2]})
    tabray.mlflow.save_model(run, tmp_path / "saved", input_example=users)
    lists = mlflow.pyfunc.load_model(str(tmp_path / "saved")).predict(users)
    pd.testing.assert_frame_equal(lists, tabray.load(run).recommend(users))
    assert tabray.mlflow.load_model(tmp_path / "saved").recommend(users).equals(lists)
    with pytest.raises(tabray.InputError, match="is not a model that"):
        tabray.mlflow.load_model(run.path)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow.pyfunc", None)
    with pytest.raises(tabray.InputError, match="`mlflow` extra"):
        tabray.mlflow.log_model(STORED / "run")
