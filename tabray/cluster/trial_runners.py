"""Trial runners: a trial runs in its Tune actor, or on Ray Train workers of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from tabray.cluster.engine import RayEngine
from tabray.cluster.gpus import hiding_others_gpus
from tabray.cluster.progress import relaying_progress
from tabray.engine.protocol import T
from tabray.engine.resources import Resources, hardware_of, threads_of
from tabray.machine.hardware import using
from tabray.models import BASELINES
from tabray.models.family import Report, TrialSpec
from tabray.models.trial import InThisProcess
from tabray.storage import Location
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import Evaluation, scheduled
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class TrialRunners:
    """How many trials run at once, and what each one may use."""

    count: int
    n_workers: int  # in each
    share: dict[str, float]  # of each worker
    storage: Location
    resources: Resources

    def of_actor(self, spec: TrialSpec) -> dict[str, float]:
        """The resources of a Tune actor. One that only watches workers leaves them every CPU."""
        if self.n_workers > 1:
            return {"memory": 1 << 20}
        return {"CPU": self.share["CPU"]} if spec.family in BASELINES else self.share

    @contextmanager
    def open(self, spec: TrialSpec) -> Iterator["InThisProcess | _OnWorkers"]:
        os.environ.update(hiding_others_gpus())
        if self.n_workers == 1:
            with using(hardware_of(self.of_actor(spec))):
                yield InThisProcess(threads_of(self.share))
        else:
            with relaying_progress() as progress:
                yield _OnWorkers(
                    self, RayEngine(progress, self.storage / spec.name, self.resources)
                )


class _OnWorkers:
    def __init__(self, runners: TrialRunners, engine: RayEngine) -> None:
        self._runners, self._engine = runners, engine
        n_threads = runners.n_workers * threads_of(runners.share)
        self.threads = min(n_threads, max(engine.resources.open_cpus))
        self.cpu_seconds = engine.cpu_seconds

    def train(self, job: TrainingJob, report: Callable[[Sequence[Evaluation]], None]) -> None:
        """Trains on the workers, and reports the progress that their checkpoints show."""
        assert job.checkpoints is not None
        checkpoints, n_reported = Checkpoints(job.checkpoints), 0
        job = replace(job, plan=Plan("sharded", self._runners.n_workers))
        with ThreadPoolExecutor(1) as pool:
            training, is_done = pool.submit(self._engine.train, job, self._runners.share), False
            while not is_done:
                is_done = bool(wait([training], _POLL_SECONDS).done)
                history = scheduled(checkpoints.history())
                for count in range(n_reported + 1, len(history) + 1):
                    report(history[:count])
                    n_reported = count
            training.result()

    def call(self, task: Callable[[Report], T], report: Report) -> T:
        return self._engine.run([partial(task, lambda step, loss: None)], self.threads)[0].get()
