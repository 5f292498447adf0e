"""Training rows per second against PyTorch Tabular, with the same layers, batch and threads.

    python -m venv peers-venv
    peers-venv/bin/pip install torch==2.13.0 pytorch-tabular==1.2.0 numba pyarrow pydantic
    peers-venv/bin/pip install safetensors psutil filelock pyyaml requests
    PYTHONPATH=. peers-venv/bin/python jobs/benchmarks/pytorch_tabular_peer.py FOLDER TABLE ...

Both train one MLP on 16-wide embeddings of the ids and the standardised numbers. The second epoch
is timed, with its loading of batches and without preparation. tabray's includes its validation.
"""

import argparse
import contextlib
import importlib
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from workloads import prepare, print_header, print_row, quiet, table_flags

from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.training.defaults import default_config
from tabray.training.job import TrainingData, TrainingJob
from tabray.training.loop import train
from tabray.training.workers import Workers

BATCH, DIM, LAYERS = 1024, 16, "256-128-64"
SAME_NETWORK = [
    *("network.width=256", "network.depth=3", "network.taper=0.5", "network.dropout=0"),
    *("network.members=1", "network.interactions=false", "numeric.encoder=standard"),
    *(f"categorical.dim={DIM}", "categorical.statistic=none", "combinations.count=0"),
    *(f"training.batch_size={BATCH}", "training.epochs=2", "training.evaluations=2"),
]


def tabray_seconds(data: TrainingData, flags: dict[str, Any], precision: str) -> float:
    overrides = make_job(flags, sets=[*SAME_NETWORK, f"training.precision={precision}"]).overrides
    job = TrainingJob(data, default_config(data.profile).with_overrides(overrides))
    first, second = train(job, Workers(torch.device("cpu")), quiet)
    return second.seconds - first.seconds


def peer_seconds(data: TrainingData, flags: dict[str, Any]) -> float:
    peer = importlib.import_module("pytorch_tabular")
    configs = importlib.import_module("pytorch_tabular.config")
    lightning = importlib.import_module("pytorch_lightning")
    frame, ids, marks = pd.read_parquet(flags["data"]), flags["categorical"], []
    clock = lightning.callbacks.LambdaCallback(
        on_train_epoch_start=lambda *_: marks.append(time.monotonic()),
        on_train_epoch_end=lambda *_: marks.append(time.monotonic()),
    )
    model = peer.TabularModel(
        data_config=configs.DataConfig(
            target=flags["target"], categorical_cols=ids, continuous_cols=flags["numeric"]
        ),
        model_config=peer.models.CategoryEmbeddingModelConfig(
            task="regression" if data.profile.labels[0].task == "regression" else "classification",
            layers=LAYERS,
            embedding_dims=[(frame[name].nunique(dropna=False) + 1, DIM) for name in ids],
            batch_norm_continuous_input=False,
        ),
        optimizer_config=configs.OptimizerConfig(),
        trainer_config=configs.TrainerConfig(
            batch_size=BATCH,
            max_epochs=2,
            accelerator="cpu",
            checkpoints=None,
            early_stopping=None,
            load_best=False,
            progress_bar="none",
        ),
        verbose=False,
    )
    frame = frame[[*flags["target"], *ids, *flags["numeric"]]].astype(dict.fromkeys(ids, str))
    frame = frame.fillna(frame[flags["numeric"]].median())
    model.fit(frame, validation=frame[:BATCH], callbacks=[clock])
    return marks[3] - marks[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print_header(["Table", "PyTorch Tabular", "tabray", "tabray held to float32"])
    for name in options.tables:
        flags = table_flags(options.folder.absolute() / name)
        if flags["time"]:  # which the peer would not turn into the same features
            flags |= {"ignore": [*flags["ignore"], flags["time"]], "time": None}
        data = prepare(flags, LocalEngine())
        by_precision = [tabray_seconds(data, flags, precision) for precision in ("auto", "float32")]
        with (
            TemporaryDirectory() as logs,
            contextlib.chdir(logs),
            contextlib.redirect_stdout(sys.stderr),
        ):
            peer = peer_seconds(data, flags)
        cells = [
            f"{len(data.train) / seconds:,.0f} ({peer / seconds:.1f}x)" for seconds in by_precision
        ]
        print_row([name, f"{len(data.train) / peer:,.0f}", *cells])


if __name__ == "__main__":
    main()
