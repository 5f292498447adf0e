"""What a GPU would run, checked without one."""

import gc
import weakref
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
import torch.distributed as dist

from tabray.embeddings import shard
from tabray.embeddings.plain import PlainTable
from tabray.features.aggregates import AGGREGATES
from tabray.features.ids import IdEncoding
from tabray.features.key_stats import StatisticsStore
from tabray.features.numbers import NUMBER_ENCODERS
from tabray.features.statistics import Statistic
from tabray.machine import capture
from tabray.machine.transfer import CPU
from tabray.models.network.model import NetworkModel
from tabray.objectives import LOSSES
from tabray.preprocess import id_stats
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.loop import Feed, open_learner, train
from tabray.training.plan import Plan
from tabray.training.workers import Workers
from tests import tables
from tests.training.devices import META, DeviceFault, RecordedGraph, StrictDevice
from tests.training.layouts import LOOPBACK, assert_same_weights

N_STEPS = 5  # the last two from a graph
SMALL = {("training", "batch_size"): 64, ("network", "members"): 5, ("network", "width"): 8}
SMALL |= {("training", "epochs"): 0.05, ("training", "evaluations"): 1}


def every_kind_of_column(n=900):
    """Ids, numbers, a time, a text, a history and a vector, with weights and four targets."""
    rng, frame = np.random.default_rng(0), tables.shop(n)
    items = frame["item"].dropna().to_numpy()
    return frame.assign(
        seller=np.roll(frame["user"], 1),
        price=frame["price"] + frame["user"].str.len() * 3,
        review=[
            " ".join(f"w{word}" for word in rng.integers(90, size=4 + row % 5)) for row in range(n)
        ],
        seen=[list(rng.choice(items, row % 4)) for row in range(n)],
        look=list(rng.normal(size=(n, 4))),
        share=rng.uniform(0.5, 2, n),
        genre=[f"genre {value}" for value in rng.integers(12, size=n)],
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    shards = tables.write_shards(every_kind_of_column(), tmp_path_factory.mktemp("kinds") / "data")
    flags = {f"categorical.{kind}": "auto" for kind in AGGREGATES}
    flags |= {"weight": "share", "text": ["review"], "text_model": "none"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(id_stats, "ROWS_PER_PARTITION", 400)
        patch.setattr(id_stats, "_MOST_HELD_BYTES", 46_000)
        data = tables.prepare(shards, "bought", "stars", "spent", "genre", **flags)
    kinds = set(data.profile.fields.kinds.values())
    assert kinds == {"categorical", "numeric", "text", "history", "vector"}
    assert {bool(stats.parts) for stats in data.id_stats[: len(data.profile.ids)]} == {True, False}
    return data


@pytest.fixture(autouse=True)
def recorded_graphs(monkeypatch):
    monkeypatch.setattr(capture, "CudaGraph", RecordedGraph)
    monkeypatch.setattr(RecordedGraph, "n_replays", 0)


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for name in ("all_reduce", "all_to_all_single"):  # gloo has none for `meta`

        def collective(tensor, *others, real=getattr(dist, name), **options):  # noqa: B008
            assert all(o.device == tensor.device for o in others if isinstance(o, torch.Tensor))
            return None if tensor.is_meta else real(tensor, *others, **options)

        monkeypatch.setattr(dist, name, collective)
    yield Workers.of_process_group(META)
    dist.destroy_process_group()


def job_of(data, changes, **options):
    config = default_config(data.profile).with_overrides({**SMALL, **changes})
    return TrainingJob(data, config, **options)


def run_steps(job, workers, n_steps=1, may_fetch=False):
    """Encodes, trains and validates on the worker's device, and returns the mode that watched."""
    learner, batches = open_learner(job, workers)
    with StrictDevice(may_fetch) as mode:
        feed = Feed(batches, learner.store, step=0)
        for step in range(n_steps):
            learner.step(*feed.next(), step)
        assert learner.validation_sums(batches.validation).is_meta
    return mode


@pytest.mark.parametrize("placement", ["local", "sharded", "servers"])
def test_only_servers_make_a_step_wait_and_once_for_each_table(
    data, one_rank, monkeypatch, placement
):
    changes = {("categorical", kind): "auto" for kind in AGGREGATES}
    changes |= {("columns", "user", "dim"): 5, ("network", "noise"): 0.5}
    job = job_of(data, changes, plan=Plan(placement))
    mode = run_steps(job, one_rank, N_STEPS, may_fetch=placement == "servers")
    assert mode.n_fetches == N_STEPS * len(job.tables) * (placement == "servers")
    n_captured = 2 + len(job.tables) * (placement == "local")
    assert RecordedGraph.n_replays == 2 * n_captured


def choices():
    """Every encoder, statistic and layer, several at a time."""
    options = {
        ("categorical", "encoder"): get_args(IdEncoding),
        ("categorical", "statistic"): get_args(Statistic),
        ("numeric", "encoder"): [*NUMBER_ENCODERS, "none"],
        ("text", "encoder"): ["pairs", "words", "none"],
        ("history", "encoder"): ["attention", "mean", "none"],
        ("network", "norm"): ["none", "batch"],
        ("network", "dropout"): [0.0, 0.0, 0.2],
    }
    turns = range(max(map(len, options.values())))
    return [{path: each[turn % len(each)] for path, each in options.items()} for turn in turns]


@pytest.mark.parametrize(
    "choice", choices(), ids=lambda choice: " ".join(map(str, choice.values()))
)
def test_every_encoder_trains_and_scores_without_the_host(data, choice, tmp_path):
    job = job_of(data, {**choice, ("combinations", "count"): 2}, checkpoints=tmp_path)
    assert run_steps(job, Workers(META)).n_operations > 100
    (last,) = train(job, Workers(CPU), lambda history: None)
    weights = Checkpoints(tmp_path).folder(last)
    model = NetworkModel(weights, data.profile, job.config, StatisticsStore(data.id_stats), META)
    with StrictDevice():
        batches = model.encode(data.valid.block())
        scores = model.scores_on_device((batch, model.rows.pull(batch.ids)) for batch in batches)
    assert [(each.device, len(each)) for each in scores] == [(META, len(data.valid))] * 4


@pytest.mark.parametrize("loss", list(LOSSES))
def test_every_loss_trains_without_the_host(tmp_path, loss):
    shards = tables.write_shards(
        tables.only(tables.shop(300), "spent").assign(spent=np.arange(300.0)), tmp_path / "data"
    )
    run_steps(job_of(tables.prepare(shards, "spent", loss=loss), {}), Workers(META))


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x + torch.ones(3),
        lambda x: x[torch.tensor([0, 1])],
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.unique(),
    ],
)
def test_the_strict_mode_catches_faults(fault):
    with pytest.raises(DeviceFault), StrictDevice():
        fault(torch.ones(3, device=META))


@pytest.mark.parametrize("norm", ["none", "batch"])
def test_replayed_graphs_reach_the_same_weights(shop_job, tmp_path, monkeypatch, norm):
    config = shop_job.config.with_overrides({("network", "norm"): norm})
    eager, replayed = (replace(shop_job, config=config, checkpoints=tmp_path / n) for n in "ab")
    monkeypatch.setattr(shard, "_new_table", PlainTable)
    n_steps = train(eager, Workers(CPU), lambda history: None)[-1].step
    monkeypatch.setattr(capture, "_EAGER_DEVICES", ())
    train(replayed, Workers(CPU), lambda history: None)
    assert RecordedGraph.n_replays > 0.7 * n_steps * (2 + len(eager.tables))
    assert_same_weights(replayed, eager)


def test_a_learner_frees_its_tables_and_graphs_as_soon_as_it_is_dropped(shop_job):
    gc.disable()
    try:
        learner, _ = open_learner(shop_job, Workers(META))
        references = list(map(weakref.ref, (learner, *learner.store._shard._tables)))
        del learner
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
