"""Copies arrays from the host to a device."""

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`, without waiting for the copy."""
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(values if values.flags.writeable else values.copy())
    if device.type == "cpu" or not values.is_cpu:
        return values
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)
