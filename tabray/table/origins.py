"""Numbers far from zero and close together, which float32 would round to the same value."""

import numpy as np

_COARSE = 1e-4  # of the spread; rounding to less does no harm


def find_origin(values: np.ndarray, is_order: bool = False) -> float:
    """What to subtract before rounding to float32: zero, unless the rounding would show.

    If the values order the rows, it shows as soon as two of them can fall together.
    """
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2 or (distinct.astype(np.float32) == distinct).all():
        return 0.0
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    step, spread = float(np.spacing(np.float32(abs(middle)))), (high - low) or np.ptp(distinct)
    is_coarse = step > _COARSE * spread or (is_order and step > 1 and abs(middle) > spread)
    return float(middle) if is_coarse else 0.0
