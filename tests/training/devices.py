"""Stand-ins for a GPU: the `meta` device under a strict mode, and a graph that a CPU replays."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
aten = torch.ops.aten
_COPIES = (aten._to_copy.default, aten.copy_.default)


class DeviceFault(AssertionError):
    pass


class StrictDevice(TorchDispatchMode):
    """Fails on an operation that mixes devices, and on any that would make the host wait for one.

    A `meta` tensor has no values, so it cannot hide a read. With `may_fetch`, a copy to the host is
    counted and gives zeros.
    """

    def __init__(self, may_fetch=False):
        super().__init__()
        self.n_operations = self.n_fetches = 0
        self._may_fetch = may_fetch

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)
        self.n_operations += 1
        if func in _COPIES:
            target = args[0].device if func is aten.copy_.default else kwargs.get("device", META)
            if target == META:
                return func(*args, **kwargs)
            if not self._may_fetch:
                raise DeviceFault(f"{func} copies to the host")
            self.n_fetches += 1
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):  # a single number may be there
            raise DeviceFault(f"{func} mixes devices")
        is_masked = "index" in func.__name__ and any(t.dtype == torch.bool for t in tensors[1:])
        by_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}
        if is_masked or (by_values and func is not aten.index.Tensor):
            raise DeviceFault(f"{func} needs values on the host")
        return func(*args, **kwargs)


class RecordedGraph(TorchDispatchMode):
    """Replays operations on the tensors that they were recorded with, as a CUDA graph does.

    So a number that was read, or a tensor that was rebound, stays as it was when captured.
    """

    n_replays = 0

    def __init__(self, device):
        super().__init__()
        self._operations, self._has_run = [], True  # unlike a GPU, it runs them as it records

    @contextmanager
    def capturing(self):
        with self:
            yield

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **(kwargs or {}))
        if not func.is_view:
            self._operations.append((func, args, kwargs or {}, results))
        return results

    @torch.no_grad()
    def replay(self):
        RecordedGraph.n_replays += 1
        for func, args, kwargs, results in [] if self._has_run else self._operations:
            new = func(*args, **kwargs)
            for kept, value in zip(tree_leaves(results), tree_leaves(new), strict=True):
                if isinstance(kept, torch.Tensor) and kept is not value and kept.numel():
                    kept.data.copy_(value)
        self._has_run = False
