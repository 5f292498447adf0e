"""A request gets the same answer in any batch as it gets alone."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.cluster.batching import predict_together
from tabray.cluster.serve import Predictions
from tests import tables

BIG = 2**53 + 1  # an id that a float cannot hold
CELLS = {
    "user": [BIG, BIG + 2, 2**64, 1, 1.0, 1.5, 1e22, "1", "new", True, None, [1]],
    "price": [1, 2.5, "2,5", "1.500", "$3", "cheap", True, None],
    "when": ["2024-01-02 03:00", "2024-01-02T03:00+05:00", "02.01.2024", "01/13/2024", 5, None],
    "seen": [["i1", "i2"], [1, 2], [BIG], [1.5, BIG], [], [None], "i1", "[i1, i2]", None],
}
USUAL = {name: cells[0] for name, cells in CELLS.items()} | {"years": 2}
changes = st.sampled_from([{name: cell} for name, cells in CELLS.items() for cell in cells])
rows = st.builds(
    lambda some, lacked: {k: v for c in (USUAL, *some) for k, v in c.items() if k != lacked},
    st.lists(changes, max_size=2),
    st.sampled_from([None] * 8 + ["years", "price"]),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("batching"), tables.only(tables.shop(400))
    frame = frame.drop(columns="item").assign(user=np.resize([BIG, BIG + 2, 1], 400), years=2)
    frame["seen"], frame["y"] = tables.baskets(400)["seen"], np.resize([1, 9, 4], 400)
    flags = {"categorical": ["user"], "loss": "poisson", "exposure": "years"}
    tables.fit_frame(frame, folder, "y", sets=[*tables.QUICK, "network.members=1"], **flags)
    return Predictions(str(folder / "run"), "network")


def read(response):
    """A refusal's text or an answer's form, and its predictions."""
    answer = json.loads(response.body)
    if response.status_code != 200:
        return (response.status_code, answer), []
    return type(answer), [row["y"] for row in (answer if isinstance(answer, list) else [answer])]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(requests=st.lists(rows | st.lists(rows | st.just(3), max_size=2), min_size=4, max_size=8))
def test_no_request_changes_anothers_answer(server, requests):
    bodies = [json.dumps(request).encode() for request in requests]
    for body, response in zip(bodies, server._respond_to_all(bodies), strict=True):
        kind, alone = read(server._respond(body))
        assert read(response) == (kind, pytest.approx(alone, rel=1e-5))


def test_like_requests_are_predicted_in_one_call_and_a_bad_one_is_singled_out():
    calls = []

    def predict(rows):
        calls.append(len(rows))
        return [{"y": 1 / row["x"]} if row["x"] is not None else {} for row in rows]

    requests = [[{"x": 1}], [{"x": None}, {"x": 0.5}], [{"x": 4}], [{"x": 5}]]
    expected = [[{"y": 1}], [{}, {"y": 2}], [{"y": 0.25}], [{"y": 0.2}]]
    assert (predict_together(requests, predict), calls) == (expected, [5])
    requests[3] = [{"x": 0}]
    assert predict_together(requests, predict) == [*expected[:2], None, None]


def test_an_unforeseen_error_is_one_callers_alone(server, monkeypatch):
    predict = server._predict

    def failing(rows, unseen=None):
        return predict(rows, unseen) if all(row["price"] for row in rows) else 1 / 0

    monkeypatch.setattr(server, "_predict", failing)
    bodies = [json.dumps(USUAL | {"price": price}).encode() for price in (1, 0, 2)]
    first, second, third = server._respond_to_all(bodies)
    assert (first.status_code, type(second), third.status_code) == (200, ZeroDivisionError, 200)


def test_a_batch_of_new_ids_gives_no_warning_but_a_table_of_them_does(server, monkeypatch):
    monkeypatch.setattr(server._predictor, "_warn", (warnings := []).append)
    row = USUAL | {"user": "new"}
    server._respond_to_all([json.dumps(row).encode()] * 30)
    assert not warnings
    server._respond_to_all([json.dumps([row] * 30).encode()] * 2)
    assert ['ids in "user"' in warning for warning in warnings] == [True, True]
