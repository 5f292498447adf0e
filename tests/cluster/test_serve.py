"""jobs/serve.yaml, started as its first line says."""

import json
import signal
import socket
import subprocess
import time
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from tabray.cluster.serve import MAX_BYTES, MAX_ROWS, Predictions
from tests import jobs, tables
from tests.command_line import run_tabray

ROW = {"user": "u1", "item": "i1", "price": 1.5, "when": "2024-01-02 03:00"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, sets = tmp_path_factory.mktemp("serve"), [*tables.QUICK, "catboost.max_trees=20"]
    frame = tables.only(tables.shop(900), "bought", "spent")
    tables.fit_frame(frame, folder, "bought", "spent", sets=sets, baseline=True)
    return folder


@pytest.fixture(scope="module")
def post(folder):
    config = yaml.safe_load((jobs.CHECKOUT / "jobs" / "serve.yaml").read_text())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = config["http_options"]["port"] = free.getsockname()[1]
    config["applications"][0]["args"] = {"run": str(folder / "run"), "model": "blend"}
    (folder / "jobs").mkdir()
    (folder / "jobs" / "serve.yaml").write_text(yaml.safe_dump(config))

    def post(body):
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urlopen(f"http://127.0.0.1:{port}/", content, timeout=120) as response:
                return response.status, json.load(response)
        except HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    # `local`, or it would join the Ray of a test that runs beside this one.
    command = ["env", f"PATH={jobs.PATH}", *jobs.submission("serve.yaml", "--address=local")]
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            for _ in range(360):
                assert server.poll() is None
                with suppress(URLError):
                    if post(ROW)[0] == 200:
                        break
                time.sleep(0.5)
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
