"""The default network's test loss and CPU time, against those of another checkout.

    python jobs/benchmarks/against_release.py FOLDER CHECKOUT OUT TABLE [TABLE ...] [--jobs 2]

FOLDER is laid out as workloads.py says. Each fit is a whole `fit --no-baseline` on one thread,
run into OUT. One that has finished there is not run again.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

from workloads import CHECKOUT, print_header, print_row, start_command, table_flags


def fit(code: Path, table: Path, out: Path) -> tuple[float, float]:
    """The test loss and the CPU seconds of a fit by the package in the folder `code`."""
    if not (timed := out.with_suffix(".seconds")).exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.with_suffix(".log").open("w") as log:
            command = ["fit", "--no-baseline"]
            process = start_command(
                code, command, table_flags(table), out, log, OMP_NUM_THREADS="1"
            )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"A fit failed: see {log.name}")
        timed.write_text(str(usage.ru_utime + usage.ru_stime))
    (target,) = json.loads((out / "result.json").read_text())["targets"].values()
    return target["test"]["network"], float(timed.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "checkout", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--jobs", type=int, default=1, help="fits side by side")
    options = parser.parse_args()
    sides = {"release": options.checkout, "now": CHECKOUT}
    with ThreadPoolExecutor(options.jobs) as pool:
        fits = {
            (side, table): pool.submit(
                fit, code, options.folder / table, options.out / side / table
            )
            for side, code in sides.items()
            for table in options.tables
        }
    print_header(["Table", "Release", "Now", "Change", "CPU s: release, now"])
    changes, seconds = [], [0.0, 0.0]
    for table in options.tables:
        (old, old_seconds), (new, new_seconds) = (fits[side, table].result() for side in sides)
        changes.append(new / old - 1)
        seconds = [seconds[0] + old_seconds, seconds[1] + new_seconds]
        spent = f"{old_seconds:.0f}, {new_seconds:.0f}"
        print_row([f"`{table}`", f"{old:.5g}", f"{new:.5g}", f"{changes[-1]:+.2%}", spent])
    spent = f"{seconds[0]:.0f}, {seconds[1]:.0f} ({seconds[1] / seconds[0]:.2f}x)"
    print_row(["All", "", "", f"{mean(changes):+.2%}", spent])


if __name__ == "__main__":
    main()
