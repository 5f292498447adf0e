"""The benchmarks' tables: a folder for each, with train, valid and test.parquet and about.json.

about.json lists `targets` (name to task), the `categorical`, `numeric` and `text` columns, the
`time` column or null, and a `split` that starts with "By time" if it is one.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.engine.protocol import Engine
from tabray.features.block import Block
from tabray.models.saved import SavedModel
from tabray.pipeline.score import TargetScores, score_block
from tabray.preprocess.choose import choose_encoders
from tabray.preprocess.encode import encode_table
from tabray.preprocess.profile import profile_table
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import TableContext, open_sources
from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import Difference, paired_difference
from tabray.table.source import open_table
from tabray.training.defaults import default_config
from tabray.training.job import TrainingData

CHECKOUT = Path(__file__).resolve().parents[2]
CLICK_IDS = {"user": 100_000, "item": 50_000, "query": 20_000, "site": 2000, "city": 500}
CLICK_IDS |= {"brand": 300, "slot": 20, "device": 5}
_SHARD_ROWS = 500_000


def table_flags(folder: Path) -> dict[str, Any]:
    """All that tabray is told: the columns, the split and the first target."""
    about = json.loads((folder / "about.json").read_text())
    target = next(iter(about["targets"]))
    used = {target, about["time"], *about["categorical"], *about["numeric"], *about["text"]}
    return {
        "data": str(folder / "train.parquet"),
        "valid": str(folder / "valid.parquet"),
        "test": str(folder / "test.parquet"),
        "target": [target],
        "task": [about["targets"][target]],
        "categorical": about["categorical"],
        "numeric": about["numeric"],
        "text": about["text"],
        "ignore": [
            name for name in pq.read_schema(folder / "train.parquet").names if name not in used
        ],
        "time": about["time"] if about["split"].startswith("By time") else None,
    }


def reference_run(folder: Path, table: str, target: str, metric: str) -> dict[str, Any]:
    """The best finished run of CatBoost in the folder's baselines.json."""
    entries = json.loads((folder / "baselines.json").read_text())[table][target]["catboost"]
    return min((e for e in entries if e["status"] == "finished"), key=lambda e: e[metric])


def run_command(name: str, settings: dict[str, Any], out: Path) -> dict[str, Any]:
    """`tabray NAME` in a process of its own, as a user would run it. Returns its result.json."""
    if start_command(CHECKOUT, [name], settings, out, sys.stderr).wait():
        raise SystemExit(f"tabray {name} failed.")
    return json.loads((out / "result.json").read_text())


def start_command(
    code: Path,
    arguments: Sequence[str],
    settings: dict[str, Any],
    out: Path,
    log: IO[str],
    **environment: str,
) -> subprocess.Popen[bytes]:
    """Starts a command of the package in the folder `code`, which may be another checkout."""
    out.parent.mkdir(parents=True, exist_ok=True)
    (config := out.with_suffix(".yaml")).write_text(yaml.safe_dump(settings, sort_keys=False))
    return subprocess.Popen(
        [sys.executable, "-m", "tabray", *arguments, f"--config={config}", f"--out={out}"],
        cwd=None if code == CHECKOUT else code,  # which Ray puts first on its workers' path
        env={**os.environ, "PYTHONPATH": str(code), **environment},
        stdout=log,
        stderr=log,
    )


def scores_on(run: Path, test: str, model: str) -> tuple[GroundTruth, np.ndarray]:
    """A table's first target, grouped as the verdict's interval does, and a model's raw scores."""
    saved = SavedModel(run)
    (spec,), fields = saved.target_specs, saved.profile.fields
    columns = [spec.target.name, *(column.name for column in fields.columns)]
    columns += [fields.query.name] if fields.query else []
    pieces = open_table(test, columns, only_required=True).pieces
    blocks = [fields.parse(batch, [spec.target], {}) for p in pieces for batch in p.read()]
    scored = Block.concatenate([score_block(saved.files, saved.models, block) for block in blocks])
    rows = TargetScores.of(scored, 0, saved.profile, saved.models)
    return replace(rows, groups=rows.draws), rows.apply(saved.blends(model)[0])


def paired(run: Path, other: Path, test: str, model: str = "network") -> Difference:
    """The first run's test loss minus the other's."""
    (truth, one), (_, another) = (scores_on(each, test, model) for each in (run, other))
    return paired_difference(truth, one, another)


def as_change(difference: Difference, base: float) -> str:
    mean, low, high = (value / base for value in vars(difference).values())
    return f"{mean:+.2%} ({low:+.2%} to {high:+.2%})"


def prepare(flags: dict[str, Any], engine: Engine) -> TrainingData:
    job = make_job(flags)
    run = TableContext(job, open_sources(job), engine)
    table = choose_encoders(run, profile_table(run, read_and_split(run)))
    config = default_config(table.summary.profile).with_overrides(job.overrides)
    return encode_table(run, table, config.encodings.requests()).data


def write_clicks(folder: Path, n_rows: int) -> None:
    """Generated clicks: the same skewed ids and effects, however many rows are asked for."""
    world = np.random.default_rng(0)
    effects = {name: world.normal(0, 0.4, n_values) for name, n_values in CLICK_IDS.items()}
    tastes = {name: world.normal(0, 0.6, (CLICK_IDS[name], 4)) for name in ("user", "item")}
    folder.mkdir(parents=True)
    for shard, first in enumerate(range(0, n_rows, _SHARD_ROWS)):
        rng, n = np.random.default_rng([1, shard]), min(_SHARD_ROWS, n_rows - first)
        ids = {name: (size * rng.random(n) ** 3).astype(int) for name, size in CLICK_IDS.items()}
        numbers = {f"count_{index}": rng.lognormal(size=n) for index in range(4)}
        logits = np.vecdot(tastes["user"][ids["user"]], tastes["item"][ids["item"]]) - 1.5
        logits += sum(effects[name][ids[name]] for name in ids) + np.log(numbers["count_0"]) / 2
        table = pa.table({**ids, **numbers, "click": rng.logistic(size=n) < logits})
        pq.write_table(table, folder / f"part-{shard:04}.parquet", row_group_size=125_000)


def prepare_clicks(n_rows: int) -> tuple[dict[str, Any], TrainingData]:
    with TemporaryDirectory() as scratch:
        write_clicks(Path(scratch) / "clicks", n_rows)
        flags = {"data": f"{scratch}/clicks", "target": ["click"], "categorical": list(CLICK_IDS)}
        return flags, prepare(flags, LocalEngine())


def quiet(_: object) -> None:
    pass


def print_header(titles: Sequence[str]) -> None:
    print_row(titles)
    print("|---" * len(titles) + "|")


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
