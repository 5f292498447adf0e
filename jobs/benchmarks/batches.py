"""What the larger batches of several GPUs cost in validation loss. It runs on a CPU.

python jobs/benchmarks/batches.py FOLDER TABLE [--factors 2 8]
"""

import argparse
from pathlib import Path

import torch
from workloads import prepare, print_header, print_row, quiet, table_flags

from tabray.engine.local import LocalEngine
from tabray.training.defaults import default_config, larger_batch
from tabray.training.history import best_of
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.workers import Workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table")
    parser.add_argument("--factors", type=int, nargs="+", default=[2, 8])
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = prepare(table_flags(options.folder / options.table), LocalEngine())
    usual, losses = default_config(data.profile), []
    print_header(["Batch", "Steps", "Validation loss", "Change"])
    for factor in (1, *options.factors):
        config = usual.with_overrides(larger_batch(usual.training, factor))
        history = train(TrainingJob(data, config), Workers.alone(), quiet)
        losses.append(best_of(history).loss)
        change = f"{losses[-1] / losses[0] - 1:+.1%}"
        print_row([config.training.batch_size, history[-1].step, f"{losses[-1]:.5g}", change])


if __name__ == "__main__":
    main()
