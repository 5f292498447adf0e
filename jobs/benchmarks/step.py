"""What the host spends on a training step when the device's work costs nothing, and a step's bytes.

    python jobs/benchmarks/step.py [--checkout CHECKOUT]

The default network trains on 1M generated clicks, in batches of 4,096, on one thread. Its device is
`meta`, whose operations are answered from a table, and whose graphs replay in no time. All else is
real: shuffling, lookups, routing, a copy of each upload, and the call of each operation.
CHECKOUT is one of release 79db352, for which only fetching, encoding and routing are timed.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import prepare_clicks, print_header, print_row

from tabray.config.job import make_job
from tabray.embeddings.routing import Route
from tabray.features.encoder import Encoder
from tabray.features.inputs import Inputs
from tabray.features.key_stats import StatisticsStore
from tabray.machine import capture
from tabray.training.batches import row_bytes, training_batches
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.loop import Feed, open_learner
from tabray.training.workers import Workers

BATCH, N_SHARDS, N_EPOCHS = 4096, 8, 15
META = torch.device("meta")


class FreeDevice(TorchDispatchMode):
    """Remembers each operation's results by its shapes, as `meta` works them out in Python."""

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[Any, Any] = {}
        self._pinned = torch.zeros(256 << 20, dtype=torch.uint8)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0]
        if func is torch.ops.aten.empty.memory_format:  # torch reuses pinned memory too
            return self._pinned.view(kwargs["dtype"])[: math.prod(first)].view(first)
        first = first[0] if isinstance(first, list) and first else first
        if func.is_view or not getattr(first, "is_meta", False):
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return kwargs.get("out", first)
        if (key := (func, _shapes(args), _shapes([*kwargs.values()]))) not in self._results:
            self._results[key] = func(*args, **kwargs)
        return _like(self._results[key])


class FreeGraph:
    def __init__(self, device: torch.device) -> None:
        pass

    @contextmanager
    def capturing(self) -> Iterator[None]:
        yield

    def replay(self) -> None:
        pass


def _like(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=META)
    return tuple(map(_like, value))


def _shapes(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_shapes, value)) if isinstance(value, list | tuple) else value


def milliseconds(job: TrainingJob, take_step: Callable[[int], None]) -> float:
    """The CPU time of a step in the median epoch, whose statistics are drawn and uploaded anew."""
    n_steps, epochs = -(-len(job.data.train) // BATCH), []
    with FreeDevice():
        for first in range(0, N_EPOCHS * n_steps, n_steps):
            started = time.process_time()
            for step in range(first, first + n_steps):
                take_step(step)
            epochs.append(time.process_time() - started)
    return 1000 * median(epochs) / n_steps


def whole_step(job: TrainingJob) -> float:
    learner, batches = open_learner(job, Workers(META))
    feed = Feed(batches, learner.store, step=0)
    return milliseconds(job, lambda step: learner.step(*feed.next(), step))


def routed_batch(job: TrainingJob) -> tuple[float, float, float]:
    """The times to make a batch with its ids on the host and to route it, and its distinct rows."""
    (table,), statistics = job.tables, StatisticsStore(job.data.id_stats)
    encoder = Encoder(job.data.profile, job.config.encodings, statistics, META)
    chunks = training_batches(job, encoder, Workers(META), first_step=0)
    batches, kept = (batch for chunk, _ in chunks for batch in chunk), deque[Inputs](maxlen=8)
    making, n_distinct = milliseconds(job, lambda step: kept.append(next(batches))), []

    def route(step: int) -> None:
        n_distinct.append(sum(Route(kept[step % 4].ids[0], table, N_SHARDS, META).counts))

    return making, milliseconds(job, route), mean(n_distinct)


def release_milliseconds(checkout: Path) -> list[float]:
    """What the release's own script gives for fetching and encoding, and for routing."""
    command = [sys.executable, "jobs/benchmarks/step.py"]
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    lines = subprocess.check_output(command, cwd=checkout, env=environment, text=True).splitlines()
    return [float(line.split("|")[2]) for line in lines[-2:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=lambda path: Path(path).resolve())
    checkout = parser.parse_args().checkout
    torch.set_num_threads(1)
    capture.CudaGraph = FreeGraph  # type: ignore[assignment, misc]
    flags, data = prepare_clicks(1_000_000)
    sets = [f"training.batch_size={BATCH}", f"training.epochs={N_EPOCHS}"]
    config = default_config(data.profile).with_overrides(make_job(flags, sets=sets).overrides)
    stepping = whole_step(job := TrainingJob(data, config))
    making, routing, n_distinct = routed_batch(job)
    n_entries = sum(len(stats.get().values) for stats in data.id_stats)
    figures = {
        "Columns and combinations with a statistic": len(data.profile.keys),
        "Aggregates": len(data.profile.aggregates),
        "Bytes of an encoded row": row_bytes(data.train),
        "Bytes of an entry of the id statistics": sum(s.n_bytes for s in data.id_stats) / n_entries,
        "Dense weights": open_learner(job, Workers(META))[0].state()["weights"].numel(),
        "Distinct embedding rows in a step": n_distinct,
        "The host's ms for a whole step, in the local placement": stepping,
        "Its ms to fetch and encode a batch whose ids stay on the host": making,
        f"Its ms to route those to {N_SHARDS} shards": routing,
    }
    if checkout:
        names = ("The release's ms for fetching and encoding", "The release's for routing")
        figures |= dict(zip(names, release_milliseconds(checkout), strict=True))
    print_header(["Measure", "Value"])
    for name, value in figures.items():
        print_row([name, f"{value:,.2f}".removesuffix(".00")])


if __name__ == "__main__":
    main()
