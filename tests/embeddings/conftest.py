import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads waiting for each other make tiny operations very slow."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
