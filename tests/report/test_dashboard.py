import json
import socket
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import optuna
import psutil
import pytest
from playwright.sync_api import expect

from tabray import InputError
from tabray.tuning.journal import JOURNAL_FILE, open_journal
from tests.browser import browser, dashboard
from tests.command_line import run_tabray


def add_trial(run, name, loss):
    storage = open_journal(run / "trials" / JOURNAL_FILE)
    study = optuna.create_study(storage=storage, study_name=name, load_if_exists=True)
    trial = study.ask()
    trial.suggest_int("tailnum.dim", 1, 64)
    trial.report(2 * loss, step=1)
    study.tell(trial, loss)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("search")
    (run / "trials").mkdir()
    for name, loss in [("network", 0.53125), ("network", 0.40625), ("catboost", 0.5)]:
        add_trial(run, name, loss)
    return run


@pytest.fixture(scope="module")
def address(run):
    with dashboard(run) as address:
        yield address


def ask(address, method, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(address).netloc, timeout=30)
    connection.request(method, path, body, {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_a_browser_finds_the_trials(address):
    with browser() as visit:
        visit.page.goto(f"{address}/studies/0/trials")
        for text in ("tailnum.dim", "0.40625"):
            visit.page.get_by_text("Trial 1").first.click()
            expect(visit.page.get_by_text(text).first).to_be_visible(timeout=30_000)
    assert {urlsplit(url).netloc for url in visit.requests} == {urlsplit(address).netloc}
    assert visit.errors == []


def test_it_follows_a_running_search(address, run):
    add_trial(run, "network repeats", 0.25)
    _, listed = ask(address, "GET", "/api/studies")
    assert listed["study_summaries"][2]["study_name"] == "network repeats"
    assert ask(address, "GET", "/api/studies/2")[1]["trials"][0]["values"] == [0.25]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("DELETE", "/api/studies/0", {}),
        ("POST", "/api/studies/0/rename", {"study_name": "other"}),
        ("PUT", "/api/studies/0/note", {"body": "text", "version": 1}),
    ],
)
def test_it_changes_nothing(address, run, method, path, body):
    before = (run / "trials" / JOURNAL_FILE).read_bytes()
    status, refusal = ask(address, method, path, json.dumps(body))
    assert (status, "read-only" in refusal["reason"]) == (403, True)
    assert (run / "trials" / JOURNAL_FILE).read_bytes() == before


def test_it_answers_only_on_loopback_and_by_its_own_names(address):
    port = urlsplit(address).port
    sockets = [sock for child in psutil.Process().children() for sock in child.net_connections()]
    assert {sock.laddr.ip for sock in sockets if sock.laddr.port == port} == {"127.0.0.1"}
    assert ask(address, "GET", "/api/studies", Host="localhost:9000")[0] == 200  # by a tunnel
    assert ask(address, "GET", "/api/studies", Host="other.invalid")[0] == 403


def test_a_port_in_use(run):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        run_tabray("dashboard", run, port=taken.getsockname()[1])


def test_without_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna_dashboard", None)
    with pytest.raises(InputError, match="`dashboard` extra"):
        run_tabray("dashboard", run, port=0)
