"""What a search with a budget ships, against what `fit` ships and against AutoGluon.

    python jobs/benchmarks/search.py FOLDER TABLE ... --keep RUNS [--budget 600] [--peer FOLDER]

FOLDER is laid out as workloads.py says, and --peer is the --out of autogluon_peer.py. Runs that are
already in RUNS are used as they are. Intervals are paired, over the test rows or their times.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit
from workloads import as_change, print_header, print_row, run_command, scores_on, table_flags

from tabray.scoring.verdict import paired_difference


def kept_run(command: str, settings: dict[str, Any], out: Path) -> tuple[dict[str, Any], float]:
    """The run's result, and its wall seconds."""
    if not (timed := out.with_suffix(".seconds")).exists():
        started = time.monotonic()
        run_command(command, settings, out)
        timed.write_text(str(time.monotonic() - started))
    return json.loads((out / "result.json").read_text()), float(timed.read_text())


def compare(table: Path, budget: float, runs: Path, peer: Path | None) -> tuple[list[Any], float]:
    """The table's row, and the search's change in loss against `fit`."""
    flags = table_flags(table)
    result, seconds = kept_run("search", flags | {"budget": budget}, runs / "search")
    kept_run("fit", flags, runs / "fit")
    (truth, searched), (_, fitted) = (
        scores_on(runs / name, flags["test"], "best") for name in ("search", "fit")
    )
    others = [fitted]
    if peer:
        predicted = np.load(peer / f"{table.name}.npy").astype(np.float64)[:, None]
        is_binary = truth.label.task == "binary"
        others.append(
            logit(predicted) if is_binary else truth.label.objective.in_model_units(predicted)
        )
    cells: list[Any] = [table.name, f"{truth.loss(searched):.5f}"]
    for other in others:
        difference = paired_difference(truth, searched, other)
        cells += [f"{truth.loss(other):.5f}", as_change(difference, truth.loss(other))]
    n_shipped = sum(trial["weight"] > 0 for trial in result["search"]["trials"])
    cells += [f"{result['trials']}, {result['catboost_trials']}", n_shipped, f"{seconds:.0f}"]
    return cells, truth.loss(searched) / truth.loss(fitted) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--budget", type=float, default=600)
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--peer", type=Path)
    options = parser.parse_args()
    titles = ["Table", "Search", "`fit`", "Against it (95% interval)"]
    titles += ["AutoGluon", "Against it"] * bool(options.peer)
    print_header([*titles, "Trials: network, CatBoost", "Shipped", "Wall s"])
    changes = []
    for name in options.tables:
        cells, change = compare(
            options.folder / name, options.budget, options.keep / name, options.peer
        )
        print_row(cells)
        changes.append(change)
    print(f"On average, {np.mean(changes):+.2%} against `fit`.")


if __name__ == "__main__":
    main()
