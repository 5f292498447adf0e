"""Runs a function's GPU work as a CUDA graph, which spares the host from launching each kernel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar
from weakref import WeakMethod

import torch
from torch import Tensor

T = TypeVar("T")
_EAGER_DEVICES = ("cpu",)
_WARM_UP_CALLS = 3  # in which libraries allocate and choose kernels, as they may not while captured


class Captured(Generic[T]):
    """A method of tensors and numbers, which gets each number as a tensor on the device.

    Off the CPU it is captured once it has had the same shapes a few times in a row, and from then
    on replayed for those shapes. Other shapes, such as an epoch's last batch, run as usual.
    So nothing else that it reads may be rebound, and each replay overwrites the last one's results.
    """

    def __init__(self, method: Callable[..., T], device: torch.device) -> None:
        # Held weakly: in a cycle, its owner's tables and graphs would outlast a trial.
        self._method, self._device = WeakMethod(method), device
        self._shapes: list[torch.Size | None] = []
        self._n_calls = 0  # in a row, with those shapes
        self._graph: CudaGraph | None = None
        self._inputs: list[Tensor] = []
        self._results: T

    def __call__(self, *arguments: Tensor | float) -> T:
        function = self._method()
        assert function is not None
        if self._device.type in _EAGER_DEVICES:
            return function(*map(self._as_tensor, arguments))
        shapes = [each.shape if isinstance(each, Tensor) else None for each in arguments]
        if self._graph is None:
            self._n_calls, self._shapes = self._n_calls * (shapes == self._shapes) + 1, shapes
            if self._n_calls > _WARM_UP_CALLS:
                self._inputs = [self._as_tensor(each).clone() for each in arguments]
                self._graph = CudaGraph(self._device)
                with self._graph.capturing():
                    self._results = function(*self._inputs)
        if self._graph is None or shapes != self._shapes:
            return function(*map(self._as_tensor, arguments))
        _overwrite(self._inputs, arguments)
        self._graph.replay()
        return self._results

    def _as_tensor(self, value: Tensor | float) -> Tensor:
        return value if isinstance(value, Tensor) else torch.full((), value, device=self._device)


class CudaGraph:
    """The kernels that a block launches, which do not run until they are replayed."""

    def __init__(self, device: torch.device) -> None:
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        self.replay = self._graph.replay

    @contextmanager
    def capturing(self) -> Iterator[None]:
        torch.cuda.empty_cache()  # a graph has its own memory, and cannot use what is cached
        # Other threads go on using the GPU, which by default would spoil the capture.
        with torch.cuda.stream(self._stream):
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                yield
            finally:
                self._graph.capture_end()


def _overwrite(inputs: Sequence[Tensor], arguments: Sequence[Tensor | float]) -> None:
    for tensor, value in zip(inputs, arguments, strict=True):
        if not isinstance(value, Tensor):
            tensor.fill_(value)
        elif tensor.numel():
            tensor.copy_(value)
