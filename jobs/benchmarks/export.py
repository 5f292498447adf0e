"""An exported network against `predict`, from Python and from Node.js.

    python jobs/benchmarks/export.py RUN TABLE.parquet [--node-modules FOLDER]

Every twentieth cell is made null, and as many ids unseen. One row is timed on one thread, over
different rows. The folder is a `node_modules` with onnxruntime-node.
"""

import argparse
import json
import os
import subprocess
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from workloads import print_header, print_row

import tabray
from tabray.commands.export import export_network
from tabray.models.onnx.check import as_inputs

N_TIMED = 5000
_TYPES = {"tensor(string)": pa.string(), "tensor(int64)": pa.timestamp("us")}
Columns = dict[str, np.ndarray]


def damaged(table: pa.Table, session: onnxruntime.InferenceSession) -> pa.Table:
    """The model's columns in the types of its inputs, with nulls and unseen ids."""
    rng, columns = np.random.default_rng(0), {}
    for given in session.get_inputs():
        cells = table[given.name].cast(_TYPES.get(given.type, pa.float64()))
        draws = rng.random(len(table))
        if cells.type == pa.string():
            cells = pc.if_else(draws > 0.95, pc.binary_join_element_wise("new", cells, " "), cells)
        is_optional = given.type.startswith("optional")
        columns[given.name] = cells if is_optional else pc.if_else(draws < 0.05, None, cells)
    return pa.table(columns)


def from_python(
    session: onnxruntime.InferenceSession, inputs: Columns
) -> tuple[Columns, list[float]]:
    """The outputs for all rows, and the milliseconds that single rows took."""
    names, times = [output.name for output in session.get_outputs()], []
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    for at in np.arange(N_TIMED) % len(outputs[names[0]]):
        row = {name: values[at : at + 1] for name, values in inputs.items()}
        start = time.perf_counter()
        session.run(names, row)
        times.append(1000 * (time.perf_counter() - start))
    return outputs, times


def from_node(file: Path, inputs: Columns, modules: str) -> tuple[Columns, list[float]]:
    types = {"O": "string", "f": "float64", "i": "int64"}
    request = {
        name: {"type": types[values.dtype.kind], "cells": list(map(str, values.tolist()))}
        for name, values in inputs.items()
    }
    done = subprocess.run(
        ["node", Path(__file__).with_suffix(".js"), file, str(N_TIMED)],
        input=json.dumps(request).encode(),
        env=os.environ | {"NODE_PATH": modules},
        stdout=subprocess.PIPE,
        check=True,
    )
    reply = json.loads(done.stdout)
    return {name: np.array(values) for name, values in reply["outputs"].items()}, reply["times"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("table")
    parser.add_argument("--node-modules")
    flags = parser.parse_args()
    with TemporaryDirectory() as scratch:
        print(export_network(flags.run, file := Path(scratch) / "model.onnx"))
        options, start = onnxruntime.SessionOptions(), time.perf_counter()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(file, options)
        print(f"It loads in {time.perf_counter() - start:.1f} s.")
        rows = damaged(pq.read_table(flags.table), session)
        with warnings.catch_warnings(action="ignore"):  # of the unseen ids
            expected = tabray.load(flags.run).predict(rows, model="network")
        results = {"Python": from_python(session, as_inputs(rows))}
        if flags.node_modules:
            results["Node.js"] = from_node(file, as_inputs(rows), flags.node_modules)
    print_header(["From", "Rows", "Largest difference", "One row: median ms", "99th percentile"])
    for name, (outputs, times) in results.items():
        gaps = [
            np.abs(values - expected[column].to_numpy(float)) for column, values in outputs.items()
        ]
        usual, slow = np.percentile(times, [50, 99])
        print_row([name, f"{len(rows):,}", f"{np.max(gaps):.1e}", f"{usual:.3f}", f"{slow:.3f}"])


if __name__ == "__main__":
    main()
