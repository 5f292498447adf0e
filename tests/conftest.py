import signal

import pytest
import torch


def pytest_configure():
    """A background job ignores Ctrl-C, and so would every command that a test ends with it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads waiting for each other make tiny operations very slow."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shop_data(tmp_path_factory):
    """The shop table with all three targets, encoded."""
    from tests import tables

    shards = tables.write_shards(tables.shop(), tmp_path_factory.mktemp("shop") / "data", 3)
    return tables.prepare(shards, "bought", "stars", "spent")


@pytest.fixture(scope="session")
def shop_job(shop_data):
    """A short run with two tables, whose last batch in an epoch has one row."""
    from tabray.training.defaults import default_config
    from tabray.training.job import TrainingJob

    choices = {
        ("training", "epochs"): 2,
        ("training", "evaluations"): 4,
        ("training", "batch_size"): (len(shop_data.train) - 1) // 10,
        ("training", "precision"): "float32",
        ("network", "activation"): "silu",  # a ReLU at zero would turn rounding into a jump
        ("network", "dropout"): 0.1,
        ("columns", "user", "dim"): 5,
        ("columns", "item", "statistic"): "noisy_loo",
    }
    return TrainingJob(shop_data, default_config(shop_data.profile).with_overrides(choices), seed=3)
