"""Learned embedding sizes against a uniform 64, and against one size of at least as many bytes.

python jobs/benchmarks/sizes.py FOLDER TABLE ...

The learned sizes are capped at a quarter of the uniform 64's bytes, and may come out smaller.
"""

import argparse
import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workloads import print_header, print_row, table_flags

import tabray

WIDEST = 64


def run(table: Path, dim: int | str, *sets: str) -> dict[str, Any]:
    with TemporaryDirectory() as out:
        flags: dict[str, Any] = table_flags(table) | {"out": out, "baseline": False}
        result = tabray.fit(**flags, set=[f"categorical.dim={dim}", *sets], quiet=True).result
    (target,) = result["targets"].values()
    dims = [
        f"{name} {column['dim']}" for name, column in result["columns"].items() if "dim" in column
    ]
    return {"bytes": result["embedding_bytes"], "loss": target["test"]["network"], "dims": dims}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    options = parser.parse_args()
    print_header(["Table", "Sizes", "Embedding bytes", "Test loss"])
    for name in options.tables:
        widest = run(options.folder / name, WIDEST)
        learned = run(options.folder / name, "learned", f"sizes.max_mb={widest['bytes'] / 4e6}")
        equal = math.ceil(WIDEST * learned["bytes"] / widest["bytes"])
        runs = {
            f"all {WIDEST}": widest,
            f"learned: {', '.join(learned['dims'])}": learned,
            f"all {equal}": run(options.folder / name, equal),
        }
        for sizes, figures in runs.items():
            n_bytes = f"{figures['bytes']:,} ({figures['bytes'] / widest['bytes']:.0%})"
            loss = f"{figures['loss']:.5f} ({figures['loss'] / widest['loss'] - 1:+.2%})"
            print_row([name, sizes, n_bytes, loss])


if __name__ == "__main__":
    main()
