"""Secrets where no address belongs, and the flag that `embeddings` shares with `predict`."""

import sys

import pandas as pd
import pytest

from tabray import InputError, fit
from tabray.cli import main
from tests import tables

ADDRESS = "s3://key:hunter2@bucket/t.csv"


@pytest.fixture
def tabray(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["tabray", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capfd.readouterr())

    return run


@pytest.mark.parametrize("rest", [ADDRESS, f"a.csv {ADDRESS}", f"a.csv --seed={ADDRESS}"])
def test_no_argument_is_repeated_with_its_secret(tabray, rest):
    status, printed = tabray(f"fit --target y --out run {rest}")
    assert (status, "must not hold credentials" in printed) == (2, True)
    assert "hunter2" not in printed


@pytest.mark.parametrize("flag", [{"data": [ADDRESS]}, {"seed": ADDRESS}, {"text_model": ADDRESS}])
def test_nor_is_a_setting(flag):
    with pytest.raises(InputError, match=r"\*\*\*|credentials") as raised:
        fit(target="y", set=flag)
    assert "hunter2" not in str(raised.value)


def test_embeddings_counts_what_it_escapes(tabray, tmp_path):
    frame = tables.only(tables.shop(600), "bought")
    tables.fit_frame(frame.assign(user="@" + frame["user"]), tmp_path, "bought", sets=tables.QUICK)
    for flag, start in (("", "'@"), ("--no-escape-formulas", "@")):
        _, printed = tabray(f"embeddings run --column user --out v.csv --overwrite {flag}")
        assert pd.read_csv("v.csv")["key"].str.startswith(start).all()
        assert ("--no-escape-formulas" in printed) == (not flag)
