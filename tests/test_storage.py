"""Runs on S3, from one process. tests/cluster/test_jobs.py has them from a cluster."""

from dataclasses import replace
from pathlib import Path

import optuna
import pandas as pd
import pytest
import torch

import tabray
from tabray import InputError, storage
from tabray.pipeline.run_folder import open_run_folder
from tabray.storage import copy_file, fetched, find, locate, move, remove_tree
from tabray.training.checkpoints import Checkpoints
from tabray.training.job import Limit
from tabray.training.loop import train
from tabray.training.workers import Workers
from tabray.tuning.journal import open_journal
from tests import tables
from tests.command_line import run_tabray
from tests.s3 import BUCKET, s3_server, upload
from tests.training.layouts import assert_same_weights

SETS = [*tables.QUICK, "catboost.max_trees=10"]


@pytest.fixture(scope="module", autouse=True)
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("cache")):
        yield


@pytest.fixture
def address(tmp_path):
    return f"{BUCKET}/{tmp_path.name}"


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_disk_and_s3_answer_alike(tmp_path, address, is_remote, monkeypatch):
    monkeypatch.setattr(storage, "_LARGEST_SERVER_COPY", 2)
    root = locate(address if is_remote else tmp_path) / "a b+é"
    for name, content in {"one/x.gz": b"1", "one/deep/y": b"222", "two/x.gz": b""}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    assert find(root, "*/x.gz") == {root / "one" / "x.gz", root / "two" / "x.gz"}
    assert find(root / "none", "*") == set()
    move(root / "one", root / "three")
    remove_tree(root / "two")
    remove_tree(root / "none")
    assert [entry.name for entry in root.iterdir()] == ["three"]
    assert fetched(root / "three" / "x.gz").read_bytes() == b"1"
    copy_file(root / "three" / "deep" / "y", root / "three" / "x.gz")
    assert fetched(root / "three" / "x.gz").read_bytes() == b"222"


def test_a_run_on_s3_is_the_run_on_a_disk(tmp_path, address):
    frame = tables.only(tables.shop(600), "bought")
    expected = tables.fit_frame(frame, tmp_path, "bought", sets=SETS, baseline=True)
    data, run = upload(tmp_path / "data", f"{address}/data"), f"{address}/run"
    flags = {"data": data, "target": "bought", "out": run}
    assert tables.findings(tabray.fit(**flags, set=SETS).result) == tables.findings(expected)
    names = sorted(entry.name for entry in locate(run).iterdir())
    assert names == ["best.yaml", "model", "report.html", "result.json"]
    assert tables.settings_of(locate(run))["data"] == data
    with pytest.raises(InputError, match="holds a finished run"):
        tabray.fit(**flags)
    with pytest.raises(InputError, match=r"other files, such as part-000"):
        tabray.fit(**flags | {"out": data})

    out = f"{address}/scores.parquet"
    run_tabray("predict", run, data, out=out)
    written = pd.read_parquet(fetched(locate(out)))
    pd.testing.assert_frame_equal(written, tabray.load(tmp_path / "run").predict(frame), atol=1e-6)
    with pytest.raises(InputError, match="--overwrite"):
        run_tabray("predict", run, data, out=out)
    assert len(locate(address).iterdir()) == 3


def test_training_resumes_from_s3(shop_job, tmp_path, address):
    alone, cpu = replace(shop_job, checkpoints=tmp_path), Workers(torch.device("cpu"))
    train(alone, cpu, tables.quiet)
    job = replace(shop_job, checkpoints=locate(address))
    assert len(train(replace(job, limit=Limit(0)), cpu, tables.quiet)) == 1
    reports = []
    train(job, cpu, lambda history: reports.append(len(history)))
    assert reports == [2, 3, 4]
    assert len(find(Checkpoints(job.checkpoints).root, "step-*")) <= 2
    assert_same_weights(job, alone)


def test_a_trials_end_is_on_s3_at_once_and_the_journal_is_optunas_own(address, tmp_path):
    journal = locate(address) / "optuna.journal"
    for n_trials in (1, 2):
        study = optuna.create_study(
            storage=open_journal(journal), study_name="network", load_if_exists=True
        )
        study.optimize(lambda trial: trial.suggest_int("dim", 1, 9), 1)
        copy_file(journal, tmp_path / "copy")
        copied = optuna.load_study(storage=open_journal(tmp_path / "copy"), study_name="network")
        assert [trial.state.name for trial in copied.trials] == ["COMPLETE"] * n_trials


def test_one_command_at_a_time_writes_to_s3_and_a_killed_one_lets_go(address, monkeypatch):
    monkeypatch.setattr("tabray.pipeline.run_folder._LEASE_SECONDS", 0.5)
    refused = pytest.raises(InputError, match="Another tabray")
    with refused, open_run_folder(address) as folder, open_run_folder(address):
        pass
    folder.lock.write_bytes(b"left by a killed command")
    with pytest.raises(ZeroDivisionError), open_run_folder(address):
        raise ZeroDivisionError


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("s3://no-such-bucket/run", "Cannot write to s3://no-such-bucket/run.*bucket"),
        ("s3://key:secret@my-bucket/run", "^An address must not hold credentials"),
        ("s3://my-bucket/run?colour=red", "not a valid address"),
        ("ftp://example.invalid/run", "neither a path nor"),
        ("runtime_resources/working_dir_files/package/run", "would be lost"),
    ],
)
def test_an_out_that_cannot_keep_a_run_is_refused(out, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message), open_run_folder(out):
        pass
    assert list(Path().iterdir()) == []


def test_a_copy_that_fails_halfway_leaves_nothing_on_s3(address, tmp_path, monkeypatch):
    def half(reader, writer, n_bytes):
        writer.write(reader.read(2))
        raise OSError("The connection was lost")

    (tmp_path / "weights").write_bytes(b"four")
    monkeypatch.setattr("shutil.copyfileobj", half)
    with pytest.raises(OSError, match="connection"):
        copy_file(tmp_path / "weights", locate(address) / "weights")
    assert not (locate(address) / "weights").exists()
