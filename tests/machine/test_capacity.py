import pytest

from tabray.machine import capacity

V1 = "4:memory:/jobs/a\n2:cpu,cpuacct:/jobs/a\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Of 16 CPUs, with these cgroups."""
    monkeypatch.setattr(capacity, "available_cpus", lambda: 16)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    capacity._cpu_quotas.cache_clear()

    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    yield write
    capacity._cpu_quotas.cache_clear()


def v1_quota(group, quota):
    folder = f"cpu,cpuacct/{group}"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "400000 100000\n"}, 4),
        (V1, v1_quota("jobs/a", "-1\n"), 16),
        (V1, v1_quota("jobs/a", "200000\n"), 2),
        (V1, v1_quota(".", "500000\n"), 5),  # a container sees its own group as the root
    ],
)
def test_a_cpu_quota_lowers_the_default_threads(machine, membership, files, threads):
    machine(membership, files)
    assert capacity.default_threads() == threads


@pytest.mark.parametrize(("value", "threads"), [("3", 3), ("4,2", 4), ("0", 16), ("all", 16)])
def test_omp_num_threads_lowers_them_too(machine, monkeypatch, value, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert capacity.default_threads() == threads


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b\n", {"a/b/memory.max": "max\n", "a/memory.max": "4096\n"}),
        (V1, {"memory/jobs/a/memory.limit_in_bytes": "4096\n"}),
    ],
)
def test_a_memory_limit_is_the_machines_memory(machine, membership, files):
    machine(membership, files)
    assert capacity.total_memory() == 4096
