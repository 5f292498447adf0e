"""The docs' examples run, their links lead somewhere, and their reference is current."""

import ast
import json
import logging
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from tabray.cli import main
from tabray.config.job import make_job
from tabray.tuning.space import read_space
from tests import tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def command_lines(*pages):
    """The arguments of each `tabray` command in the pages' shell examples."""
    scripts = "".join(script for page in pages for script in examples(page, "sh"))
    lines = re.findall(r"(?m)(?:^|-- )tabray (.*)$", scripts)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_python_page_runs(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    request.addfinalizer(lambda: logging.getLogger("tabray").setLevel(logging.NOTSET))
    exec("\n".join(examples("docs/python.md", "python")), names := {})
    assert names["run"].result["rows"]["train"] == 700


def test_the_tutorial_makes_the_table_that_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/tutorial.md", "python")[0], {})
    assert (tmp_path / "flights.csv").read_text().startswith(examples("docs/tutorial.md", "csv")[0])
    assert len(pd.read_csv("new.csv")) == 3


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_tutorials_notebook_runs_with_each_cell_twice(tmp_path, monkeypatch, library):
    monkeypatch.chdir(tmp_path)
    make_table, *cells = examples("docs/tutorial.md", "python")
    exec(make_table, {})
    pd.read_csv("flights.csv", nrows=600).to_csv("flights.csv", index=False)  # to be quick
    (other,) = {"pandas", "polars"} - {library}
    names, shown = {}, []
    for cell in (cell for cell in cells if f"import {other}" not in cell):
        *statements, last = ast.parse(cell).body
        for _ in range(2):
            exec(compile(ast.Module(statements, []), "cell", "exec"), names)
            shown.append(eval(ast.unparse(last), names))  # what a notebook shows
        assert shown[-1]._repr_html_()
        if isinstance(shown[-1], pd.DataFrame):
            pd.testing.assert_frame_equal(*shown[-2:])
    assert type(names["flights"]).__module__.startswith(library)
    assert names["run"].result["rows"] == {"train": 350, "valid": 50, "test": 100}
    assert "Scored on 100 rows" in repr(names["scores"])
    chances = names["predictions"]["late_proba_True"][:3]
    np.testing.assert_allclose(names["reasons"].sum(axis=1), logit(chances), atol=1e-4)


def test_the_job_file_and_the_search_space_are_read(tmp_path):
    for name in ("runs", "search"):
        (tmp_path / name).write_text(examples(f"docs/{name}.md", "yaml")[0])
    assert make_job({}, str(tmp_path / "runs")).table.categorical == ("user",)
    assert read_space(str(tmp_path / "search")).strategy.trials == 30


def test_every_command_line_parses():
    lines = command_lines(*(page for page in PAGES if page.name != "extending.md"))  # it runs below
    assert len(lines) > 10
    for name, *arguments in lines:
        flags = main.commands[name].make_context(name, arguments).params
        make_job({"target": "any"}, sets=flags.get("set", ()))


@every_page
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@every_page
def test_the_paths_that_a_page_names_exist(page):
    text = re.sub(r"(?s)```python\n.*?```", "", page.read_text())  # examples name files to make
    paths = re.findall(r"[` ]((?:tabray|tests|jobs|docs|search_spaces)/[\w./-]*)", text)
    assert [path for path in paths if not (ROOT / path.rstrip(".")).exists()] == []


def test_the_pages_that_the_code_names_exist():
    patterns = ("*.yaml", "jobs/*.yaml", "search_spaces/*.yaml", "tabray/**/*.py")
    text = "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    pages = re.findall(r"docs/[\w/-]+\.md", text)
    assert pages and all((ROOT / page).exists() for page in pages)


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_architecture_has_the_layers_that_are_enforced():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    section = (ROOT / "docs/architecture.md").read_text().split("## The layers")[1].split("##")[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.*?) \|", section)))
    assert listed == project["tool"]["importlinter"]["contracts"][0]["layers"]


@pytest.fixture
def generator():
    return runpy.run_path(str(ROOT / "jobs/reference/generate.py"))


def test_the_reference_is_current(generator):
    committed = {page.name: page.read_text() for page in ROOT.glob("docs/reference/*")}
    assert committed == generator["pages"](), "Run `make reference`."


def test_every_note_in_the_reference_is_about_a_setting(generator):
    settings = re.findall(r"(?m)^\| `(.*?)`", generator["pages"]()["settings.md"])
    assert {*generator["NOTES"]["meanings"], *generator["NOTES"]["defaults"]} <= set(settings)


def test_a_setting_without_a_meaning_is_refused(generator):
    del generator["NOTES"]["meanings"]["lightgbm.num_leaves"]
    with pytest.raises(ValueError, match=r"lightgbm\.num_leaves has no meaning"):
        generator["pages"]()


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A copy of the package and its tests, with the three files and lines of the guide."""
    copy = tmp_path_factory.mktemp("extended")
    for folder in ("tabray", "tests"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("stored"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    variant = r"(?s)```python\n# (\S+)\n(.*?)```\s+Add it to `(\w+)` in `(\S+)`:\s+```\w*\n(.*?)```"
    variants = re.findall(variant, (ROOT / "docs/extending.md").read_text())
    assert len(variants) == 3
    for new_file, source, registry, old_file, line in variants:
        assert not (copy / new_file).exists() and line.count("\n") == 1
        (copy / new_file).write_text(source)
        before = (copy / old_file).read_text()
        after = re.sub(rf"(?ms)(^{registry} = .*?)^\)", rf"\1    {line})", before, count=1)
        (copy / old_file).write_text(after)
    return copy


def run_module(folder, *arguments):
    """Runs `python -m` on the package in that folder, and returns what it printed."""
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_fit_uses_the_guides_loss_metric_and_encoder(extended):
    tables.shop(1000)[["item", "price", "spent"]].to_csv(extended / "sales.csv", index=False)
    (arguments,) = command_lines("docs/extending.md")
    small = ("training.epochs=3", "network.members=1", "catboost.max_trees=30")
    printed = run_module(extended, "tabray", *arguments, *(f"--set={entry}" for entry in small))
    result = json.loads((extended / "runs/huber/result.json").read_text())
    target = result["targets"]["spent"]
    assert target["metric"] == "huber"
    assert result["columns"]["price"]["encoder"] == "asinh"
    assert "shortfall" in printed
    for model in ("network", "catboost"):
        assert target["test"][model] < target["test"]["constant"]
        assert target["metrics"][model]["shortfall"] > 0


def test_the_guides_variants_keep_their_contracts(extended):
    contracts = ["test_objectives.py", "scoring/test_metrics.py", "features/test_encoders.py"]
    files = [f"tests/{name}" for name in contracts]
    printed = run_module(extended, "pytest", "-v", "-k", "huber or shortfall or asinh", *files)
    assert all(re.search(rf"{file}::.* PASSED", printed) for file in files)
