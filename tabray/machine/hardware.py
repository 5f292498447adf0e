"""`--threads`, `--device` and `--nodes`, and holding this process's libraries to them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, get_args

from tabray.errors import InputError, require_range
from tabray.machine.capacity import available_cpus, default_threads
from tabray.machine.node_groups import NodeGroup
from tabray.machine.spinning import short_spins

Device = Literal["auto", "cpu", "cuda"]
MOST_THREADS = 65_536


@dataclass(frozen=True)
class Hardware:
    threads: int | None = None
    device: Device = "auto"
    nodes: tuple[str, ...] = ()  # each a `NodeGroup`

    def __post_init__(self) -> None:
        for text in self.nodes:
            NodeGroup.parsed(text)
        require_range(self, threads=(1, MOST_THREADS))
        if self.device not in get_args(Device):
            raise InputError(f"device is {self.device!r}, but must be 'auto', 'cpu' or 'cuda'.")


_in_use: ContextVar[Hardware | None] = ContextVar("hardware", default=None)


def current_hardware() -> Hardware:
    return _in_use.get() or Hardware()


def current_threads() -> int:
    """The threads to use, for a library that is told at each call, such as CatBoost."""
    asked = current_hardware().threads
    return min(int(asked), available_cpus()) if asked else default_threads()


def usable_gpus() -> int:
    import torch

    is_usable = current_hardware().device != "cpu" and torch.cuda.is_available()
    return torch.cuda.device_count() if is_usable else 0


def why_no_gpu() -> str | None:
    """Why this process's torch can use no GPU, if so."""
    import torch

    if torch.cuda.is_available():
        return None
    return f"torch {torch.__version__} " + (
        "finds no GPU" if torch.version.cuda else "is built without CUDA"
    )


def current_device() -> Literal["cpu", "cuda"]:
    return "cuda" if usable_gpus() else "cpu"


def is_given_a_gpu() -> bool:
    """Whether this runs under `using` with a GPU. Outside it, a Ray task may see another's."""
    return _in_use.get() is not None and usable_gpus() > 0


@contextmanager
def using(hardware: Hardware, on_a_cluster: bool = False) -> Iterator[None]:
    """Hold the thread pools to `hardware` for a while. Without `threads`, none is enlarged.

    The compiled kernels run on torch's threads. GPUs are not hidden by CUDA_VISIBLE_DEVICES, which
    CUDA reads only once, so all work asks `current_device`.
    """
    import pyarrow as pa
    import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be limited
    import torch
    from threadpoolctl import ThreadpoolController

    if hardware.device == "cuda" and not on_a_cluster and (reason := why_no_gpu()):
        raise InputError(
            f"--device cuda needs a GPU, but {reason}. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    pools = [(torch.get_num_threads, torch.set_num_threads), (pa.cpu_count, pa.set_cpu_count)]
    blas = ThreadpoolController().select(user_api="blas").lib_controllers
    pools += [(library.get_num_threads, library.set_num_threads) for library in blas]
    with ExitStack() as stack:
        stack.callback(_in_use.reset, _in_use.set(hardware))
        most = current_threads()
        for get_size, resize in pools:
            stack.callback(resize, size := get_size())
            resize(most if hardware.threads else min(size, most))
        stack.enter_context(short_spins())
        yield
