"""Running sums that fade with time, compiled by Numba: each depends on the one before."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True, error_model="numpy")
def decayed_sums(
    ids: np.ndarray, times: np.ndarray, sums: np.ndarray, rates: np.ndarray, n_directions: int
) -> np.ndarray:
    """Each id's `sums` [n, d], faded to each of its times: [n_directions, n, n_rates, d].

    The rows are sorted by id and time. One direction adds earlier rows, and the other later ones.
    """
    n, d = sums.shape
    decayed = np.empty((n_directions, n, len(rates), d), np.float32)
    for direction in range(n_directions):
        for step in range(n):
            row, before = (step, step - 1) if direction == 0 else (n - 1 - step, n - step)
            goes_on = step > 0 and ids[row] == ids[before]
            for rate in range(len(rates)):
                kept = np.exp(-rates[rate] * abs(times[row] - times[before])) if goes_on else 0.0
                for column in range(d):
                    carried = kept * decayed[direction, before, rate, column] if goes_on else 0.0
                    decayed[direction, row, rate, column] = sums[row, column] + carried
    return decayed
