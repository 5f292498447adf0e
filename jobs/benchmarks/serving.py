"""One row through `Model.predict`, and the server's answers and requests a second.

    python jobs/benchmarks/serving.py RUN DATA [--release CHECKOUT RUN] [--model network]

RUN was fitted with CatBoost, and DATA is a Parquet file of its test rows. The peer is the run's
CatBoost, called in the same way. `--release` names another checkout, and a run that it fitted on
the same table. Each server is started in turn from its own jobs/serve.yaml, on a Ray of its own.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import numpy as np
import pandas as pd
import psutil
import yaml
from workloads import CHECKOUT, print_header, print_row

import tabray

N_TIMED, N_COMPARED, N_CLIENTS = 1000, 5000, 16
ADDRESS = ("127.0.0.1", 8000)
SETTLING_SECONDS = 5  # HAProxy reloads once a replica is up, which closes its connections


def time_one_row(run: str, rows: pd.DataFrame) -> None:
    model = tabray.load(run)
    forms = {
        "dict": rows[:N_TIMED].to_dict("records"),
        "DataFrame": [rows[index : index + 1] for index in range(N_TIMED)],
    }
    print_header(["Model", "The row as a", "Median, ms", "99th percentile, ms"])
    for name in ("network", "catboost"):
        for form, singles in forms.items():
            seconds = []
            for row in singles:
                started = time.perf_counter()
                model.predict(row, model=name)
                seconds.append(time.perf_counter() - started)
            print_row([name, form, *(f"{1000 * s:.2f}" for s in np.quantile(seconds, [0.5, 0.99]))])


def as_json(rows: pd.DataFrame) -> list[Any]:
    return json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))


def compare_with_the_command(run: str, model: str, rows: pd.DataFrame) -> str:
    """A tenth of all cells are null, and a tenth of the text ids unseen."""
    rng, rows = np.random.default_rng(0), rows[:N_COMPARED].copy()
    for name in rows.select_dtypes("str"):
        rows[name] = rows[name].mask(rng.random(len(rows)) < 0.1, "unseen")
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    with TemporaryDirectory() as scratch:
        rows.to_parquet(data := f"{scratch}/rows.parquet")
        command = ["predict", run, data, "--out", out := f"{scratch}/out.parquet", "--model", model]
        subprocess.run([sys.executable, "-m", "tabray", *command], check=True)
        written = pd.read_parquet(out).select_dtypes("float")
    with ThreadPoolExecutor(N_CLIENTS) as clients:
        singly = list(clients.map(post, as_json(rows[:N_TIMED])))
    gaps = [
        (pd.DataFrame(served)[written.columns] - written[: len(served)]).abs().max(axis=None)
        for served in (post(as_json(rows)), singly)
    ]
    return (
        f"The server and the command differ by at most {gaps[0]:.1e} in one request, and by "
        f"{gaps[1]:.1e} in requests of one row from {N_CLIENTS} clients."
    )


def post(body: Any) -> Any:
    with urlopen("http://{}:{}/".format(*ADDRESS), json.dumps(body).encode()) as answer:
        return json.load(answer)


@contextmanager
def serving(checkout: Path, run: str, model: str, row: Any) -> Iterator[psutil.Process]:
    """Starts a checkout's server as its docs say, and waits until it has answered `row`."""
    config = yaml.safe_load((checkout / "jobs" / "serve.yaml").read_text())
    config["applications"][0]["args"] = {"run": str(Path(run).resolve()), "model": model}
    with TemporaryDirectory() as scratch:
        (file := Path(scratch) / "serve.yaml").write_text(yaml.safe_dump(config))
        command = [
            str(Path(sys.executable).with_name("serve")),
            "run",
            "--address=local",
            str(file),
        ]
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        with subprocess.Popen(command, cwd=checkout, env=environment, stdout=2) as server:
            try:
                wait_for(server, row)
                yield psutil.Process(server.pid)
            finally:
                server.send_signal(signal.SIGINT)


def wait_for(server: subprocess.Popen[bytes], row: Any) -> None:
    for _ in range(300):
        with suppress(OSError):
            post(row)
            return time.sleep(SETTLING_SECONDS)
        if server.poll() is not None:
            break
        time.sleep(1)
    raise SystemExit(f"Serve did not answer. Its exit status is {server.poll()}.")


def latencies(rows: Sequence[Any], n_clients: int, seconds: float) -> list[float]:
    """Each client keeps a connection, and sends its next row as soon as it has an answer.

    They are bare sockets in one thread, since an HTTP library would cost as much as the server.
    """
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
    requests = cycle([head % (len(body), body) for body in map(str.encode, map(json.dumps, rows))])
    found, sent, received = [], dict[Any, float](), dict[Any, bytes]()

    def send(client: Any) -> None:
        sent[client], received[client] = time.perf_counter(), b""
        client.sendall(next(requests))

    with ExitStack() as stack:
        selector, end = stack.enter_context(DefaultSelector()), time.perf_counter() + seconds
        for _ in range(n_clients):
            client: Any = stack.enter_context(socket.create_connection(ADDRESS))
            selector.register(client, EVENT_READ)
            send(client)
        while sent:
            for client in (key.fileobj for key, _ in selector.select()):
                received[client] += (chunk := client.recv(1 << 16))
                if not (chunk and b"HTTP/1.1 200".startswith(received[client][:12])):
                    raise SystemExit(f"The server answered {received[client]!r}")
                if chunk.endswith(b"}"):
                    found.append((now := time.perf_counter()) - sent.pop(client))
                    if now < end:
                        send(client)
                    else:
                        selector.unregister(client)
    return found


def cpu_seconds(server: psutil.Process) -> dict[int, float]:
    spent = {}
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            spent[process.pid] = sum(process.cpu_times()[:2])
    return spent


def load(
    server: psutil.Process, rows: Sequence[Any], n_clients: int, seconds: float
) -> list[float]:
    """Requests a second, two quantiles of the latency, and the server's CPU time a request."""
    latencies(rows, n_clients, 2)
    before, started = cpu_seconds(server), time.perf_counter()
    found = latencies(rows, n_clients, seconds)
    rate = len(found) / (time.perf_counter() - started)
    spent = sum(now - before.get(pid, 0) for pid, now in cpu_seconds(server).items())
    return [rate, *(1000 * np.quantile(found, [0.5, 0.99])), 1000 * spent / len(found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--release", nargs=2, metavar=("CHECKOUT", "RUN"))
    parser.add_argument("--model", default="network", help="that is served")
    parser.add_argument("--seconds", type=float, default=20, help="of each load")
    options = parser.parse_args()
    # A background job ignores Ctrl-C, and so would the servers that are ended with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rows = pd.read_parquet(options.data)
    time_one_row(options.run, rows)
    sent, sides = as_json(rows[:N_COMPARED]), {"now": (CHECKOUT, options.run)}
    if options.release:
        sides["release"] = (Path(options.release[0]).resolve(), options.release[1])
    figures, notes = {}, []
    for side, (checkout, run) in sides.items():
        with serving(checkout, run, options.model, sent[0]) as server:
            for n_clients in (1, N_CLIENTS):
                figures[side, n_clients] = load(server, sent, n_clients, options.seconds)
            if side == "now":
                notes.append(compare_with_the_command(run, options.model, rows))
    print()
    print_header(["Server", "Clients", "Requests a second", "Median, ms", "99th", "CPU ms each"])
    for names, cells in figures.items():
        print_row([*names, *(f"{cell:.1f}" for cell in cells)])
    if options.release:
        ratio = figures["now", N_CLIENTS][0] / figures["release", N_CLIENTS][0]
        notes.append(f"With {N_CLIENTS} clients it answers {ratio:.1f} times the release's rate.")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
