"""Asks a `Limit` during training, for all workers at once."""

import time

import torch

from tabray.training.job import Limit
from tabray.training.workers import Workers

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_OF_GRACE = 2.0  # a validation that comes this soon after the last is waited for


class LimitCheck:
    """Stops all workers together. Clocks differ, so the first one looks and tells the others.

    It also tells them after how many steps it will look again. That keeps looks about a second
    apart, since each makes a GPU wait, and on S3 is a request.
    """

    def __init__(self, limit: Limit, workers: Workers) -> None:
        self._limit, self._workers = limit, workers
        self._stride = self._steps_left = 1
        self._looked = time.monotonic()
        self._first_step: float | None = None  # since the last validation

    def stops_after_step(self) -> bool:
        if self._limit == Limit():
            return False
        now, self._steps_left = time.monotonic(), self._steps_left - 1
        self._first_step = self._first_step or now
        if self._steps_left:
            return False
        fitting = int(self._stride * _SECONDS_BETWEEN_LOOKS / max(now - self._looked, 1e-9))
        stride = max(1, min(fitting, 2 * self._stride))
        return self._look(now - self._first_step >= _SECONDS_OF_GRACE, stride)

    def stops_after_validation(self) -> bool:
        self._first_step = None
        return self._look(True, self._stride)

    def _look(self, may_stop: bool, stride: int) -> bool:
        workers = self._workers
        told = [may_stop and self._limit.is_reached(), stride] if workers.rank == 0 else [0, 0]
        must_stop, self._stride = workers.sum(torch.tensor(told, device=workers.device)).tolist()
        self._steps_left, self._looked = self._stride, time.monotonic()
        return bool(must_stop)
