"""Runs tabray's command line in this process."""

import io
from contextlib import redirect_stdout

import pytest

from tabray import InputError
from tabray.cli import main


def run_tabray(*arguments, **flags):
    """Returns what the command prints on stdout, or raises the `InputError` that it reports.

    `keep=["a", "b"], overwrite=True` stands for `--keep=a --keep=b --overwrite`.
    `tables.logged()` collects the progress and the warnings.
    """
    words = [str(argument) for argument in arguments]
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            values = value if isinstance(value, list | tuple) else [value]
            words += [f"--{flag}={one}" for one in values]
    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as stop:
        main(words)
    if stop.value.code == 2 and isinstance(stop.value.__context__, InputError):
        raise stop.value.__context__
    assert stop.value.code == 0, stop.value.__context__
    return printed.getvalue()
