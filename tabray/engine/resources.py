"""What the cluster has, and how it is shared out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from tabray.errors import InputError
from tabray.machine.capacity import available_cpus, total_memory
from tabray.machine.hardware import Hardware, current_hardware, usable_gpus
from tabray.training.plan import Memory

_MOST_TRIALS_AT_ONCE = 8  # with more, the sampler has too few results to learn from
# On a cluster that others may use, the CPUs that one process asks for unless --threads says more.
_MOST_FOR_A_WORKER, _MOST_FOR_TREES = 16, 32

Node = Mapping[str, float]


@dataclass(frozen=True)
class Resources:
    """The CPUs, GPUs and memory of the nodes that do work, which a head without CPUs is not."""

    cpus: tuple[int, ...]  # of each node
    gpus: tuple[int, ...]
    memory: tuple[int, ...]
    n_running: int | None = None  # if the nodes are all that an autoscaler may start
    free: tuple[int, ...] | None = None  # on a cluster that was joined, the CPUs that nobody holds

    @classmethod
    def of_this_machine(cls) -> "Resources":
        return cls((available_cpus(),), (usable_gpus(),), (total_memory(),))

    @classmethod
    def of_nodes(cls, nodes: Sequence[Node], n_running: int | None = None) -> "Resources":
        cpus, gpus, memory = (
            tuple(int(node.get(kind, 0)) for node in nodes) for kind in ("CPU", "GPU", "memory")
        )
        return cls(cpus, gpus, memory, n_running)

    def allowed(self) -> "Resources":
        """What `--threads` and `--device` leave of each node."""
        hardware = current_hardware()
        if hardware.device == "cuda" and not any(self.gpus):
            raise InputError(
                "--device cuda needs a GPU, and no node of the cluster has one. "
                "See `ray status`, or use --device cpu."
            )
        cpus = tuple(min(count, hardware.threads or count) for count in self.cpus)
        capped = replace(self, cpus=cpus, free=self.free and tuple(map(min, self.free, cpus)))
        return capped.without_gpus() if hardware.device == "cpu" else capped

    def without_gpus(self) -> "Resources":
        return replace(self, gpus=(0,) * len(self.gpus))

    def with_room_for(self, n_bytes: int) -> "Resources":
        """The nodes that have so much memory, and a GPU if any node has one."""
        nodes = enumerate(zip(self.gpus, self.memory, strict=True))
        kept = [at for at, (g, has) in nodes if has >= n_bytes and (g or not any(self.gpus))]
        cpus, gpus, memory, free = (
            tuple(each[at] for at in kept) if each else ()
            for each in (self.cpus, self.gpus, self.memory, self.free or ())
        )
        n_running = self.n_running and sum(at < self.n_running for at in kept)
        return Resources(cpus, gpus, memory, n_running, self.free and free)

    @property
    def open_cpus(self) -> tuple[int, ...]:
        """Each node's CPUs to plan for. Work waits for one only where there is no way around it."""
        if self.free is None:
            return self.cpus
        has_room = any(self.free)
        return tuple(
            max(n, bool(g) or not has_room) for n, g in zip(self.free, self.gpus, strict=True)
        )

    def _at_most(self, n_cpus: int, needed: int) -> int:
        is_capped = self.free is not None and not current_hardware().threads
        return min(n_cpus, needed) if is_capped else n_cpus

    @property
    def may_lose_nodes(self) -> bool:
        return len(self.cpus) > 1 or self.n_running is not None

    @property
    def task_cpus(self) -> float:
        """What a task on rows asks for, and what workers leave free on each node.

        Ray Data remakes a lost node's rows while the workers wait for them. This is as near to a
        whole CPU as can be left without making room for one more worker.
        """
        least = min(filter(None, self.open_cpus))
        return _rounded_down(least / (least + 1) - 0.01) if self.may_lose_nodes else 1

    @property
    def n_slots(self) -> int:
        """How many workers can run at once: one for each GPU, or else for each CPU."""
        return sum(self.gpus) or sum(self.cpus)

    def check_workers(self, n_workers: int, flag: str = "--workers") -> None:
        if n_workers > self.n_slots:
            kind = "GPU" if sum(self.gpus) else "CPU"
            is_capped = kind == "CPU" and current_hardware().threads in self.cpus
            raise InputError(
                f"{flag} {n_workers} needs as many {kind}s, and there are {self.n_slots}. "
                f"Ask for fewer workers, or {'more --threads' if is_capped else 'add machines'}."
            )

    def for_each(self, n_workers: int) -> dict[str, float]:
        """The largest equal share that lets `n_workers` run at once, be it part of a GPU."""
        per_gpu, open_cpus = -(-n_workers // self.n_slots), self.open_cpus

        def fitting(cpus_each: float) -> list[int]:
            slots = [int(cpus / cpus_each) for cpus in open_cpus]
            on_gpus = [per_gpu * gpus for gpus in self.gpus]
            return list(map(min, slots, on_gpus)) if sum(self.gpus) else slots

        most = max(open_cpus)
        if self.may_lose_nodes and any(self.gpus):  # or each would start a node and use one GPU
            most = max(c // g or 1 for c, g in zip(open_cpus, self.gpus, strict=True) if g)
        most = self._at_most(most, _MOST_FOR_A_WORKER)
        shares = [*range(most, 0, -1), *(_rounded_down(1 / n) for n in range(2, n_workers + 1))]
        cpus = next(share for share in shares if sum(fitting(share)) >= n_workers)
        if self.may_lose_nodes:
            nodes = zip(open_cpus, fitting(cpus), strict=True)
            cpus = min(cpus, *(_rounded_down((has - self.task_cpus) / n) for has, n in nodes if n))
        return {"CPU": cpus, "GPU": _rounded_down(1 / per_gpu)} if sum(self.gpus) else {"CPU": cpus}

    def node_for(self, n_bytes: int) -> dict[str, float]:
        """The allowed CPUs of one node, chosen by its memory, then for having no GPU, then size."""
        nodes = (n for n in zip(self.open_cpus, self.gpus, self.memory, strict=True) if n[0])
        cpus, _, memory = max(nodes, key=lambda node: (min(node[2], n_bytes), not node[1], node[0]))
        cpus = self._at_most(min(cpus, current_hardware().threads or cpus), _MOST_FOR_TREES)
        return {"num_cpus": cpus, "memory": min(memory, n_bytes)}

    def memory_for(self, n_workers: int, gpu_bytes: int | None) -> Memory:
        """The memory for so many workers. Without GPUs, those on one node share its memory."""
        share = self.for_each(n_workers)
        shares = [
            int(memory // min(n_workers, cpus // share["CPU"]))
            for cpus, memory in zip(self.open_cpus, self.memory, strict=True)
            if cpus >= share["CPU"]
        ]
        per_worker = int(gpu_bytes * share["GPU"]) if gpu_bytes else min(shares)
        return Memory(per_worker, self.memory, self.n_running)

    def trials_at_once(self, trial_workers: int) -> int:
        """One for each CPU, of the GPU nodes if there are any. Several workers need a GPU each."""
        nodes = zip(self.open_cpus, self.gpus, strict=True)
        n_slots = sum(max(cpus, gpus) for cpus, gpus in nodes if gpus or not any(self.gpus))
        n_slots = n_slots if trial_workers == 1 else min(n_slots, self.n_slots)
        return min(max(1, n_slots // trial_workers), _MOST_TRIALS_AT_ONCE)

    @property
    def running(self) -> "Resources":
        """The nodes that are up, which come first."""
        cpus, gpus, memory = (
            each[: self.n_running] for each in (self.cpus, self.gpus, self.memory)
        )
        return Resources(cpus, gpus, memory, None, self.free and self.free[: self.n_running])


def threads_of(share: Mapping[str, float]) -> int:
    """A share's threads, rounded up: the CPU that is left free for Ray Data is seldom used."""
    return math.ceil(share["CPU"])


def hardware_of(share: Mapping[str, float]) -> Hardware:
    return Hardware(threads_of(share), "auto" if share.get("GPU") else "cpu")


def _rounded_down(amount: float) -> float:
    """Rounds down to ten-thousandths, in which Ray counts resources."""
    return math.floor(amount * 10_000) / 10_000


def gpu_memory() -> int | None:
    return torch.cuda.get_device_properties(0).total_memory if usable_gpus() else None
