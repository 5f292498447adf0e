"""Time and memory of whole commands, on generated clicks.

    python jobs/benchmarks/scale.py rows          15M rows against 1.5M, with the same ids
    python jobs/benchmarks/scale.py embeddings    8 GB of embeddings over four servers

A process's own memory is its anonymous resident memory, so Ray's object store and mapped files
are left out. It is sampled five times a second over the command and all it starts. Linux only.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from workloads import CLICK_IDS, print_header, print_row, write_clicks


@dataclass
class Cost:
    seconds: float = 0
    total: int = 0  # the peak of all processes' own memory together
    largest: int = 0  # the peak of any one

    def cells(self) -> list[str]:
        return [f"{self.seconds:.0f}", f"{self.total / 1e9:.2f}", f"{self.largest / 1e9:.2f}"]


def tabray(*arguments: object) -> Cost:
    cost, started = Cost(), time.monotonic()
    command = psutil.Popen(
        [sys.executable, "-m", "tabray", *map(str, arguments)], stdout=sys.stderr
    )
    while command.poll() is None:
        sizes = [0]
        with suppress(psutil.Error):
            for process in [command, *command.children(recursive=True)]:
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    sizes.append(memory.rss - memory.shared)
        cost.total, cost.largest = max(cost.total, sum(sizes)), max(cost.largest, *sizes)
        time.sleep(0.2)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    cost.seconds = time.monotonic() - started
    return cost


def fit(folder: Path, n_rows: int, *options: str) -> Cost:
    write_clicks(folder / "clicks", n_rows)
    flags = [*options, *(f"--categorical={name}" for name in CLICK_IDS), "--no-baseline"]
    return tabray("fit", folder / "clicks", "--target=click", "--out", folder / "run", *flags)


def rows(scratch: Path) -> None:
    small, large = (fit(scratch / str(n), n, "--engine=ray") for n in (1_500_000, 15_000_000))
    print_row(["fit, 1.5M rows", *small.cells()])
    print_row(["fit, 15M rows", *large.cells()])
    ratios = (vars(large)[name] / cost for name, cost in vars(small).items())
    print_row(["ratio", *(f"{ratio:.2f}x" for ratio in ratios)])


def embeddings(scratch: Path) -> None:
    wide = {"encoder": "hash", "dim": 64, "buckets": 8 * 10**9 // (4 * 64)}
    sets = [f"--set=columns.user.{key}={value}" for key, value in wide.items()]
    sets += ["--set=training.epochs=1", "--set=training.evaluations=2"]
    print_row(["fit", *fit(scratch, 1_000_000, "--servers=4", *sets).cells()])
    predicted = tabray(
        "predict", scratch / "run", scratch / "clicks", "--out", scratch / "p.parquet"
    )
    print_row(["predict", *predicted.cells()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rows", "embeddings"])
    options = parser.parse_args()
    print_header(["Command", "Seconds", "All processes, GB", "Largest process, GB"])
    with TemporaryDirectory() as scratch:
        (rows if options.what == "rows" else embeddings)(Path(scratch))


if __name__ == "__main__":
    main()
