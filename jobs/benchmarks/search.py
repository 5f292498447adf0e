"""What a search with a budget gains over the defaults, and over CatBoost tuned beside it.

    python jobs/benchmarks/search.py FOLDER TABLE ... [--budget 900] [--keep RUNS]

FOLDER is laid out as quality.py says. The interval is paired, over the test rows.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workloads import (
    as_change,
    paired,
    print_header,
    print_row,
    reference_run,
    run_command,
    table_flags,
)


def compare(folder: Path, table: str, budget: float, runs: Path) -> list[Any]:
    flags, searched, default = table_flags(folder / table), runs / "search", runs / "default"
    started = time.monotonic()
    result = run_command("search", flags | {"budget": budget}, searched)
    seconds = time.monotonic() - started
    run_command("fit", flags | {"baseline": False}, default)
    ((name, target),) = result["targets"].items()
    test, gain = target["test"], paired(searched, default, flags["test"])
    before = test["network"] - gain.mean
    reference = reference_run(folder, table, name, target["metric"])[target["metric"]]
    catboosts = reference, test["catboost_default"], test["catboost"]
    return [
        table,
        f"{before:.5f}",
        f"{test['network']:.5f}",
        as_change(gain, before),
        ", ".join(f"{loss:.5f}" for loss in catboosts),
        f"{test['network'] / min(catboosts) - 1:+.1%}",
        f"{result['trials']}, {result['catboost_trials']}",
        ", ".join(f"{result['cpu_seconds'][name]:.0f}" for name in ("network", "catboost")),
        f"{seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--budget", type=float, default=900)
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    options = parser.parse_args()
    titles = ["Table", "Default network", "Searched", "Change (95% interval)"]
    titles += ["CatBoost: reference, default, tuned", "Against the best CatBoost"]
    print_header([*titles, "Trials", "CPU s", "Wall s"])
    with TemporaryDirectory() as scratch:
        for table in options.tables:
            runs = (options.keep or Path(scratch)) / table
            print_row(compare(options.folder, table, options.budget, runs))


if __name__ == "__main__":
    main()
