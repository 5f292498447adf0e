"""What the cluster has, and how it is shared out."""

from dataclasses import dataclass

import torch

from tabray.cluster.machine import available_cpus, total_memory
from tabray.errors import InputError
from tabray.training.plan import Memory

_MOST_TRIALS_AT_ONCE = 8  # with more, the sampler has too few results to learn from


@dataclass(frozen=True)
class Resources:
    cpus: tuple[int, ...]  # of each node
    gpus: tuple[int, ...]
    memory: tuple[int, ...]

    @classmethod
    def of_this_machine(cls) -> "Resources":
        return cls((available_cpus(),), (torch.cuda.device_count(),), (total_memory(),))

    @classmethod
    def of_cluster(cls) -> "Resources":
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        kinds = ("CPU", "GPU", "memory")
        return cls(*(tuple(int(node.get(kind, 0)) for node in nodes) for kind in kinds))

    @property
    def n_slots(self) -> int:
        """How many workers can run at once: one for each GPU, or else for each CPU."""
        return sum(self.gpus) or sum(self.cpus)

    def check_workers(self, n_workers: int, flag: str = "--workers") -> None:
        if n_workers > self.n_slots:
            kind = "GPU" if sum(self.gpus) else "CPU"
            raise InputError(
                f"{flag} {n_workers} needs as many {kind}s, and there are {self.n_slots}. "
                "Ask for fewer workers, or add machines."
            )

    def for_each(self, n_workers: int) -> dict[str, float]:
        """The largest equal share that lets `n_workers` run at once, be it part of a GPU."""
        per_gpu = -(-n_workers // self.n_slots)

        def fitting(cpus_each: float) -> int:
            slots = [int(cpus / cpus_each) for cpus in self.cpus]
            on_gpus = [per_gpu * gpus for gpus in self.gpus]
            return sum(map(min, slots, on_gpus) if sum(self.gpus) else slots)

        shares = [*range(max(self.cpus), 0, -1), *map(_part, range(2, n_workers + 1))]
        cpus = next(share for share in shares if fitting(share) >= n_workers)
        return {"CPU": cpus, "GPU": _part(per_gpu)} if sum(self.gpus) else {"CPU": cpus}

    def memory_for(self, n_workers: int, gpu_bytes: int | None) -> Memory:
        """Without GPUs, the workers that can land on one node share its memory."""
        share = self.for_each(n_workers)
        each = share["CPU"]
        shares = [
            int(memory // min(n_workers, cpus // each))
            for cpus, memory in zip(self.cpus, self.memory, strict=True)
            if cpus >= each
        ]
        return Memory(int(gpu_bytes * share["GPU"]) if gpu_bytes else min(shares), self.memory)

    def trials_at_once(self, trial_workers: int) -> int:
        return min(self.n_slots // trial_workers, _MOST_TRIALS_AT_ONCE)


def _part(n_parts: int) -> float:
    """Ray counts resources in ten-thousandths."""
    return (10_000 // n_parts) / 10_000


def gpu_memory() -> int | None:
    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else None
