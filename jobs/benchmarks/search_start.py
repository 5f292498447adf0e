"""How long a search takes to start its first trial, against another checkout.

    python jobs/benchmarks/search_start.py FOLDER CHECKOUT TABLE [--runs 3]

The times count from the start of `tabray search`, which is interrupted at its first checkpoint.
Training began as long before that checkpoint as its manifest says.
"""

import argparse
import json
import signal
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import optuna
from workloads import CHECKOUT, print_header, print_row, start_command, table_flags

from tabray.tuning.journal import JOURNAL_FILE, open_journal


def first_trial(code: Path, table: Path) -> tuple[float, float]:
    """The seconds until the first trial is in the journal, and until it trains."""
    with TemporaryDirectory() as scratch:
        out, started = Path(scratch) / "run", time.time()
        search = start_command(code, ["search", "--trials=2"], table_flags(table), out, sys.stderr)
        while not (manifests := list(out.glob("trials/**/step-*/manifest.json"))):
            if search.poll() is not None:
                raise SystemExit("The search ended without a checkpoint.")
            time.sleep(0.1)
        written = manifests[0].stat().st_mtime
        trained = json.loads(manifests[0].read_text())["history"][-1]["seconds"]
        storage = open_journal(out / "trials" / JOURNAL_FILE)
        asked = optuna.load_study(study_name="network", storage=storage).trials[0].datetime_start
        while search.poll() is None:  # the second signal gives up at once
            search.send_signal(signal.SIGINT)
            time.sleep(2)
    assert asked
    return asked.timestamp() - started, written - trained - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "checkout"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("table")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    table = options.folder / options.table
    runs = [
        [*first_trial(options.checkout, table), *first_trial(CHECKOUT, table)]
        for _ in range(options.runs)
    ]
    medians = list(map(median, zip(*runs, strict=True)))
    print_header(["Seconds until the first trial", "Release", "Now"])
    for name, old, new in zip(("is chosen", "trains"), medians[:2], medians[2:], strict=True):
        print_row([name, f"{old:.1f}", f"{new:.1f} ({new / old:.2f}x)"])


if __name__ == "__main__":
    main()
