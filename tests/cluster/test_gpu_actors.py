"""Actors get a GPU if Ray has one. Ray only counts GPUs, so this needs no real one."""

import os

import pyarrow as pa
import pytest

from tabray.machine.hardware import current_hardware


@pytest.fixture(scope="module")
def cluster():
    import ray

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "7")
        ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
    yield
    ray.shutdown()


def test_streaming_and_mapping_actors_are_given_the_gpu(engine):
    def device():
        return f"{os.environ['CUDA_VISIBLE_DEVICES']} {current_hardware().device}"

    streamed = engine.stream_on_actors(device, [lambda loaded: iter([loaded])] * 2)
    assert [value for some in streamed for value in some.get()] == ["7 auto"] * 2

    rows = engine.read(
        [lambda: iter([pa.table({"n": [1, 2]})]), lambda: iter([pa.table({"n": [3]})])]
    )
    mapped = engine.map_on_actors(rows, lambda t: t.append_column("on", [[device()] * len(t)]))
    assert mapped.collect().to_pydict() == {"n": [1, 2, 3], "on": ["7 auto"] * 3}
