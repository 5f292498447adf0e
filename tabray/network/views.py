"""Which inputs each member of the ensemble sees, and the ways of weighing the members.

Embeddings hurt on small tables, on ids that say nothing and under drift. Statistics of
combinations hurt where the target is a smooth function of numbers. Nothing tells this reliably
before training, so some members go without each, and the validation rows choose the weights.

On a small table an id's statistics are as good as its name, and members memorise the rows by them.
Noise on those inputs prevents that, but blurs them where they are precise. So it is a view too.
"""

from itertools import product

import torch
from torch import Tensor

_N_STEPS = 4  # a view's weight is a multiple of one over this
_NOISY_TURNS = 2  # noisy members differ more from each other, so there are more to average


def member_masks(
    n_members: int, d_in: int, optional: list[slice], for_noisy: slice | None = None
) -> tuple[Tensor, Tensor]:
    """Masks [d_in, n_members] that in turn show all, or all but one `optional` part; and the noisy.

    There are noisy members if a part is `for_noisy` alone. They go without the first optional one.
    """
    hidden = [slice(0), *(part for part in optional if 0 < part.stop - part.start < d_in)]
    n_clean = len(hidden)
    if for_noisy is not None and optional:
        hidden += [optional[0] if optional[0] in hidden else slice(0)] * _NOISY_TURNS
    masks, views = torch.ones(d_in, n_members), torch.arange(n_members) % len(hidden)
    for member, view in enumerate(views.tolist()):
        masks[hidden[view], member] = 0
    if for_noisy is not None:
        masks[for_noisy, views < n_clean] = 0
    return masks, (views >= n_clean).nonzero()[:, 0]


def weightings(masks: Tensor, noisy: Tensor) -> Tensor:
    """The weights [n_weightings, n_members] to try, equal ones first. They differ by view."""
    masks = torch.cat([masks, torch.zeros_like(masks[:1]).index_fill(1, noisy, 1)])
    _, views, sizes = masks.unique(dim=1, return_inverse=True, return_counts=True)
    steps = [s for s in product(range(_N_STEPS + 1), repeat=len(sizes)) if sum(s) == _N_STEPS]
    by_view = torch.tensor(steps) / _N_STEPS / sizes
    return torch.cat([torch.full((1, len(views)), 1 / len(views)), by_view[:, views]])
