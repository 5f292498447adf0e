import pytest

from tabray.cluster.resources import Resources


@pytest.mark.parametrize(
    ("cpus", "gpus", "n_workers", "share"),
    [
        ((8,), (0,), 2, {"CPU": 4}),
        ((2,), (0,), 6, {"CPU": 0.3333}),
        ((16,), (1,), 4, {"CPU": 4, "GPU": 0.25}),
        ((4, 16, 16), (0, 2, 2), 4, {"CPU": 8, "GPU": 1}),
        ((4, 16, 16), (0, 2, 2), 12, {"CPU": 2, "GPU": 0.3333}),
    ],
)
def test_more_trials_than_devices_share_them(cpus, gpus, n_workers, share):
    assert Resources(cpus, gpus, (1 << 30,) * len(cpus)).for_each(n_workers) == share


def test_a_part_of_a_gpu_has_that_part_of_its_memory():
    assert Resources((16,), (1,), (1 << 40,)).memory_for(4, 80_000).per_worker == 20_000
