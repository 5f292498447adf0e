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

    def check_workers(self, n_workers: int) -> None:
        if n_workers > self.n_slots:
            kind = "GPU" if sum(self.gpus) else "CPU"
            raise InputError(
                f"--workers {n_workers} needs as many {kind}s, and there are {self.n_slots}. "
                "Ask for fewer workers, or add machines."
            )

    def for_each(self, n_workers: int) -> dict[str, float]:
        """The largest equal share that lets `n_workers` run at once."""

        def fitting(cpus_each: int) -> int:
            slots = [cpus // cpus_each for cpus in self.cpus]
            return sum(map(min, slots, self.gpus) if sum(self.gpus) else slots)

        cpus = max((n for n in range(1, max(self.cpus) + 1) if fitting(n) >= n_workers), default=1)
        return {"CPU": cpus, "GPU": 1} if sum(self.gpus) else {"CPU": cpus}

    def memory_for(self, n_workers: int, gpu_bytes: int | None) -> Memory:
        """Without GPUs, the workers that can land on one node share its memory."""
        each = self.for_each(n_workers)["CPU"]
        shares = [
            int(memory // min(n_workers, cpus // each))
            for cpus, memory in zip(self.cpus, self.memory, strict=True)
            if cpus >= each
        ]
        return Memory(gpu_bytes or min(shares), self.memory)

    def trials_at_once(self, n_trials: int | None) -> int:
        return min(self.n_slots, _MOST_TRIALS_AT_ONCE, n_trials or _MOST_TRIALS_AT_ONCE)


def gpu_memory() -> int | None:
    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else None
