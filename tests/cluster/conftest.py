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
    from tabray.cluster.progress import relaying_progress

    with relaying_progress() as progress:
        yield RayEngine(progress, tmp_path / "train")
