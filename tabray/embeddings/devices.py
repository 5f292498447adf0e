"""The two operations on ids that differ by device: sorting them, and copying them there."""

import numpy as np
import torch
from torch import Tensor


def sort_ids(ids: Tensor, n_rows: int) -> tuple[Tensor, Tensor]:
    """Sort flat ids stably, and return them with the position each came from.

    Ids outside the table raise here on the CPU. On a GPU, looking would mean waiting for it.
    """
    if ids.device.type != "cpu":
        return torch.sort(ids, stable=True)
    values = ids.numpy()
    if len(values) and values.view(np.uint64).max() >= n_rows:  # unsigned, to catch negatives
        raise IndexError(f"Ids {values.min()} to {values.max()} do not fit {n_rows} rows.")
    # With the position in each id's low bits, numpy's vectorised sort does the work of an argsort.
    bits = len(values).bit_length()
    packed = values << bits
    packed |= np.arange(len(values))
    packed.sort()
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    return torch.from_numpy(packed), torch.from_numpy(order)


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`, without waiting for the copy."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor
