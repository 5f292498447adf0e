"""What a fit costs alone, and beside another that wants the same cores.

    python jobs/benchmarks/sharing.py [--rows 100000] [FLAG ...]

Whole `tabray fit` commands on generated clicks, with any further flags. Threads that spin while
they wait show as CPU seconds that grow when the cores are shared.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import CLICK_IDS, print_header, print_row, write_clicks


def run_together(command: list[str], outs: list[Path]) -> tuple[float, float]:
    """The seconds until all have ended, and the CPU seconds of the costliest."""
    started = time.monotonic()
    fits = [subprocess.Popen([*command, f"--out={out}"], stdout=sys.stderr) for out in outs]
    ends = [os.wait4(fit.pid, 0) for fit in fits]
    if any(status for _, status, _ in ends):
        sys.exit("A fit failed.")
    return time.monotonic() - started, max(used.ru_utime + used.ru_stime for *_, used in ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rows", type=int, default=100_000)
    arguments, flags = parser.parse_known_args()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_clicks(scratch / "clicks", arguments.rows)
        command = [sys.executable, "-m", "tabray", "fit", f"{scratch}/clicks", "--target=click"]
        command += [*(f"--categorical={name}" for name in CLICK_IDS), *flags]
        run_together([*command, "--no-baseline", "--set=training.epochs=0.1"], [scratch / "warm"])
        alone = run_together(command, [scratch / "alone"])
        shared = run_together(command, [scratch / "first", scratch / "second"])
    print_header(["Fits at once", "Seconds", "CPU seconds of one", "Against one alone"])
    for count, (seconds, cpu_seconds) in enumerate((alone, shared), 1):
        print_row([count, f"{seconds:.1f}", f"{cpu_seconds:.1f}", f"{cpu_seconds / alone[1]:.2f}"])


if __name__ == "__main__":
    main()
