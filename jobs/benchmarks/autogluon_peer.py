"""AutoGluon's test predictions, with its best preset for CPUs and the same rows, time and cores.

    python -m venv peers-venv
    peers-venv/bin/pip install torch==2.13.0 'autogluon.tabular[lightgbm,catboost,xgboost,fastai]'
    peers-venv/bin/python jobs/benchmarks/autogluon_peer.py FOLDER TABLE ... --out PREDICTIONS

It learns from the training rows and chooses on the validation rows, as tabray does. search.py
compares with the predictions, row by row.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

METRICS = {"binary": "log_loss", "regression": "root_mean_squared_error"}


def predictions(table: Path, budget: float) -> np.ndarray:
    """For a binary target, the probability of the second class."""
    about = json.loads((table / "about.json").read_text())
    target, task = next(iter(about["targets"].items()))
    columns = [target, *about["categorical"], *about["numeric"], *filter(None, [about["time"]])]
    train, valid, test = (
        pd.read_parquet(table / f"{split}.parquet", columns=columns)
        for split in ("train", "valid", "test")
    )
    for frame, column in product((train, valid, test), about["categorical"]):
        # It takes a category of whole numbers for a number.
        frame[column] = ("id" + frame[column].astype(str)).astype("category")
    with TemporaryDirectory() as scratch:
        predictor = TabularPredictor(target, task, METRICS[task], path=f"{scratch}/run")
        predictor.fit(
            train,
            tuning_data=valid,
            time_limit=budget,
            presets="best_quality",
            use_bag_holdout=True,
        )
        if task == "binary":
            return predictor.predict_proba(test)[max(predictor.class_labels)].to_numpy()
        return predictor.predict(test).to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--budget", type=float, default=600)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for table in options.tables:
        started = time.monotonic()
        np.save(options.out / f"{table}.npy", predictions(options.folder / table, options.budget))
        print(f"{table}: {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
