"""The errors are the libraries' own, met under real limits."""

import resource
from contextlib import contextmanager

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from catboost import CatBoost
from safetensors.torch import save_file

from tabray import InputError
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory


@contextmanager
def capped(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        with pytest.raises(Exception) as raised:
            yield raised
    finally:
        resource.setrlimit(kind, before)


def test_no_room_for_a_file(tmp_path):
    options = {"iterations": 50, "allow_writing_files": False, "logging_level": "Silent"}
    trees = CatBoost(options).fit(np.eye(9), np.arange(9))
    for save in (trees.save_model, lambda path: save_file({"a": torch.ones(999)}, path)):
        with capped(resource.RLIMIT_FSIZE, 100) as raised:
            save(str(tmp_path / "file"))
        assert (is_out_of_disk(raised.value), is_out_of_memory(raised.value)) == (True, False)


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, pa.allocate_buffer, bytearray])
def test_no_memory(allocate):
    with capped(resource.RLIMIT_AS, psutil.Process().memory_info().vms + (1 << 30)) as raised:
        allocate(1 << 40)
    assert (is_out_of_disk(raised.value), is_out_of_memory(raised.value)) == (False, True)


def test_a_users_text_is_no_shortage():
    with pytest.raises(pa.ArrowInvalid) as raised:
        pa.array(["MemoryError: No space left on device"]).cast(pa.float64())
    error = InputError(f"Not a number: {raised.value}")
    error.__cause__ = raised.value
    assert not is_out_of_memory(error)
    assert not is_out_of_disk(error)
