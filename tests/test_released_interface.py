"""A program written for the release of format 1 runs unchanged.

`interface.json` holds that release's commands and Python signatures. Never remake it.
"""

import inspect
import json
import logging
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest

import tabray
from tabray.cli import main
from tests import tables

STORED = Path(__file__).parent / "stored" / "format-1"
RELEASED = json.loads((STORED / "interface.json").read_text())
# By type: what is typed, and the value that it stands for.
EXAMPLES = {"str": ("-a b=c", "-a b=c"), "int": ("0", 0), "float": ("0.5", 0.5)}


def parsed(command, *words):
    """The values of a command line that also has what the release required, and no more."""
    released = RELEASED["commands"][command]
    arguments = [name for name, need in released["arguments"].items() if need == "required"]
    flags = [f"{flag}=x" for flag, traits in released["flags"].items() if "required" in traits]
    return main.commands[command].make_context(command, [*flags, *words, *arguments]).params


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_arguments_come_in_the_same_order(command):
    names = list(RELEASED["commands"][command]["arguments"])
    n_optional = list(RELEASED["commands"][command]["arguments"].values()).count("optional")
    values = parsed(command, *names[:n_optional])
    assert [values[name] for name in names] == names
    with pytest.raises(click.UsageError, match="extra argument"):
        parsed(command, *names[:n_optional], "another")


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_each_flag_parses_to_the_same_value(command):
    for flag, traits in RELEASED["commands"][command]["flags"].items():
        name, (kind, *others) = flag[2:].replace("-", "_"), traits.split()
        if kind == "bool":
            assert parsed(command, flag)[name] is True, flag
            for opposite in others:
                assert parsed(command, opposite)[name] is False, opposite
        else:
            typed, value = EXAMPLES[kind]
            found = parsed(command, flag, typed, f"{flag}={typed}")[name]
            expected = (value, value) if "repeats" in others else value
            assert (found, type(found)) == (expected, type(expected)), flag
        if "required" not in others:  # so that a job file's value stands
            assert parsed(command)[name] in ((8080,) if flag == "--port" else (None, ())), flag


def test_the_public_names_remain():
    for name in RELEASED["names"]:
        assert name in tabray.__all__ and getattr(tabray, name)
    assert issubclass(tabray.InputError, ValueError)


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_each_call_binds_as_it_did(name):
    signature, released = inspect.signature(resolve_name(name)), RELEASED["signatures"][name]
    positional, defaults = released.get("positional", []), released.get("defaults", {})
    assert signature.bind(*positional).arguments == {key: key for key in positional}
    by_name = {key: key for key in (*positional, *defaults)}
    assert signature.bind(**by_name).arguments == by_name
    signature.bind(*(key for key in positional if key not in defaults))
    assert {key: repr(signature.parameters[key].default) for key in defaults} == defaults
    if released.get("options"):
        signature.bind(target="y", out="run")


def test_serve_builds_its_application_from_the_same_path():
    from ray.serve import Application

    application = resolve_name("tabray.cluster.serve:application")
    assert isinstance(application({"run": str(STORED / "run"), "model": "blend"}), Application)


def fit(folder, **options):
    options |= {"baseline": False, "engine": "local", "set": tables.QUICK}
    tabray.fit(tables.only(tables.shop(200), "bought"), target="bought", out=folder, **options)


def logger_state():
    logger = logging.getLogger("tabray")
    return logger.level, logger.propagate, list(logger.handlers)


@pytest.mark.parametrize("quiet", [False, True])
def test_a_caller_who_turns_the_log_on_gets_the_progress_only_there(tmp_path, caplog, capfd, quiet):
    with caplog.at_level(logging.INFO, "tabray"):  # its handler is on the root logger
        before = logger_state()
        fit(tmp_path, quiet=quiet)
        assert logger_state() == before
    assert sum("validation loss" in message for message in caplog.messages) == 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("quiet", [False, True])
def test_otherwise_the_progress_is_on_stderr_unless_quiet(tmp_path, caplog, capfd, quiet):
    before = logger_state()
    fit(tmp_path, quiet=quiet)
    out, err = capfd.readouterr()
    assert (out, caplog.messages, logger_state()) == ("", [], before)
    assert err == "" if quiet else err.count("validation loss") == 2


def test_quiet_hides_the_progress_from_a_root_logger_that_shows_info(tmp_path, caplog, capfd):
    with caplog.at_level(logging.INFO):
        fit(tmp_path, quiet=True)
    assert [record for record in caplog.records if record.name.startswith("tabray")] == []
    assert capfd.readouterr() == ("", "")


def test_the_logger_is_as_it_was_after_a_mistake(tmp_path):
    before = logger_state()
    with pytest.raises(tabray.InputError, match="absent"):
        fit(tmp_path, ignore="absent")
    assert logger_state() == before
