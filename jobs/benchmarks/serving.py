"""One row through `Model.predict`, and the Serve application against `tabray predict`.

    python jobs/benchmarks/serving.py RUN DATA

RUN was fitted with CatBoost, and DATA is a Parquet file of its test rows. The peer is the run's
CatBoost, called in the same way. It starts a Ray, with Serve on port 8000 of loopback.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.error import URLError
from urllib.request import urlopen

import numpy as np
import pandas as pd
from workloads import print_header, print_row

import tabray

N_TIMED, N_COMPARED = 1000, 5000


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


def compare_with_serve(run: str, rows: pd.DataFrame) -> None:
    """A tenth of all cells are null, and a tenth of the text ids unseen."""
    rng, rows = np.random.default_rng(0), rows[:N_COMPARED].copy()
    for name in rows.select_dtypes("str"):
        rows[name] = rows[name].mask(rng.random(len(rows)) < 0.1, "unseen")
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    with TemporaryDirectory() as scratch:
        rows.to_parquet(data := f"{scratch}/rows.parquet")
        out = f"{scratch}/out.parquet"
        subprocess.run(
            [sys.executable, "-m", "tabray", "predict", run, data, "--out", out], check=True
        )
        written = pd.read_parquet(out).select_dtypes("float")
    body = rows.to_json(orient="records", date_format="iso", double_precision=15).encode()
    command = [str(Path(sys.executable).with_name("serve")), "run", "--address=local"]
    with subprocess.Popen(
        [*command, "tabray.cluster.serve:application", f"run={run}"], stdout=2
    ) as server:
        try:
            served = pd.DataFrame(post_when_up(body, server))[written.columns]
        finally:
            server.terminate()
    gap = np.abs((served - written).to_numpy()).max()
    print(f"\nServe and the command differ by at most {gap:.1e}")


def post_when_up(body: bytes, server: subprocess.Popen[bytes]) -> Any:
    for _ in range(120):
        with suppress(URLError), urlopen("http://127.0.0.1:8000/", body) as answer:
            return json.load(answer)
        time.sleep(1)
    raise SystemExit(f"Serve did not answer. Its exit status is {server.poll()}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    options = parser.parse_args()
    rows = pd.read_parquet(options.data)
    time_one_row(options.run, rows)
    compare_with_serve(options.run, rows)


if __name__ == "__main__":
    main()
