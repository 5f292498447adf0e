import pytest

from tests import jobs


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_tabray_searches_with_a_space_by_name(installed, small_job, tmp_path, source):
    python = installed / "home" / "tabray-venv" / "bin" / "python"
    there = {"cwd": tmp_path, "PYTHONPATH": str(installed / source)}
    _, where = jobs.run([python, "-c", "import tabray; print(tabray.__file__)"], **there)
    assert where.startswith(str(installed / source))
    command = [installed / source / "bin" / "tabray", "search", *small_job, "--space=quick"]
    assert jobs.run([*command, "--trials=2"], **there)[0] == 0
    assert "2 trials" in (tmp_path / "run" / "report.html").read_text()
