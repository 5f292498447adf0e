"""Test losses of `tabray fit` at its defaults, against CatBoost.

    python jobs/benchmarks/quality.py FOLDER [TABLE ...]

FOLDER is laid out as workloads.py says. Its baselines.json holds reference runs of CatBoost by
table and target; percentages are against the lowest finished one.
"""

import argparse
import json
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import Any

from workloads import print_header, print_row, reference_run, table_flags

import tabray


def run(folder: Path, seed: int, baseline: bool) -> dict[str, Any]:
    with TemporaryDirectory() as out:
        flags = {**table_flags(folder), "out": out, "seed": seed, "baseline": baseline}
        result = tabray.fit(**flags, quiet=True).result
    ((name, target),) = result["targets"].items()
    return {"name": name, "cpu": result["cpu_seconds"], **target}


def describe(losses: list[float], reference: float) -> str:
    spread = f" ± {stdev(losses):.5f}" if len(losses) > 1 else ""
    return f"{mean(losses):.5f}{spread} ({mean(losses) / reference - 1:+.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--baseline-seeds", type=int, default=3, help="how many train CatBoost too")
    options = parser.parse_args()
    references = json.loads((options.folder / "baselines.json").read_text())

    titles = ["Table", "Reference CatBoost", "Network", "CatBoost in the run", "Shipped"]
    print_header([*titles, "CPU s: reference, network, CatBoost"])
    for table in options.tables or sorted(references):
        runs = [
            run(options.folder / table, seed, baseline=seed < max(1, options.baseline_seeds))
            for seed in range(options.seeds)
        ]
        compared, metric = [one for one in runs if one["verdict"]], runs[0]["metric"]
        best = reference_run(options.folder, table, runs[0]["name"], metric)
        seconds = [
            best["fit_cpu_seconds"],
            mean(one["cpu"]["network"] for one in runs),
            mean(one["cpu"]["catboost"] for one in compared),
        ]
        shipped = describe([one["test"][one["shipped"]] for one in compared], best[metric])
        print_row(
            [
                table,
                f"{best[metric]:.5f} {metric}",
                describe([one["test"]["network"] for one in runs], best[metric]),
                describe([one["test"]["catboost"] for one in compared], best[metric]),
                f"{shipped}, {' or '.join(sorted({one['shipped'] for one in compared}))}",
                ", ".join(f"{value:.0f}" for value in seconds),
            ]
        )


if __name__ == "__main__":
    main()
