"""jobs/serve.yaml, started as its first line says."""

import json
import select
import signal
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import tabray
from tabray.cluster.serve import MAX_BYTES, MAX_ROWS, Predictions
from tests import jobs, logs, tables
from tests.command_line import run_tabray

ROW = {"user": "u1", "item": "i1", "price": 1.5, "when": "2024-01-02 03:00"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, sets = tmp_path_factory.mktemp("serve"), [*tables.QUICK, "catboost.max_trees=20"]
    frame = tables.only(tables.shop(900), "bought", "spent")
    tables.fit_frame(frame, folder, "bought", "spent", sets=sets, baseline=True)
    logs.fit_log(logs.purchases(60), folder / "lists", {"training.epochs": 1}, baseline=False)
    return folder


@pytest.fixture(scope="module")
def post(folder):
    """Predictions are at the root, and lists at /lists."""
    config = yaml.safe_load((jobs.CHECKOUT / "jobs" / "serve.yaml").read_text())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = config["http_options"]["port"] = free.getsockname()[1]
    (application,) = config["applications"]
    application["args"] = {"run": str(folder / "run"), "model": "blend"}
    application["deployments"][0]["ray_actor_options"] = {"num_cpus": 0.25}
    arguments = {"run": str(folder / "lists"), "k": 3}
    lists = {"name": "lists", "route_prefix": "/lists", "args": arguments}
    config["applications"].append(application | lists)
    (folder / "jobs").mkdir()
    (folder / "jobs" / "serve.yaml").write_text(yaml.safe_dump(config))

    def post(body, route=""):
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urlopen(f"http://127.0.0.1:{port}/{route}", content, timeout=120) as response:
                return response.status, json.load(response)
        except HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    post.port, post.limits = port, application["deployments"][0]

    # `local`, or it would join the Ray of a test that runs beside this one.
    command = ["env", f"PATH={jobs.PATH}", *jobs.submission("serve.yaml", "--address=local")]
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            for _ in range(720):
                assert server.poll() is None
                with suppress(OSError):
                    if post(ROW)[0] == post({"user": 5}, "lists")[0] == 200:
                        break
                time.sleep(0.5)
            else:
                pytest.fail("The server did not start.")
            yield post
        finally:
            server.send_signal(signal.SIGINT)


def test_it_answers_as_the_command_does_with_nulls_and_unseen_ids(post, folder):
    frame = tables.only(tables.shop(200, seed=1))
    frame.loc[:20, "user"], frame.loc[10:30, "item"], frame.loc[5, "when"] = None, "unseen", None
    frame.to_parquet(folder / "rows.parquet")
    run, data, out = (folder / name for name in ("run", "rows.parquet", "out.parquet"))
    run_tabray("predict", run, data, out=out, model="blend")
    expected = pd.read_parquet(out)
    rows = json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))
    status, predictions = post(rows)
    assert status == 200
    pd.testing.assert_frame_equal(pd.DataFrame(predictions), expected, rtol=1e-9, atol=1e-5)
    assert post(rows[5])[1]["bought_proba_yes"] == pytest.approx(
        predictions[5]["bought_proba_yes"], abs=1e-5
    )
    assert post([]) == (200, [])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        pytest.param(None, 405, "Use POST", id="get"),
        pytest.param(b"{", 400, "Invalid JSON", id="cut"),
        pytest.param(b"[" * 100_000, 400, "Invalid JSON", id="deep"),
        pytest.param([ROW, 3], 400, "Row 2 is malformed", id="no row"),
        pytest.param(ROW | {"user": {"id": 1}}, 400, "user", id="nested"),
        pytest.param(ROW | {"user": [1]}, 422, "user", id="list"),
        pytest.param(ROW | {"price": "cheap"}, 422, "cheap", id="text"),
        pytest.param({"user": "u1"}, 422, "has no column", id="missing"),
        pytest.param({}, 422, "has no column", id="empty"),
        pytest.param([ROW] * (MAX_ROWS + 1), 413, "rows", id="rows"),
        pytest.param(b" " * (MAX_BYTES + 1), 413, "MB", id="bytes"),
    ],
)
def test_a_bad_request_gets_a_clear_refusal(post, body, status, message):
    response = post(body)
    assert response[0] == status
    assert message in response[1]


def test_it_answers_a_user_with_a_list(post, folder):
    expected = tabray.load(folder / "lists").recommend([5], k=3)
    status, answer = post({"user": 5}, "lists")
    assert status == 200
    pd.testing.assert_frame_equal(pd.DataFrame(answer), expected, atol=1e-5)
    assert post({"customer": 5}, "lists")[0] == 422


def test_callers_at_the_same_time_each_get_their_own_answer(post):
    rows = [ROW | {"user": f"u{n}", "price": n if n % 7 else f"cheap {n}"} for n in range(60)]
    expected = iter(post([row for n, row in enumerate(rows) if n % 7])[1])
    with ThreadPoolExecutor(16) as callers:
        for n, (status, answer) in enumerate(callers.map(post, rows)):
            if n % 7:
                assert status == 200
                wanted = next(expected)["bought_proba_yes"]
                assert answer["bought_proba_yes"] == pytest.approx(wanted, abs=1e-6)
            else:
                assert (status, f"cheap {n}" in answer) == (422, True)


def test_beyond_its_queue_it_answers_503_and_then_recovers(post):
    """Requests whose bodies have not come yet hold their places."""
    n_places = post.limits["max_ongoing_requests"] + post.limits["max_queued_requests"]
    body = json.dumps(ROW).encode()
    with ExitStack() as stack:
        callers = [HTTPConnection("127.0.0.1", post.port, 120) for _ in range(n_places + 20)]
        for caller in callers:
            stack.enter_context(closing(caller))
            caller.request("POST", "/", body[:1], {"Content-Length": str(len(body))})
        assert select.select([caller.sock for caller in callers], [], [], 120)[0]
        for caller in callers:
            with suppress(OSError):  # it was refused
                caller.send(body[1:])
        statuses = Counter(caller.getresponse().status for caller in callers)
    assert set(statuses) == {200, 503}
    assert statuses[200] >= post.limits["max_queued_requests"]
    assert post(ROW)[0] == 200


def test_a_caller_cannot_name_the_servers_files(tmp_path):
    Image.fromarray(np.zeros((8, 8), "u1")).save(picture := tmp_path / "picture.png")
    frame = pd.DataFrame({"photo": [str(picture), None] * 50, "y": [0, 1] * 50})
    tables.fit_frame(frame, tmp_path, "y", sets=tables.QUICK)
    server = Predictions(str(tmp_path / "run"), "best")
    assert server._respond(json.dumps({"photo": None}).encode()).status_code == 200
    assert server._respond(json.dumps({"photo": str(picture)}).encode()).status_code == 422


def test_a_row_may_spell_a_name_in_another_case_but_not_lack_it(folder):
    server, shouted = Predictions(str(folder / "run"), "best"), {k.upper(): ROW[k] for k in ROW}
    first, second = json.loads(server._respond(json.dumps([shouted, ROW]).encode()).body)
    assert first == pytest.approx(second)
    del shouted["USER"]
    response = server._respond(json.dumps([ROW, shouted]).encode())
    assert (response.status_code, b"Row 2 has no" in response.body) == (422, True)
