"""A program written for a release runs unchanged.

Each `interface.json` holds a release's commands and Python signatures. Never remake one.
"""

import inspect
import json
import logging
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest

import tabray
from tabray.cli import main
from tests import tables

STORED = Path(__file__).parent / "stored"
RELEASES = {
    folder.name: json.loads((folder / "interface.json").read_text())
    for folder in sorted(STORED.iterdir())
}
# By type: what is typed, and the value that it stands for.
EXAMPLES = {"str": ("-a b=c", "-a b=c"), "int": ("0", 0), "float": ("0.5", 0.5)}


def each_released(part):
    """Runs a test with the `name` and the record of each command or signature of each release."""
    cases = [
        pytest.param(name, released, id=f"{release}-{name}")
        for release, interface in RELEASES.items()
        for name, released in interface[part].items()
    ]
    return pytest.mark.parametrize(("name", "released"), cases)


def parsed(command, released, *words):
    """The values of a command line that also has what the release required, and no more."""
    arguments = [name for name, need in released["arguments"].items() if need == "required"]
    flags = [f"{flag}=x" for flag, traits in released["flags"].items() if "required" in traits]
    return main.commands[command].make_context(command, [*flags, *words, *arguments]).params


@each_released("commands")
def test_arguments_come_in_the_same_order(name, released):
    names = list(released["arguments"])
    n_optional = list(released["arguments"].values()).count("optional")
    values = parsed(name, released, *names[:n_optional])
    assert [values[each] for each in names] == names
    with pytest.raises(click.UsageError, match="extra argument"):
        parsed(name, released, *names[:n_optional], "another")


@each_released("commands")
def test_each_flag_parses_to_the_same_value(name, released):
    parse = partial(parsed, name, released)
    for flag, traits in released["flags"].items():
        key, (kind, *others) = flag[2:].replace("-", "_"), traits.split()
        if kind == "bool":
            assert parse(flag)[key] is True, flag
            for opposite in others:
                assert parse(opposite)[key] is False, opposite
        else:
            typed, value = EXAMPLES[kind]
            found = parse(flag, typed, f"{flag}={typed}")[key]
            expected = (value, value) if "repeats" in others else value
            assert (found, type(found)) == (expected, type(expected)), flag
        if "required" not in others:  # so that a job file's value stands
            assert parse()[key] in ((8080,) if flag == "--port" else (None, ())), flag


def test_the_public_names_remain():
    for name in (name for interface in RELEASES.values() for name in interface["names"]):
        assert name in tabray.__all__ and getattr(tabray, name)
    assert issubclass(tabray.InputError, ValueError)


@each_released("signatures")
def test_each_call_binds_as_it_did(name, released):
    signature = inspect.signature(resolve_name(name))
    positional, defaults = released.get("positional", []), released.get("defaults", {})
    required = {key: key for key in released.get("required", [])}  # and given by name
    by_name = {key: key for key in positional} | required
    assert signature.bind(*positional, **required).arguments == by_name
    by_name |= {key: key for key in defaults}
    assert signature.bind(**by_name).arguments == by_name
    signature.bind(*(key for key in positional if key not in defaults), **required)
    assert {key: repr(signature.parameters[key].default) for key in defaults} == defaults
    if released.get("options"):
        signature.bind(target="y", out="run")


def test_serve_builds_its_application_from_the_same_path():
    from ray.serve import Application

    application = resolve_name("tabray.cluster.serve:application")
    arguments = {"run": str(STORED / "format-1" / "run"), "model": "blend"}
    assert isinstance(application(arguments), Application)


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
