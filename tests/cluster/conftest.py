import pytest

from tabray.cluster.session import ray_session


@pytest.fixture(scope="module")
def cluster():
    """Starting Ray takes seconds, so a module's tests share one."""
    with ray_session(n_workers=2):
        yield


@pytest.fixture
def engine(cluster, tmp_path):
    from tabray.cluster.engine import RayEngine
    from tabray.cluster.mailbox import open_mailbox

    with open_mailbox(lambda line: None) as mailbox:
        yield RayEngine(mailbox, tmp_path / "train")
