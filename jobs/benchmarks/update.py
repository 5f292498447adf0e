"""An update on the last fifth of the training time, against training again on all of it.

    python jobs/benchmarks/update.py FOLDER TABLE [--baseline] [--keep RUNS]

All three runs get the table's own validation and test rows. Times are of whole commands.
"""

import argparse
import subprocess
import sys
import time
from json import loads
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from workloads import print_header, print_row, run_command, table_flags


def compare(table: Path, baseline: bool, runs: Path) -> None:
    flags = table_flags(table) | {"baseline": baseline}
    rows = pd.read_parquet(flags["data"])
    times = rows[flags["time"]]
    is_early = times < times.min() + 0.8 * (times.max() - times.min())
    runs.mkdir(parents=True, exist_ok=True)
    rows[is_early].to_parquet(runs / "early.parquet")
    rows[~is_early].to_parquet(runs / "late.parquet")
    run_command("fit", flags | {"data": str(runs / "early.parquet")}, runs / "early")

    started = time.monotonic()
    run_command("fit", flags, runs / "retrained")
    seconds = {"retrained": time.monotonic() - started}
    started = time.monotonic()
    arguments = [f"{runs}/early", f"{runs}/late.parquet", f"--out={runs}/updated"]
    arguments += [f"--{part}={flags[part]}" for part in ("valid", "test")]
    subprocess.run([sys.executable, "-m", "tabray", "update", *arguments], stdout=2, check=True)
    seconds["updated"] = time.monotonic() - started

    print_header(["Run", "The shipped model's test loss", "Seconds"])
    losses = {}
    for name in ("retrained", "early", "updated"):
        (target,) = loads((runs / name / "result.json").read_text())["targets"].values()
        losses[name] = loss = target["test"][target["shipped"]]
        elapsed = seconds.get(name)
        spent = f"{elapsed:.0f} ({elapsed / seconds['retrained']:.2f}x)" if elapsed else ""
        print_row([name, f"{loss:.5f} ({loss / losses['retrained'] - 1:+.2%})", spent])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table")
    parser.add_argument("--baseline", action="store_true", help="train CatBoost too")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        compare(options.folder / options.table, options.baseline, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
