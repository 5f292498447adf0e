"""Which inputs each member sees, and which members get noise."""

import pytest
import torch

from tabray.network.input_layer import InputLinear
from tabray.network.trunk import InputNoise
from tabray.network.views import member_masks, weightings


def test_only_noisy_members_see_their_part_and_they_are_weighed_as_one_view():
    masks, noisy = member_masks(10, 6, [slice(0, 2), slice(5, 6)], for_noisy=slice(3, 4))
    assert noisy.tolist() == [3, 4, 8, 9] == masks[3].nonzero()[:, 0].tolist()
    assert not masks[:2, noisy].any() and masks[2:, noisy].all()
    alone = torch.zeros(10).index_fill(0, noisy, 0.25)
    assert (weightings(masks, noisy) == alone).all(dim=1).any()


def test_noise_has_its_deviation_and_follows_the_row():
    noise, draws = InputNoise(torch.tensor([1]), slice(1, 3), 0.5), torch.arange(1000)
    weight = torch.eye(3)[:, None].repeat(1, 2, 1)
    added = noise(torch.zeros(2, 1000, 3), weight, draws)
    torch.testing.assert_close(added[1].std(dim=0), torch.tensor([0, 0.5, 0.5]), atol=0.06, rtol=0)
    assert not added[0].any()
    assert noise(torch.zeros(2, 10, 3), weight, draws[500:510]).equal(added[:, 500:510])


@pytest.mark.parametrize("n_rows", [0, 3, 100])
def test_skipping_unseen_inputs_changes_neither_outputs_nor_gradients(n_rows):
    masks, _ = member_masks(4, 70, [slice(0, 21), slice(43, 70)])
    layer, slopes = InputLinear(masks, 5, 1.0), torch.randn(4, n_rows, 5)
    parts = [torch.randn(n_rows, d, requires_grad=d != 40) for d in (21, 9, 40)]
    x = torch.cat([*parts, torch.ones(n_rows, len(layer.weight) - 70)], dim=1)
    expected = torch.einsum("ni,imo->mno", x, layer.weight * layer.masks)
    torch.testing.assert_close(actual := layer(parts), expected)
    learned = [layer.weight, *parts[:2]]
    gradients = (torch.autograd.grad(out, learned, slopes) for out in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    layer.freeze([True, False, True, True])
    torch.testing.assert_close(layer(parts)[[0, 2, 3]], expected[[0, 2, 3]])
