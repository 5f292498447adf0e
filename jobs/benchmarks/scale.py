"""Time and memory of whole commands, on generated clicks.

    python jobs/benchmarks/scale.py rows          15M rows against 1.5M, with the same ids
    python jobs/benchmarks/scale.py embeddings    8 GB of embeddings over four servers
    python jobs/benchmarks/scale.py ids           20M ids in one column, over four servers

A process's own memory is its anonymous resident memory, so Ray's object store and mapped files
are left out. It is sampled five times a second over the command and all it starts. Linux only.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import CLICK_IDS, print_header, print_row, write_clicks

_SHARD_ROWS = 500_000


@dataclass
class Cost:
    seconds: float = 0
    total: int = 0  # the peak of all processes' own memory together
    largest: int = 0  # the peak of any one
    # By what a process says that it runs: its own peak, and that with all that it has mapped.
    by_title: dict[str, tuple[int, int]] = field(default_factory=dict)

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
                    title = process.name() if process is not command else "the command"
                    own, mapped = cost.by_title.get(title, (0, 0))
                    cost.by_title[title] = max(own, sizes[-1]), max(mapped, memory.rss)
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
    ratios = (getattr(large, n) / getattr(small, n) for n in ("seconds", "total", "largest"))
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


def ids(scratch: Path) -> None:
    """Each id has two rows, and so an embedding row. A small network keeps the run short."""
    n_ids = 20_000_000
    (folder := scratch / "pairs").mkdir()
    for shard in range(2 * n_ids // _SHARD_ROWS):
        rng = np.random.default_rng(shard)
        user = rng.permutation(_SHARD_ROWS) + shard * _SHARD_ROWS % n_ids
        item, price = rng.integers(1000, size=len(user)), rng.normal(size=len(user))
        click = rng.logistic(size=len(user)) < np.sin(user) + np.cos(item) + price
        table = pa.table({"user": user, "item": item, "price": price, "click": click})
        pq.write_table(table, folder / f"part-{shard:04}.parquet")
    for part, rows in {"valid": table[:100_000], "test": table[-100_000:]}.items():
        pq.write_table(rows, scratch / f"{part}.parquet")  # the loss is of no interest
    sets = [f"max_ids={2 * n_ids}", "combinations.count=0", "network.members=1", "network.width=32"]
    flags = [f"--set={setting}" for setting in (*sets, "training.evaluations=2")]
    flags += ["--categorical=user", "--categorical=item", "--servers=4", "--no-baseline"]
    flags += [
        f"--valid={scratch}/valid.parquet",
        f"--test={scratch}/test.parquet",
        "--target=click",
    ]
    cost = tabray("fit", folder, "--out", scratch / "run", *flags)
    print_row(["fit", *cost.cells()])
    print()
    print_header(["Process", "Own memory, GB", "With mapped objects, GB"])
    for title, (own, mapped) in sorted(cost.by_title.items(), key=lambda each: -each[1][0]):
        if own > cost.largest / 2:
            print_row([title, f"{own / 1e9:.2f}", f"{mapped / 1e9:.2f}"])


BENCHMARKS = {"rows": rows, "embeddings": embeddings, "ids": ids}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=BENCHMARKS)
    options = parser.parse_args()
    print_header(["Command", "Seconds", "All processes, GB", "Largest process, GB"])
    with TemporaryDirectory() as scratch:
        BENCHMARKS[options.what](Path(scratch))


if __name__ == "__main__":
    main()
