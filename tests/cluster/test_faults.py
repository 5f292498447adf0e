"""What is retried, what fails alone, and what ends the command."""

import errno
import os
import signal
import time
from dataclasses import replace

import pytest

from tabray.cluster.engine import RayEngine
from tabray.cluster.mailbox import open_mailbox
from tabray.cluster.places import Places
from tabray.cluster.tune import run_trials
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.training.job import Limit
from tabray.tuning.trial import Order


class Queue:
    """A director that hands out its orders one at a time."""

    def __init__(self, orders):
        self.orders, self.ended, self.is_idle, self.is_interrupted = orders, {}, True, False

    def next(self):
        self.is_idle = not self.orders
        return self.orders.pop(0) if self.orders else None

    def report(self, name, step, loss):
        pass

    def end(self, name, result, seconds, cpu_seconds):
        self.ended[name] = result

    def interrupt(self):
        self.is_interrupted = True


@pytest.fixture
def try_out(cluster, shop_job, tmp_path):
    """Runs trials that go wrong as they are named. Gives the director, attempts and error."""

    class Faulty(Places):
        def open(self, order):
            with (tmp_path / "attempts").open("a+") as file:
                file.seek(0)
                is_first = order.name not in file.read().split()
                print(order.name, file=file)
            if order.name == "lost" and is_first:
                os._exit(1)
            if order.name == "huge":
                bytearray(1 << 60)
            if order.name == "bug":
                raise ZeroDivisionError("a bug")
            return super().open(order)

    def run(*names):
        recipe, error = shop_job.recipe, None
        director = Queue([Order(name, recipe, 0, tmp_path / name, Limit()) for name in names])
        try:
            run_trials(director, shop_job.data, Faulty(1, 1, {"CPU": 1}, tmp_path), tmp_path)
        except Exception as raised:
            error = raised
        return director, (tmp_path / "attempts").read_text().split(), error

    return run


def test_a_lost_trial_is_retried_a_huge_one_fails_alone_and_a_bug_ends_the_search(try_out):
    director, attempts, error = try_out("huge", "lost", "bug", "later")
    assert attempts == ["huge", "lost", "lost", "bug"]
    assert director.ended.keys() == {"huge", "lost"}
    assert director.ended["huge"] is None
    assert director.ended["lost"].is_whole
    assert isinstance(error, ZeroDivisionError)
    assert 'raise ZeroDivisionError("a bug")' in str(error)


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
    job = replace(shop_job, recipe=shop_job.recipe.with_choices(endless), checkpoints=tmp_path)
    lines = []

    def press_ctrl_c(line):
        if not lines:
            os.kill(os.getpid(), signal.SIGINT)
        lines.append(line)

    with open_mailbox(press_ctrl_c) as mailbox, pytest.raises(KeyboardInterrupt) as kept:
        RayEngine(mailbox, tmp_path / "train").train(job)
    patience = time.monotonic() + 30
    while ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        assert time.monotonic() < patience, kept
        time.sleep(0.2)
