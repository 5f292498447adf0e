"""Training rows per second on Ray: one worker, two sharded workers, and two with a server.

    python jobs/benchmarks/workers.py FOLDER TABLE [TABLE ...]

Every worker has one thread and is fed from Ray Data's blocks. The network and the global batch
are the defaults. Of 750 steps the last 625 are timed, with their encoding, five validations and
five checkpoints.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import prepare, print_header, print_row, table_flags

from tabray.cluster.session import ray_session
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan

PLANS = {
    "one worker": Plan(),
    "two sharded": Plan("sharded", n_workers=2),
    "two, with a server": Plan("servers", n_workers=2, n_servers=1),
}


def measure(folder: Path, scratch: Path) -> list[list[object]]:
    from tabray.cluster.engine import RayEngine
    from tabray.cluster.progress import relaying_progress
    from tabray.cluster.train import train_on_workers

    rows: list[list[object]] = []
    speeds = []
    with relaying_progress() as progress:
        data = prepare(table_flags(folder), RayEngine(progress, scratch))
        config = default_config(data.profile)
        epochs = 750 * config.training.batch_size / len(data.train)
        config = config.with_overrides(
            {("training", "epochs"): epochs, ("training", "evaluations"): 6}
        )
        for name, plan in PLANS.items():
            job = TrainingJob(data, config, plan=plan, checkpoints=scratch / name)
            train_on_workers(job, {"CPU": 1}, progress, scratch)
            warm, *_, last = Checkpoints(scratch / name).history()
            seconds = last.seconds - warm.seconds
            speeds.append((last.step - warm.step) * config.training.batch_size / seconds)
            ratio = speeds[-1] / speeds[0]
            waiting = (last.data_seconds - warm.data_seconds) / seconds
            cells = [f"{speeds[-1]:,.0f}", f"{ratio:.2f}x", f"{waiting:.1%}", f"{last.loss:.4f}"]
            rows.append([folder.name, name, *cells])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    options = parser.parse_args()
    with TemporaryDirectory() as path, ray_session():
        measured = [measure(options.folder / name, Path(path) / name) for name in options.tables]
    print_header(["Table", "Layout", "Rows/s", "Over one", "Waiting for data", "Validation loss"])
    for rows in measured:
        for row in rows:
            print_row(row)


if __name__ == "__main__":
    main()
