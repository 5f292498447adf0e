"""The processes that train one model together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from tabray.embeddings.links import Links
from tabray.machine.hardware import current_device


@dataclass(frozen=True)
class Workers:
    device: torch.device
    rank: int = 0
    count: int = 1
    has_group: bool = False  # they form torch's default process group
    links: Links | None = None  # a quicker way between CPU workers on one machine

    @classmethod
    def alone(cls) -> "Workers":
        if current_device() == "cuda":
            return cls(torch.device("cuda", torch.cuda.current_device()))
        return cls(torch.device("cpu"))

    @classmethod
    def of_process_group(cls, device: torch.device) -> "Workers":
        links = Links.connect() if device.type == "cpu" else None
        return cls(device, dist.get_rank(), dist.get_world_size(), True, links)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add `tensor` up over the workers, in place."""
        with self.summing(tensor):
            return tensor

    @contextmanager
    def summing(self, tensor: Tensor) -> Iterator[None]:
        """`sum`, while something else is done."""
        is_async = self.has_group and not self.links
        work = dist.all_reduce(tensor, async_op=True) if is_async else None
        yield
        if work:
            work.wait()
        elif self.links:
            self.links.all_reduce(tensor)

    def wait_for_all(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()

    @property
    def has_fast_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
