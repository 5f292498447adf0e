"""What this machine has. Imports no Ray, so it can be asked before Ray starts."""

import os

import psutil


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory() -> int:
    return psutil.virtual_memory().total
