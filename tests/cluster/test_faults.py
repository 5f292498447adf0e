"""What is retried, what fails alone, and what ends the command."""

import errno
import os
import signal
import time
from dataclasses import replace

import pytest

from tabray.cluster.engine import RayEngine
from tabray.cluster.logs import logging_to
from tabray.cluster.progress import relaying_progress
from tabray.cluster.trial_runners import TrialRunners
from tabray.cluster.tune import run_on_tune
from tabray.engine.resources import Resources
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.models.family import TrialSpec
from tabray.training.job import Limit
from tests import tables


class Queue:
    """A scheduler that hands out its trials one at a time."""

    def __init__(self, specs):
        self.specs, self.ended, self.is_idle, self.is_interrupted = specs, {}, True, False

    def next(self):
        self.is_idle = not self.specs
        return self.specs.pop(0) if self.specs else None

    def report(self, name, step, loss):
        pass

    def end(self, name, result, seconds, cpu_seconds):
        self.ended[name] = result

    def interrupt(self):
        self.is_interrupted = True


@pytest.fixture
def try_out(cluster, shop_job, tmp_path):
    """Runs trials that go wrong as they are named. Gives the scheduler, attempts and error."""

    class Faulty(TrialRunners):
        def open(self, spec):
            with (tmp_path / "attempts").open("a+") as file:
                file.seek(0)
                is_first = spec.name not in file.read().split()
                print(spec.name, file=file)
            if spec.name == "lost" and is_first:
                os._exit(1)
            if spec.name == "huge":
                bytearray(1 << 60)
            if spec.name == "bug":
                raise ZeroDivisionError("a bug")
            return super().open(spec)

    def run(*names):
        config, error = shop_job.config, None
        scheduler = Queue(
            [TrialSpec(name, "network", config, 0, tmp_path / name, Limit()) for name in names]
        )
        try:
            runners = Faulty(1, 1, {"CPU": 1}, tmp_path, Resources.of_this_machine())
            run_on_tune(scheduler, shop_job.data, runners, tmp_path)
        except Exception as raised:
            error = raised
        return scheduler, (tmp_path / "attempts").read_text().split(), error

    return run


def test_a_lost_trial_is_retried_a_huge_one_fails_alone_and_a_bug_ends_the_search(
    try_out, tmp_path, capfd
):
    with logging_to(tmp_path / "ray.log"):
        scheduler, attempts, error = try_out("huge", "lost", "bug", "later")
    assert attempts == ["huge", "lost", "lost", "bug"]
    assert scheduler.ended.keys() == {"huge", "lost"}
    assert scheduler.ended["huge"] is None
    assert scheduler.ended["lost"].is_whole
    assert isinstance(error, ZeroDivisionError)
    assert 'raise ZeroDivisionError("a bug")' in str(error)
    log = (tmp_path / "ray.log").read_text()
    for reason in ("bytearray(1 << 60)", "A worker died", "ZeroDivisionError: a bug"):
        assert reason in log
    assert capfd.readouterr() == ("", "")


def test_when_no_trial_has_the_memory_that_is_the_error(try_out):
    *_, error = try_out("huge")
    assert is_out_of_memory(error)


def test_a_full_disk_on_a_worker_is_not_retried(engine, shop_job, tmp_path):
    class Full:
        def exists(self):
            with (tmp_path / "attempts").open("a") as file:
                print("one", file=file)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job = replace(shop_job, checkpoints=tmp_path / "checkpoints", limit=Limit(marker=Full()))
    with pytest.raises(Exception) as raised:
        engine.train(job)
    assert is_out_of_disk(raised.value)
    assert (tmp_path / "attempts").read_text() == "one\n"


@pytest.mark.slow
def test_ctrl_c_frees_the_workers_of_a_ray_that_stays(cluster, shop_job, tmp_path):
    import ray

    endless = {("training", "epochs"): 1000, ("training", "evaluations"): 500}
    endless[("training", "patience")] = 500
    job = replace(shop_job, config=shop_job.config.with_overrides(endless), checkpoints=tmp_path)

    def press_ctrl_c(line):
        if len(lines) == 1:
            os.kill(os.getpid(), signal.SIGINT)

    with (
        tables.logged(press_ctrl_c) as lines,
        relaying_progress() as progress,
        pytest.raises(KeyboardInterrupt) as kept,
    ):
        RayEngine(progress, tmp_path / "train").train(job)
    patience = time.monotonic() + 30
    while ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        assert time.monotonic() < patience, kept
        time.sleep(0.2)
