import os
import signal
import subprocess
import sys

import psutil
import pytest

from tabray.cluster.session import ray_session
from tests import tables


@pytest.mark.parametrize(
    ("name", "moment", "number"),
    [
        ("search", "Counting ids", signal.SIGTERM),
        pytest.param("search", "Counting ids", signal.SIGINT, marks=pytest.mark.slow),
        pytest.param("fit", "validation loss", signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_ctrl_c_or_sigterm_stops_the_embedded_ray(tmp_path, name, moment, number):
    data = tables.write_shards(tables.only(tables.shop(), "bought"), tmp_path / "data")
    arguments = [name, data, "--target", "bought", "--out", tmp_path / "run", "--engine", "ray"]
    with subprocess.Popen(
        [sys.executable, "-m", "tabray", *arguments],
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        try:
            next(line for line in command.stderr if moment in line)
            started = psutil.Process(command.pid).children(recursive=True)
            assert "raylet" in [process.name() for process in started]
            command.send_signal(number)
            rest = command.communicate(timeout=120)[1]
        finally:
            command.kill()
    assert (command.returncode, rest.splitlines()[-1]) == (1, "Interrupted.")
    assert "Traceback" not in rest
    _, left = psutil.wait_procs(started, timeout=30)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


HOLDING_A_WORKER = """
import os, time
from tabray.cluster.session import ray_session
from tabray.machine.hardware import Hardware, using

with using(Hardware(threads=1)), ray_session():
    import ray

    worker = ray.get(ray.remote(lambda: os.getpid()).remote())
    print("started", worker, ray.cluster_resources()["CPU"], flush=True)
    time.sleep(600)
"""


def test_an_embedded_ray_has_the_threads_as_cpus_and_nothing_outlives_kill_9():
    with subprocess.Popen(
        [sys.executable, "-c", HOLDING_A_WORKER], stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            _, worker, cpus = next(line for line in command.stdout if "started" in line).split()
            started = psutil.Process(command.pid).children(recursive=True)
            psutil.Process(int(worker)).suspend()  # so that it cannot end by itself
        finally:
            command.kill()
    _, left = psutil.wait_procs(started, timeout=10)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
    assert cpus == "1.0"


def test_a_hung_worker_ends_with_the_embedded_ray_and_other_children_do_not():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        with ray_session():
            import ray

            worker = psutil.Process(ray.get(ray.remote(lambda: os.getpid()).remote()))
            worker.suspend()
        assert other.poll() is None
    _, left = psutil.wait_procs([worker], timeout=30)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


SEARCHING_BESIDE_A_THREAD = """
import logging, os, sys, threading
import optuna, ray.data, tabray
from tests import tables

class Stream:  # as a task queue puts in place of stderr: it has no descriptor
    write, flush = sys.stderr.write, sys.stderr.flush

def state():
    loggers = map(logging.getLogger, ("", "ray", "ray.data", "optuna"))
    return (
        [print, sys.stdout, sys.stderr, ray._private.worker.print_worker_logs],
        [os.fstat(number).st_ino for number in (1, 2)],
        [(log.level, log.propagate, [(h, h.formatter) for h in log.handlers]) for log in loggers],
    )

def talk():
    while not done.wait(0.2):
        if ray.is_initialized():
            print(f"printed {len(turns)}", flush=True)
            logging.warning(f"logged {len(turns)}")
            turns.append(None)

sys.stderr = Stream()
logging.basicConfig(level=logging.INFO, format="%(message)s")
logging.getLogger("ray").setLevel(logging.ERROR)
before, done, turns = state(), threading.Event(), []
(thread := threading.Thread(target=talk, daemon=True)).start()
rows = tables.only(tables.shop(600), "bought")
options = {"trials": 1, "baseline": False, "threads": 1, "set": tables.QUICK, "quiet": True}
tabray.search(rows, target="bought", out=sys.argv[1], **options)
done.set()
thread.join()
assert state() == before
print(len(turns))
"""


def test_a_search_leaves_the_callers_output_alone_and_adds_nothing_to_it(tmp_path):
    command = [sys.executable, "-c", SEARCHING_BESIDE_A_THREAD, tmp_path / "run"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    *printed, n_turns = ended.stdout.splitlines()
    # Ray's C++ says so itself, the first time that a user starts Ray.
    logged = [line for line in ended.stderr.splitlines() if "new authentication token" not in line]
    assert int(n_turns) > 0
    assert printed == [f"printed {turn}" for turn in range(int(n_turns))]
    assert logged == [f"logged {turn}" for turn in range(int(n_turns))]
    log = (tmp_path / "run" / "ray.log").read_text()
    assert "Started a local Ray instance" in log
    assert "printed 0" not in log
