import logging
import sys
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import tabray
from tabray.features.aggregates import AGGREGATES
from tabray.training.checkpoints import Checkpoints
from tabray.training.loop import train
from tabray.training.plan import Plan
from tabray.training.workers import Workers
from tests import tables
from tests.command_line import run_tabray
from tests.training.layouts import assert_same_weights


def test_ray_data_encodes_as_one_process_does(engine, shop_data, tmp_path):
    shards = tables.write_shards(tables.shop(), tmp_path / "data", 7)
    data = tables.prepare(shards, "bought", "stars", "spent", engine=engine)
    assert data.profile.keys == shop_data.profile.keys
    assert data.profile.distributions == shop_data.profile.distributions
    for on_ray, local in ((data.train, shop_data.train), (data.valid, shop_data.valid)):
        np.testing.assert_equal(vars(on_ray.block()), vars(local.block()))
    for on_ray, local in zip(data.id_stats, shop_data.id_stats, strict=True):
        np.testing.assert_allclose(
            on_ray.get().fold_sums.sums, local.get().fold_sums.sums, atol=1e-4
        )


def test_tasks_side_by_side_run_at_once_with_a_share_each(engine, tmp_path):
    def meet(own, other):
        (tmp_path / own).touch()
        deadline = time.monotonic() + 120
        while not (tmp_path / other).exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        return (tmp_path / other).exists(), torch.get_num_threads()

    done = engine.run_side_by_side([lambda: meet("a", "b"), lambda: meet("b", "a")], 1 << 20)
    assert [one.get() for one in done] == [(True, sum(engine.resources.cpus) // 2)] * 2


def test_folds_on_ray_give_what_one_process_does(cluster, tmp_path):
    tables.only(tables.shop(600), "bought").to_csv(data := tmp_path / "shop.csv", index=False)
    options = {"target": "bought", "cv": 2, "set": tables.QUICK, "baseline": False}
    with tables.logged() as lines:
        on_ray = tabray.fit(data, out=tmp_path / "ray", **options).result
    assert any(line.startswith("Fold 2 of 2: Training the network") for line in lines)
    here = tabray.fit(data, out=tmp_path / "here", engine="local", threads=1, **options).result
    for one, other in zip([on_ray, *on_ray["folds"]], [here, *here["folds"]], strict=True):
        assert one["targets"]["bought"]["test"] == pytest.approx(other["targets"]["bought"]["test"])


def test_a_bad_cell_met_on_a_worker_is_a_plain_input_error(engine, tmp_path):
    frame = tables.only(tables.shop(300), "bought")
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.assign(price="cheap").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(tabray.InputError, match=r'^\S+test\.csv: Column "price".*"cheap"'):
        tables.prepare(
            str(tmp_path / "train.csv"), "bought", test=str(tmp_path / "test.csv"), engine=engine
        )


def test_an_awkward_csv_with_groups_and_weights_is_read_as_in_one_process(engine, tmp_path):
    frame = tables.spreadsheet().assign(share=lambda rows: 0.5 + rows.index % 3)
    options = tables.WAYS_OF_SAVING["German Excel"](frame, path := tmp_path / "spreadsheet.csv")
    options |= {"group": "user", "weight": "share"}
    here, there = (tables.prepare(str(path), "bought", engine=e, **options) for e in (None, engine))
    assert there.profile == here.profile
    np.testing.assert_equal(vars(there.train.block()), vars(here.train.block()))


def test_ray_train_on_two_workers_gives_one_workers_model(cluster, tmp_path):
    frame, sets = (
        tables.only(tables.shop(), "stars"),
        [*tables.QUICK, "training.precision=float32", "network.activation=silu"],
    )
    frame = frame.assign(
        seller=np.roll(frame["user"], 1), price=frame["price"] + frame["user"].str.len() * 3
    )
    sets += [*(f"columns.user.{kind}=auto" for kind in AGGREGATES), "network.noise=0.5"]
    result = tables.fit_frame(frame, tmp_path / "one", "stars", sets=sets)
    assert all(f"({kind}:" in str(result["aggregates"]) for kind in AGGREGATES)
    with tables.sharded_statistics(), tables.logged() as lines:
        tables.fit_frame(frame, tmp_path / "two", "stars", sets=sets, engine="ray", workers=2)
    assert any(" of statistics over 2 worker(s)" in line for line in lines)
    assert list((tmp_path / "two").rglob("embeddings-0-00001-of-00002.safetensors"))
    one, two = (tabray.load(tmp_path / name / "run").predict(frame) for name in ("one", "two"))
    pd.testing.assert_frame_equal(one.iloc[:, 1:], two.iloc[:, 1:], atol=1e-3)


@pytest.mark.slow
def test_content_and_an_update_on_servers_give_one_processs_model(cluster, tmp_path):
    frame = tables.baskets(900).drop(columns=["liked", "bright"])
    frame["review"] = frame["review"].str[12:]  # few enough to encode quickly
    sets = [*tables.QUICK, "training.precision=float32", "network.activation=silu"]
    tables.fit_frame(
        frame,
        tmp_path,
        "fan",
        sets=[*sets, "columns.item.encoder=semantic", "columns.item.content=look"],
    )
    new = tables.write_shards(frame.assign(item=frame["item"] + "0"), tmp_path / "new", 2)
    for name, flags in {"one": {"engine": "local"}, "two": {"workers": 2, "servers": 2}}.items():
        with tables.sharded_statistics(name == "two"):
            run_tabray("update", tmp_path / "run", new, out=tmp_path / name, set=sets[:2], **flags)
    one, two = (tabray.load(tmp_path / name).predict(frame) for name in ("one", "two"))
    pd.testing.assert_frame_equal(one.iloc[:, 1:], two.iloc[:, 1:], atol=1e-3)


def test_predict_streams_through_ray_data_in_order(cluster, tmp_path):
    frame = tables.only(tables.shop(), "stars")
    tables.fit_frame(frame, tmp_path, "stars", sets=tables.QUICK)
    run, data, out = (tmp_path / name for name in ("run", "data", "out.parquet"))
    with tables.logged() as lines:
        run_tabray("predict", run, data, out=out, keep="user")
    assert "Predicting on Ray Data" in lines
    expected = tabray.load(run).predict(frame, keep=["user"])
    pd.testing.assert_frame_equal(pd.read_parquet(out), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("plan", "victim"),
    [(Plan("sharded", 2), "ray::RayTrainWorker"), (Plan("servers", 2, 2), "ray::ParameterServer")],
)
@pytest.mark.slow
def test_after_a_kill_training_resumes_to_one_workers_weights(
    cluster, shop_job, tmp_path, monkeypatch, plan, victim
):
    from tabray.cluster.engine import RayEngine
    from tabray.cluster.progress import relaying_progress

    monkeypatch.setattr("tabray.cluster.progress._POLL_SECONDS", 0.02)
    longer = {("training", "epochs"): 24, ("training", "patience"): 9}
    longer |= {("training", "learning_rate"): 3e-4, ("training", "embedding_learning_rate"): 3e-3}
    alone = replace(
        shop_job, config=shop_job.config.with_overrides(longer), checkpoints=tmp_path / "a"
    )
    train(alone, Workers(torch.device("cpu")), lambda history: None)

    def kill_at_the_first_checkpoint(line):
        if len(lines) == 1:
            children = psutil.Process().children(recursive=True)
            next(process for process in children if title(process).startswith(victim)).kill()

    job = replace(alone, plan=plan, checkpoints=tmp_path / "b")
    with tables.logged(kill_at_the_first_checkpoint) as lines, relaying_progress() as progress:
        RayEngine(progress, tmp_path / "train").train(job)
    (resumed,) = (line for line in lines if "Resuming" in line)
    assert not resumed.endswith("100%")
    shares = [line.split()[1] for line in lines if "validation loss" in line]
    assert shares == sorted(set(shares), key=["25%:", "50%:", "75%:", "100%:"].index)  # none twice
    assert Checkpoints(job.checkpoints).history()[-1].done == 1
    assert_same_weights(job, alone)


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


@pytest.mark.slow
def test_a_ray_dataset_trains_as_its_frame_does_and_the_callers_ray_stays(cluster, tmp_path):
    import ray

    frame = tables.only(tables.shop(600), "bought")
    dataset = ray.data.from_pandas([frame[:200], frame[200:]])
    kept, root, streams = ray.put("kept"), logging.getLogger(), (sys.stdout, sys.stderr)
    before = (root.level, list(root.handlers), dataset.context.execution_options.preserve_order)
    sets = [*tables.QUICK, "training.precision=float32", "network.activation=silu"]
    options = {"target": "bought", "set": [*sets, "catboost.max_trees=9"], "refit": True}
    runs = [
        tabray.fit(dataset, out=tmp_path / "ray", **options),
        tabray.fit(frame, out=tmp_path / "local", engine="local", **options),
    ]
    assert (ray.get(kept), (sys.stdout, sys.stderr)) == ("kept", streams)
    assert (root.level, root.handlers, dataset.context.execution_options.preserve_order) == before
    on_ray, local = (tabray.load(run.path).predict(dataset, model="blend") for run in runs)
    pd.testing.assert_frame_equal(on_ray.iloc[:, 1:], local.iloc[:, 1:], atol=1e-3)
