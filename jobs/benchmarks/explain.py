"""The time of `tabray explain`, and the sampling error of its values.

    python jobs/benchmarks/explain.py RUN DATA [--model best] [--rows 1000]

DATA is a Parquet file of the run's test rows. The error is against a far longer estimate, whose
background is 4,096 random rows of DATA. It is given as a share of the values' root mean square.
"""

import argparse
import resource
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from workloads import print_header, print_row

from tabray.models.explainer import Explainer
from tabray.models.saved import SavedModel
from tabray.models.shapley import Shapley

N_REFERENCE_PATHS, N_COMPARED = 4096, 25


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_explain(run: str, model: str, rows: pd.DataFrame) -> tuple[pd.DataFrame, float, float]:
    """The command's output, and its seconds on the clock and of the CPU."""
    with TemporaryDirectory() as scratch:
        rows.to_parquet(data := f"{scratch}/rows.parquet")
        command = ["explain", run, data, "--out", out := f"{scratch}/why.parquet", "--model", model]
        started, spent = time.perf_counter(), cpu_seconds()
        subprocess.run([sys.executable, "-m", "tabray", *command], check=True)
        return pd.read_parquet(out), time.perf_counter() - started, cpu_seconds() - spent


def reference_values(run: str, model: str, table: pd.DataFrame) -> np.ndarray:
    """[N_COMPARED, n_columns] for the table's first rows, of a run with one score."""
    saved, rng = SavedModel(run), np.random.default_rng(0)
    fields, score = saved.profile.fields, Explainer(saved, model, (), print).scores
    block = fields.parse(pa.Table.from_pandas(table), (), {})
    background = block[rng.choice(len(block), N_REFERENCE_PATHS)]
    return Shapley(fields, score, background).values(block[:N_COMPARED])[..., 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--model", action="append", help="repeats; best by default")
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    table = pd.read_parquet(options.data)
    print_header(["Model", "Seconds", "CPU seconds", "Error", "The same largest column"])
    for model in options.model or ["best"]:
        written, seconds, spent = run_explain(options.run, model, table[: options.rows])
        values = written.drop(columns="base")[:N_COMPARED].to_numpy()
        reference = reference_values(options.run, model, table)
        error = np.linalg.norm(values - reference) / np.linalg.norm(reference)
        agree = np.mean(np.abs(values).argmax(axis=1) == np.abs(reference).argmax(axis=1))
        print_row([model, f"{seconds:.1f}", f"{spent:.1f}", f"{error:.1%}", f"{agree:.0%}"])


if __name__ == "__main__":
    main()
