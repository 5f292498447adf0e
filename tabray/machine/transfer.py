"""Copies arrays from the host to a device."""

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copies host values to `device`, without waiting. What is on a device stays there."""
    if isinstance(values, Tensor):
        if device.type == "cpu" or not values.is_cpu:
            return values
        values = values.numpy()
    if device.type == "cpu" or not values.size:
        return torch.from_numpy(values if values.flags.writeable else values.copy()).to(device)
    dtype = torch.from_numpy(np.empty(0, values.dtype)).dtype
    staged = torch.empty(values.shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.copyto(staged.numpy(), values)
    return staged.to(device, non_blocking=True)
