import numpy as np
import pytest
import torch

from tabray.features.numbers import Distribution, NumberEncoder, NumberSettings
from tabray.network.number_layers import Bins, PiecewiseLinear

EVEN = np.linspace(0, 1, 25_601)


def encode(values, name, sample=EVEN, bins=32, period=None):
    encoder = NumberEncoder(Distribution.of(sample, 0), NumberSettings(name, bins), period)
    return encoder.transform(torch.from_numpy(values)).numpy()


def basis(layer, name, bins, values):
    positions = torch.from_numpy(encode(values, name, bins=bins)).float()
    return layer([bins], 1).basis(positions.view(1, 1, -1))[0].T.double().numpy()


def test_the_hours_lie_on_a_circle():
    points = encode(np.array([23.0, 0.0, 1.0]), "periodic", period=24.0)[:, [0, 3]]
    assert np.linalg.norm(np.diff(points, axis=0), axis=1) == pytest.approx([0.26105] * 2, abs=1e-5)


def test_ple_is_ones_then_the_share_of_the_bin_then_zeros():
    centred = basis(PiecewiseLinear, "ple", 4, np.array([0.3, -5, 5]))
    expected = [[1, 0.2, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]]
    np.testing.assert_allclose(centred + 0.5, expected, atol=1e-3)


@pytest.mark.parametrize(("bins", "ratio"), [(8, 213), (16, 853), (32, 3413)])
def test_ple_fits_a_parabola_this_much_better_than_bins(bins, ratio):
    values, borders = EVEN[:-1], np.linspace(0, 1, bins + 1)
    indicators = basis(Bins, "bins", bins, values)[:, :bins]
    steps = indicators @ (values**2 @ indicators / indicators.sum(axis=0))  # each bin's mean
    lines = (basis(PiecewiseLinear, "ple", bins, values) + 0.5) @ np.diff(borders**2)
    step_error, line_error = (np.mean((fitted - values**2) ** 2) for fitted in (steps, lines))
    assert step_error / line_error == pytest.approx(ratio, rel=0.01)


def test_the_plain_encoders_on_a_skewed_column():
    skewed = np.random.default_rng(0).lognormal(3, 1, 20_000)
    standard, log, sigmoid, cdf = (
        encode(skewed, name, skewed) for name in ("standard", "log", "sigmoid", "cdf")
    )
    for values in (standard, log):
        assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.05)
    assert np.mean(log**3) < 0.3 < 3 < np.mean(standard**3)
    assert sigmoid.max() < 2 < standard.max()
    assert np.histogram(cdf, 10, (0, 1))[0] == pytest.approx([2000] * 10, rel=0.05)


@pytest.mark.parametrize("name", ["standard", "log", "sigmoid", "cdf", "periodic", "bins", "ple"])
@pytest.mark.parametrize("sample", [EVEN, np.zeros(5), np.array([np.nan, 3e38, -3e38])])
def test_any_value_is_encoded_to_a_modest_number(name, sample):
    assert np.abs(encode(np.array([np.nan, 3e38, -3e38, 0]), name, sample)).max() <= 32
