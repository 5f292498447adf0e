"""Which implementation of the kernels a device runs."""

from types import ModuleType

import torch

from tabray.embeddings import plain


def kernels_for(device: torch.device) -> ModuleType:
    """A module with the `zeros`, `sort`, `gather` and `step` that `plain` describes."""
    if device.type != "cpu":
        return plain
    from tabray.embeddings import compiled  # Numba is slow to import, and a GPU never needs it.

    return compiled
