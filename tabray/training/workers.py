"""The processes that train one model together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Workers:
    device: torch.device
    rank: int = 0
    count: int = 1
    has_group: bool = False  # they form torch's default process group

    @classmethod
    def alone(cls) -> "Workers":
        if torch.cuda.is_available():
            return cls(torch.device("cuda", torch.cuda.current_device()))
        return cls(torch.device("cpu"))

    @classmethod
    def of_process_group(cls, device: torch.device) -> "Workers":
        return cls(device, dist.get_rank(), dist.get_world_size(), has_group=True)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add `tensor` up over the workers, in place."""
        if self.has_group:
            dist.all_reduce(tensor)
        return tensor

    @contextmanager
    def summing(self, tensor: Tensor) -> Iterator[None]:
        """`sum`, while something else is done."""
        work = dist.all_reduce(tensor, async_op=True) if self.has_group else None
        yield
        if work:
            work.wait()

    def wait_for_all(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()

    @property
    def has_fast_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
