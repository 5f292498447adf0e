"""Which inputs each member of the ensemble sees, and the ways of weighing the members.

Embeddings hurt on small tables, on ids that say nothing and under drift. Statistics of
combinations hurt where the target is a smooth function of numbers. Nothing tells this reliably
before training, so some members go without each, and the validation rows choose the weights.
"""

from itertools import product

import torch
from torch import Tensor

_N_STEPS = 4  # a view's weight is a multiple of one over this


def member_masks(n_members: int, d_in: int, optional: list[slice]) -> Tensor:
    """Masks [d_in, n_members] that in turn show everything, or all but one `optional` part."""
    hidden = [slice(0), *(part for part in optional if 0 < part.stop - part.start < d_in)]
    masks = torch.ones(d_in, n_members)
    for member in range(n_members):
        masks[hidden[member % len(hidden)], member] = 0
    return masks


def weightings(masks: Tensor) -> Tensor:
    """The weights [n_weightings, n_members] to try, equal ones first. They differ by view."""
    _, views, sizes = masks.unique(dim=1, return_inverse=True, return_counts=True)
    steps = [s for s in product(range(_N_STEPS + 1), repeat=len(sizes)) if sum(s) == _N_STEPS]
    by_view = torch.tensor(steps) / _N_STEPS / sizes
    return torch.cat([torch.full((1, len(views)), 1 / len(views)), by_view[:, views]])
