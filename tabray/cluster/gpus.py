"""Which GPUs a process may see, and whether torch can use those that Ray has counted."""

from dataclasses import dataclass
from functools import cache

import ray
import torch

from tabray.cluster.free import has_a_free_gpu
from tabray.engine.resources import Resources, gpu_memory
from tabray.errors import InputError
from tabray.logs import logger
from tabray.machine.hardware import current_hardware, why_no_gpu

_PROBE_SHARE = 0.01  # of a GPU


@dataclass(frozen=True)
class Gpu:
    """What torch makes of one of the cluster's GPUs."""

    n_bytes: int | None
    problem: str | None


def hiding_others_gpus() -> dict[str, str]:
    """The environment for this task or actor. Ray lets one that has no GPU see them all."""
    return {} if ray.get_gpu_ids() else {"CUDA_VISIBLE_DEVICES": ""}


def can_use_gpus(resources: Resources) -> bool:
    """Whether the cluster has GPUs to train on. Says why not, if Ray counts some.

    No node is started or waited for to find out: then this process's own torch decides.
    """
    if not any(resources.gpus):
        return False
    is_asked_for = current_hardware().device == "cuda"
    if can_probe_now():
        problem = probe_gpu().problem
    else:
        problem = None if is_asked_for or torch.version.cuda else why_no_gpu()
    if problem and is_asked_for:
        raise _refusal(problem)
    if problem:
        logger.warning(f"The cluster has GPUs, but {problem}. So all work is on the CPU.")
    return not problem


def require_gpu() -> None:
    """Refuses a GPU that torch cannot use, which would otherwise fail deep in NCCL."""
    if problem := probe_gpu().problem:
        raise _refusal(problem)


def can_probe_now() -> bool:
    return has_a_free_gpu(_PROBE_SHARE)


def probe_gpu() -> Gpu:
    """Asks a GPU node, once for each job. It waits for one."""
    context = ray.get_runtime_context()
    return _probed(context.get_node_id(), context.get_job_id())


@cache
def _probed(*job: str) -> Gpu:
    return ray.get(_probe.remote())


@ray.remote(num_cpus=0, num_gpus=_PROBE_SHARE, max_calls=1, scheduling_strategy="DEFAULT")
def _probe() -> Gpu:
    return Gpu(gpu_memory(), why_no_gpu() or _why_no_kernel_runs())


def _why_no_kernel_runs() -> str | None:
    """torch also finds a GPU that is too old for its build."""
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot run on them ({str(error).splitlines()[0]})"
    return None


def _refusal(problem: str) -> InputError:
    return InputError(
        f"The cluster has GPUs, but {problem}. Install torch's CUDA build and a recent driver on "
        "those nodes, or use --device cpu."
    )
