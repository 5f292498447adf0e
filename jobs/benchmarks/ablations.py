"""What each part of the default network is worth: the change in validation loss without it.

    python jobs/benchmarks/ablations.py FOLDER TABLE [TABLE ...]

FOLDER is laid out as workloads.py says. No test row is scored. It trains on a GPU if there is one.
"""

import argparse
from pathlib import Path
from statistics import mean

import torch
from workloads import prepare, print_header, print_row, quiet, table_flags

from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.features.aggregates import AGGREGATES
from tabray.training.config import Overrides
from tabray.training.defaults import default_config
from tabray.training.history import best_of
from tabray.training.job import TrainingData, TrainingJob
from tabray.training.loop import train
from tabray.training.workers import Workers

NO_AGGREGATES = [*(f"categorical.{kind}=none" for kind in AGGREGATES), "combinations.timeline=none"]
ABLATIONS = {
    "No aggregates": NO_AGGREGATES,
    "No combinations": ["combinations.count=0"],
    "No embeddings": ["categorical.encoder=none"],
    "Embeddings alone": [*NO_AGGREGATES, "combinations.count=0", "categorical.statistic=none"],
    "No dot products": ["network.interactions=false"],
    "No decay of embeddings": ["training.embedding_decay=0"],
    "Every member sees everything": ["network.views=false"],
    "One member": ["network.members=1"],
    "No weight averaging": ["training.averaging=0"],
    "`standard` numbers": ["numeric.encoder=standard"],
}


def loss(data: TrainingData, overrides: Overrides, seeds: range) -> float:
    config = default_config(data.profile).with_overrides(overrides)
    histories = (train(TrainingJob(data, config, seed), Workers.alone(), quiet) for seed in seeds)
    return mean(best_of(history).loss for history in histories)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the ablations to run")
    parser.add_argument("--set", action="append", default=[], help="a setting for every run")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    flags = {"data": "unused", "target": ["unused"]}
    changes = {
        name: make_job(flags, sets=[*options.set, *sets]).overrides
        for name, sets in ABLATIONS.items()
    }
    textbook = Path(__file__).parents[1] / "textbook.yaml"
    changes["The textbook network"] = make_job(flags, str(textbook)).overrides
    rows, seeds = options.only or list(changes), range(options.seeds)

    print_header(["Table", "The defaults", *rows])
    for table in options.tables:
        data = prepare(table_flags(options.folder / table), LocalEngine())
        base = loss(data, make_job(flags, sets=options.set).overrides, seeds)
        ratios = [loss(data, changes[name], seeds) / base for name in rows]
        print_row([f"`{table}`", f"{base:.4f}", *(f"{ratio - 1:+.1%}" for ratio in ratios)])


if __name__ == "__main__":
    main()
