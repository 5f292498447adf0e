"""The network of `--space compact` against the default one: their bytes and test losses.

python jobs/benchmarks/compact.py FOLDER TABLE ... [--trials 8]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import as_change, paired, print_header, print_row, run_command, table_flags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--trials", type=int, help="by default the space's own number")
    options = parser.parse_args()
    titles = ["Table", "Default: bytes, loss", "Compact: bytes", "Its loss (95% interval)"]
    print_header([*titles, "Sizes", "The whole model"])
    for table in options.tables:
        flags = table_flags(options.folder / table)
        flags["baseline"] = False
        with TemporaryDirectory() as scratch:
            runs = Path(scratch) / "compact", Path(scratch) / "default"
            searched = flags | {"space": "compact", "trials": options.trials}
            compact, default = (
                run_command("search", searched, runs[0]),
                run_command("fit", flags, runs[1]),
            )
            difference = paired(*runs, flags["test"])
            small, whole = (
                sum(file.stat().st_size for file in (run / "model").rglob("*")) for run in runs
            )
        (target,), n_bytes = default["targets"].values(), default["embedding_bytes"]
        loss, share = target["test"]["network"], compact["embedding_bytes"] / n_bytes
        sizes = ", ".join(f"{n} {c['dim']}" for n, c in compact["columns"].items() if "dim" in c)
        cells = [table, f"{n_bytes:,}, {loss:.5f}", f"{share:.0%}", as_change(difference, loss)]
        print_row([*cells, sizes, f"{small / whole:.0%} of {whole / 1e6:.1f} MB"])


if __name__ == "__main__":
    main()
