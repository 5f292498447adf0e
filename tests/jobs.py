"""Submitting the files in jobs/ as their first lines say."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests import tables

CHECKOUT = Path(__file__).parents[1]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
QUICK = [f"--set={setting}" for setting in (*tables.QUICK, "catboost.max_trees=20")]


def flights(n_rows=1500):
    """With the columns that the job files name."""
    names = {"bought": "late", "user": "flight", "item": "tailnum"}
    return tables.only(tables.shop(n_rows), "bought").rename(columns=names)


def submission(name, *flags):
    first_line = (CHECKOUT / "jobs" / name).read_text().splitlines()[0]
    return [*shlex.split(first_line.removeprefix("# ")), *flags]


def run(command, on_line=lambda line: None, cwd=CHECKOUT, **environment):
    """Its exit status, and what it printed on both streams."""
    with subprocess.Popen(
        ["timeout", "420", *map(str, command)],
        cwd=cwd,
        env=os.environ | {"PATH": PATH, "PYTHONUNBUFFERED": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            lines = []
            for line in process.stdout:
                print(line, end="")
                lines.append(line)
                on_line(line)
        except BaseException:
            process.terminate()
            raise
    return process.returncode, "".join(lines)
