"""The processes that train one model together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tabray.machine.hardware import current_device

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """This process's device and rank among the workers, and their collectives."""

    device: torch.device
    rank: int = 0
    count: int = 1
    has_group: bool = False  # they form torch's default process group

    @classmethod
    def alone(cls) -> "Workers":
        """Describe a process that trains by itself, on the GPU if one is in use."""
        if current_device() == "cuda":
            return cls(torch.device("cuda", torch.cuda.current_device()))
        return cls(torch.device("cpu"))

    @classmethod
    def of_process_group(cls, device: torch.device) -> "Workers":
        """Describe this process as a rank of torch's default process group."""
        return cls(device, dist.get_rank(), dist.get_world_size(), has_group=True)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add `tensor` up over the workers, in place."""
        with self.summing(tensor):
            return tensor

    @contextmanager
    def summing(self, tensor: Tensor) -> Iterator[None]:
        """Add `tensor` up over the workers, in place, while the `with` block runs."""
        work = dist.all_reduce(tensor, async_op=True) if self.has_group else None
        yield
        if work:
            work.wait()

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values = [value] * self.count
        if self.has_group:
            dist.all_gather_object(values, value)
        return values

    def wait_for_all(self) -> None:
        """Block until every worker has come here."""
        self.sum(torch.zeros(1, device=self.device)).item()

    @property
    def has_fast_bfloat16(self) -> bool:
        """Whether the device computes in bfloat16 natively."""
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
