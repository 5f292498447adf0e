"""Mixed precision, on devices that have it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def autocast(device: torch.device, to_bfloat16: bool) -> AbstractContextManager[Any]:
    """Multiplies in bfloat16, or else in float32. It caches no weights, so it can be captured."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, to_bfloat16, cache_enabled=False)
