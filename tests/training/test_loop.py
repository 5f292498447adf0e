import errno
import shutil
from dataclasses import replace
from threading import Event

import pytest
import torch

from tabray.features.encoder import Encoder
from tabray.training import batches, checkpoints
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import Evaluation, is_finished
from tabray.training.job import Limit
from tabray.training.learner import Learner
from tabray.training.loop import train
from tabray.training.plan import Plan
from tabray.training.workers import Workers
from tests.training.layouts import assert_same_weights, last_weights, train_on_processes

ALONE = Workers(torch.device("cpu"))


def run(job, folder, **changes):
    job = replace(job, checkpoints=folder, **changes)
    train(job, ALONE, lambda history: None)
    return job


@pytest.fixture(scope="module")
def alone(shop_job, tmp_path_factory):
    return run(shop_job, tmp_path_factory.mktemp("alone"))


def test_two_sharded_workers_reach_one_workers_weights(alone, tmp_path):
    sharded = replace(alone, checkpoints=tmp_path / "checkpoints")
    train_on_processes(sharded, 2, tmp_path)
    assert_same_weights(sharded, alone)
    history, expected = (Checkpoints(job.checkpoints).history() for job in (sharded, alone))
    assert [entry.n_rows for entry in history] == [len(alone.data.valid)] * 4
    assert [entry.loss for entry in history] == pytest.approx(
        [entry.loss for entry in expected], 1e-4
    )


def test_a_server_in_the_workers_own_process_gives_the_same_weights(alone, tmp_path):
    assert_same_weights(run(alone, tmp_path, plan=Plan("servers", 1, 1)), alone)


def test_a_run_resumes_under_another_layout(alone, tmp_path):
    stopped = run(alone, tmp_path / "checkpoints", limit=Limit(deadline=0))
    assert len(Checkpoints(stopped.checkpoints).history()) == 1
    train_on_processes(stopped, 3, tmp_path)
    assert len(Checkpoints(stopped.checkpoints).history()) == 2
    assert_same_weights(run(alone, stopped.checkpoints), alone)


def test_a_half_written_checkpoint_does_not_count(alone, tmp_path):
    run(alone, tmp_path, limit=Limit(deadline=0))
    (tmp_path / "step-000000000099").mkdir()
    (tmp_path / "step-000000000099" / "network.safetensors").write_bytes(b"cut short")
    assert_same_weights(run(alone, tmp_path), alone)
    assert len(list(tmp_path.iterdir())) <= 2  # the latest and the best


def test_training_goes_on_while_a_checkpoint_is_written(alone, tmp_path, monkeypatch):
    has_moved_on, save_file, step = Event(), checkpoints.save_file, Learner.step
    first, *_ = history = Checkpoints(alone.checkpoints).history()

    def watched_step(learner, *arguments):
        step(learner, *arguments)
        if arguments[-1] > first.step:
            has_moved_on.set()

    def slow_save(*arguments):
        assert has_moved_on.wait(60)
        save_file(*arguments)

    at_first = run(alone, tmp_path / "first", until=first.done)
    monkeypatch.setattr(Learner, "step", watched_step)
    monkeypatch.setattr(checkpoints, "save_file", slow_save)
    monkeypatch.setattr(Checkpoints, "_remove_all_but", lambda self, history: None)
    job = run(alone, tmp_path / "slow")
    for later in history[1:]:
        shutil.rmtree(Checkpoints(job.checkpoints).folder(later))
    torch.testing.assert_close(last_weights(job), last_weights(at_first), rtol=0, atol=0)


def test_an_error_in_writing_a_checkpoint_ends_training(alone, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        run(alone, tmp_path)
    assert Checkpoints(tmp_path).history() == []


@pytest.mark.parametrize(("room", "n_encodings"), [(1 << 30, 1), (0, 4)])
def test_validation_rows_are_encoded_once_if_they_fit(
    alone, tmp_path, monkeypatch, room, n_encodings
):
    transform, sizes = Encoder.transform, []
    monkeypatch.setattr(Encoder, "transform", lambda e, b: sizes.append(len(b)) or transform(e, b))
    monkeypatch.setattr(batches, "_KEPT_BYTES", room)
    assert_same_weights(run(alone, tmp_path), alone)
    assert sum(sizes) == n_encodings * len(alone.data.valid)


def test_the_seed_alone_decides_the_weights(alone, tmp_path):
    torch.manual_seed(99)
    again, other = run(alone, tmp_path / "again"), run(alone, tmp_path / "other", seed=4)
    torch.testing.assert_close(last_weights(again), last_weights(alone), rtol=0, atol=0)
    with pytest.raises(AssertionError):
        assert_same_weights(other, alone)


@pytest.mark.parametrize(
    ("losses", "finished"), [([3, 2, 1], False), ([1, 2], False), ([1, 2, 3], True)]
)
def test_patience_counts_evaluations_since_the_best(losses, finished):
    history = [Evaluation(step, 0.5, loss, 1, 0.0) for step, loss in enumerate(losses)]
    assert is_finished(history, patience=2) == finished
