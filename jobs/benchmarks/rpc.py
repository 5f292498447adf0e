"""Time whole fits on parameter servers, with tabray's RPC and with Ray's actor calls in its place.

    python jobs/benchmarks/rpc.py FOLDER TABLE [--runs 3]

Each variant is a copy of the package, one with `actor_servers.py` as its `cluster/servers.py`.
They take turns, and each fit is a command of its own, with two workers and two servers.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import print_header, print_row, table_flags

import tabray
from tabray.config.yaml_file import write_yaml

FLAGS = ["--workers=2", "--servers=2", "--no-baseline", "--text-model=none"]


def seconds_to_fit(code: Path, config: Path) -> float:
    """Run `tabray fit` from the copy of the package in the folder `code`."""
    with TemporaryDirectory() as scratch:
        arguments = ["fit", *FLAGS, f"--config={config}", f"--out={scratch}/run"]
        started = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "tabray", *arguments],
            cwd=code,
            env={**os.environ, "PYTHONPATH": str(code)},
            stdout=sys.stderr,
            check=True,
        )
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        config, rpc, actors = (Path(scratch) / name for name in ("job.yaml", "rpc", "actors"))
        write_yaml(config, table_flags(options.folder.resolve() / options.table))
        for code in (rpc, actors):
            shutil.copytree(Path(tabray.__file__).parent, code / "tabray")
        shutil.copy(
            Path(__file__).parent / "actor_servers.py", actors / "tabray/cluster/servers.py"
        )
        compileall.compile_dir(scratch, quiet=1)
        print_header(["tabray's RPC, seconds", "Ray's actor calls, seconds"])
        for _ in range(options.runs):
            print_row([f"{seconds_to_fit(code, config):.1f}" for code in (rpc, actors)])


if __name__ == "__main__":
    main()
