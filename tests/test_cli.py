import resource
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from catboost import CatBoost

from tabray import __version__
from tabray.cli import main
from tabray.engine.resources import Resources
from tabray.models.predictor import Predictor
from tabray.training import checkpoints
from tabray.training.learner import Learner
from tests import tables

STORED = Path(__file__).parent / "stored" / "format-1"


@pytest.fixture
def tabray(tmp_path, monkeypatch, capfd):
    """Runs a command in a folder with shop.csv, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "tabray.pipeline.run.ray_session", lambda *_: pytest.fail("Ray was started")
    )
    tables.only(tables.shop(400), "bought").to_csv("shop.csv", index=False)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["tabray", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run


def test_help_imports_neither_torch_nor_ray():
    code = "import sys; sys.modules |= dict(ray=None, torch=None); import tabray.__main__"
    shown = subprocess.check_output([sys.executable, "-c", code, "search", "--help"], text=True)
    assert "--budget" in shown


def test_profile_gives_kinds_reasons_and_signs(tabray):
    status, out, _ = tabray("profile shop.csv --target bought")
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["user", "categorical", "60", "text"] in lines
    assert ["when", "time", "dates"] in lines
    assert ["several", "targets", "no"] in lines


def test_fit_prints_the_verdict_and_predict_replaces_nothing_unasked(tabray, tmp_path):
    status, out, err = tabray("fit shop.csv --target bought --out run --set catboost.max_trees=20")
    assert status == 0
    assert "95% interval" in out
    assert f"Report: {tmp_path}/run/report.html" in out
    assert "validation loss" in err
    assert f"report is {tmp_path}/run/report.html" in tabray("dashboard run")[2]
    assert tabray("fit shop.csv --target bought --out run")[0] == 2
    before = (tmp_path / "shop.csv").read_bytes()
    assert tabray("predict run shop.csv --out shop.csv")[0] == 2
    assert (tmp_path / "shop.csv").read_bytes() == before
    assert tabray("predict run shop.csv --out new/scores.parquet --threshold 0")[0] == 0
    assert set(pd.read_parquet("new/scores.parquet")["bought"]) == {"yes"}
    status, out, _ = tabray("evaluate run shop.csv")
    assert status == 0
    assert all(part in out for part in ("95% interval", "Scored on 400 rows", "<- shipped"))


def test_a_full_disk_is_no_traceback(tabray, monkeypatch):
    def write_to_a_full_disk(path, content):
        with open("/dev/full", "wb") as full:  # noqa: PTH123
            full.write(content)

    monkeypatch.setattr(Path, "write_bytes", write_to_a_full_disk)
    assert "The disk is full" in tabray("fit shop.csv --target bought --out run")[0]


def test_no_room_for_a_checkpoint_is_no_traceback(tabray, monkeypatch):
    save, before = checkpoints.save_file, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_on_a_small_disk(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
        try:
            save(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    monkeypatch.setattr(checkpoints, "save_file", save_on_a_small_disk)
    assert "The disk is full" in tabray("fit shop.csv --target bought --out run")[0]


def test_a_lack_of_memory_is_no_traceback(tabray, monkeypatch):
    monkeypatch.setattr(Learner, "step", lambda *_: torch.empty(1 << 58))
    assert "not enough memory" in tabray("fit shop.csv --target bought --out run")[0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_prediction_leaves_no_file(tabray, tmp_path, monkeypatch, number):
    stream = Predictor.stream

    def stream_until_terminated(*arguments):
        yield from stream(*arguments)
        assert list((tmp_path / "new").iterdir())
        signal.raise_signal(number)

    monkeypatch.setattr(Predictor, "stream", stream_until_terminated)
    before = signal.signal(number, signal.SIG_DFL)
    try:
        status, *_ = tabray(f"predict {STORED}/run {STORED}/rows.parquet --out new/scores.csv")
    finally:
        signal.signal(number, before)
    assert (status, list((tmp_path / "new").iterdir())) == ("Interrupted.", [])


def test_ctrl_c_between_catboost_and_its_callback_ends_the_fit(tmp_path, monkeypatch):
    from catboost import _catboost

    from tabray.models.trees.boosting import TreeMonitor

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    def goes_on(monitor, loss):
        monitor.curve.append(loss)
        monkeypatch.setattr(_catboost, "iteritems", interrupt)  # the first Python after a tree
        return True

    monkeypatch.setattr(TreeMonitor, "goes_on", goes_on)
    with pytest.raises(KeyboardInterrupt):
        tables.fit_frame(tables.only(tables.shop(200), "bought"), tmp_path, "bought", baseline=True)
    assert not (tmp_path / "run" / "result.json").exists()


def test_ctrl_c_inside_catboost_is_no_traceback(tabray, monkeypatch):
    class PressCtrlC:
        def after_iteration(self, info):
            signal.raise_signal(signal.SIGINT)

    fit = CatBoost.fit
    monkeypatch.setattr(
        CatBoost,
        "fit",
        lambda *arguments, **named: fit(*arguments, **named | {"callbacks": [PressCtrlC()]}),
    )
    assert tabray("fit shop.csv --target bought --out run")[0] == "Interrupted."


def test_version(tabray):
    assert tabray("--version")[:2] == (0, f"tabray {__version__}\n")


@pytest.mark.parametrize(
    "command",
    [
        "fit shop.csv --target bought --out new",
        "search shop.csv --target bought --out new",
        f"update {STORED}/run {STORED}/rows.parquet --out new",
        f"evaluate {STORED}/run {STORED}/rows.parquet",
    ],
    ids=lambda command: command.split()[0],
)
def test_device_cuda_without_a_gpu_is_refused_at_once(tabray, tmp_path, monkeypatch, command):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, _, err = tabray(f"{command} --threads 1 --device cuda")
    assert (status, "--device cuda needs a GPU" in err) == (2, True)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shops.csv --target bought", 'Did you mean "shop.csv"'),
        ("shop.csv --target bougth", 'Did you mean "bought"'),
        ("shop.csv", "--target"),
        ("shop.csv --target bought --ignore usr", 'Did you mean "user"'),
        ("shop.csv --target bought --valid absent.csv", "absent.csv does not exist"),
        ("shop.csv --target bought --set columns.usr.dim=4", 'Did you mean "user"'),
        ("shop.csv --target bought --set columns.user.dim=wide", "columns.user.dim is 'wide'"),
        ("shop.csv --target bought --set network.widht=4", 'Did you mean "width"'),
        ("shop.csv --target bought --set training.epochs=-1", "training.epochs must be between"),
        ("shop.csv --target bought --config absent.yaml", "absent.yaml"),
        ("shop.csv --target bought --space defualt", 'Did you mean "default"'),
        ("shop.csv --target bought --task ranking", "ranking"),
        ("shop.csv --target bought --task bougth=binary", 'Did you mean "bought"'),
        ("shop.csv --target bought --test ./shop.csv", "must not be trained on"),
        ("shop.csv --target bought --valid shop.csv --test *.csv", "both --valid and --test"),
        ("shop.csv --target bought --workers 100000", "workers must be between"),
        ("shop.csv --target bought --threads 0", "threads must be between"),
        ("shop.csv --target bought --device gpu", "'cpu' or 'cuda'"),
        ("shop.csv --target bought --trials-at-once 0", "trials_at_once must be between"),
        ("--resume shop.csv --target bought --trial-workers 0", "trial_workers must be between"),
        ("shop.csv --target bought --test-from 2024-02-01", "with --time"),
        ("shop.csv --target bought --time when --group user", "would cut the groups"),
        ("shop.csv --target bought --time when --test a.csv --test-from 2024", "Keep one"),
        ("shop.csv --target bought --weight pirce", 'Did you mean "price"'),
        ("shop.csv --target bought --loss huber", "tweedie"),
        ("shop.csv --target bought --out .", "holds other files"),
    ],
)
def test_a_mistake_gets_status_2_before_ray_starts(tabray, tmp_path, arguments, message):
    status, out, err = tabray(f"search --out run {arguments}")
    assert (status, out) == (2, "")
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["shop.csv"]


def test_more_workers_than_the_machine_has(tabray, monkeypatch):
    machine = Resources(cpus=(2,), gpus=(0,), memory=(2**30,))
    monkeypatch.setattr(Resources, "of_this_machine", lambda: machine)
    status, _, err = tabray("fit shop.csv --target bought --out run --workers 3")
    assert status == 2
    assert "there are 2" in err


@pytest.mark.parametrize(("run", "message"), [("absent", "no folder absent"), (".", "no trials")])
def test_a_dashboard_needs_a_search(tabray, tmp_path, run, message):
    status, _, err = tabray(f"dashboard {run}")
    assert status == 2
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["shop.csv"]
