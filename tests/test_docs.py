"""The docs' examples run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from tabray.cli import main
from tabray.config.job import make_job
from tabray.tuning.space import read_space

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples("docs/python.md", "python")), names := {})
    assert names["run"].result["rows"]["train"] == 700


def test_the_job_file_and_the_search_space_are_read(tmp_path):
    for name in ("settings", "search"):
        (tmp_path / name).write_text(examples(f"docs/{name}.md", "yaml")[0])
    assert make_job({}, str(tmp_path / "settings")).table.categorical == ("user",)
    assert read_space(str(tmp_path / "search")).strategy.trials == 30


def test_every_command_line_parses():
    commands = main.commands
    scripts = "".join(script for page in PAGES for script in examples(page, "sh"))
    lines = re.findall(r"(?m)(?:^|-- )tabray (.*)$", scripts)
    assert len(lines) > 10
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]
