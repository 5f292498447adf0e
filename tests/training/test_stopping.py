from dataclasses import replace
from itertools import count

import pytest
import torch

from tabray.training import limit_check
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import Evaluation, is_finished
from tabray.training.job import Limit
from tabray.training.limit_check import LimitCheck
from tabray.training.loop import train
from tabray.training.workers import Workers
from tests.training.layouts import assert_same_weights, train_on_processes

ALONE = Workers(torch.device("cpu"))


class Clock:
    """Moves on whenever it is read."""

    def __init__(self, tick):
        self.monotonic = count(1, tick).__next__


def run(job, **changes):
    return train(replace(job, **changes), ALONE, lambda history: None)


def test_a_run_stops_between_validations_and_resumes_to_the_same_result(
    shop_job, tmp_path, monkeypatch
):
    whole, job = (replace(shop_job, checkpoints=tmp_path / name) for name in ("whole", "stopped"))
    expected, stops = run(whole), []
    monkeypatch.setattr(limit_check, "time", Clock(tick=5))  # so that each step is a long one
    while not stops or stops[-1].done < 0.6:
        stops.append(run(job, limit=Limit(deadline=0))[-1])
        assert Checkpoints(job.checkpoints).history()[-1] == stops[-1]
    assert (stops[0].step, stops[0].is_interim) == (2, True)
    assert expected[0].step > 2
    resumed = run(job)
    assert [entry.step for entry in resumed] == [entry.step for entry in expected]
    assert [entry.loss for entry in resumed] == pytest.approx(
        [entry.loss for entry in expected], 1e-4
    )
    assert_same_weights(job, whole)


def test_workers_stop_together_between_validations(shop_job, tmp_path):
    endless = {("training", "epochs"): 1000, ("training", "evaluations"): 1}
    (marker := tmp_path / "stop").touch()
    job = replace(shop_job, config=shop_job.config.with_overrides(endless))
    job = replace(job, checkpoints=tmp_path / "checkpoints", limit=Limit(marker=marker))
    train_on_processes(job, 2, tmp_path)
    (only,) = Checkpoints(job.checkpoints).history()
    assert only.is_interim
    assert only.n_rows == len(job.data.valid)


def test_an_interim_validation_neither_tries_the_patience_nor_displaces_the_best(tmp_path):
    first, second = (Evaluation(step, 0.5, step, 1, 0.0) for step in (1, 2))
    interim = Evaluation(3, 0.6, 9.0, 1, 0.0, is_interim=True)
    assert not is_finished([first, second, interim], patience=2)
    checkpoints, history = Checkpoints(tmp_path), [first, second, replace(interim, loss=0.1)]
    for evaluation in history:
        checkpoints.folder(evaluation).mkdir()
    checkpoints._remove_all_but(history)
    assert set(tmp_path.iterdir()) == set(map(checkpoints.folder, (first, interim)))


@pytest.mark.parametrize("step_seconds", [0.001, 0.1, 3])
def test_the_marker_is_looked_for_about_once_a_second(monkeypatch, step_seconds):
    now, looks = 1.0, []

    class Marker:
        def exists(self):
            looks.append(now)
            return now > 60

    monkeypatch.setattr(limit_check, "time", clock := Clock(0))
    clock.monotonic = lambda: now
    watching = LimitCheck(Limit(marker=Marker()), ALONE)
    while not watching.stops_after_step():
        now += step_seconds
    assert 60 < now <= 61.1 + step_seconds
    assert len(looks) < 70
