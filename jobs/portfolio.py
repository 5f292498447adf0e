"""Learns the portfolio: a few settings of the network that make a good ensemble on many tables.

    python jobs/portfolio.py FOLDER TABLE ... --keep SCORES [--size 8] [--out FILE]

FOLDER is laid out as jobs/benchmarks/workloads.py says. Each candidate in portfolio-candidates.yaml
is trained on each table, and its validation scores are kept in SCORES, so that a run can go on
later or beside another. As in TabRepo, each pick is then the candidate that most improves the
tables' ensembles of the defaults and the picks before it. The test rows are not scored.
"""

import argparse
import json
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from tabray.engine.local import LocalEngine
from tabray.features.labels import Label
from tabray.formats.records import as_stored, from_stored, identity
from tabray.models.family import TrialSpec
from tabray.models.trial import InThisProcess, load_scores, run_trial, scored_rows
from tabray.scoring.ensemble import ScoredModel, select_ensemble
from tabray.scoring.truth import GroundTruth, JointTruth
from tabray.training.defaults import default_config
from tabray.training.job import Limit, TrainingData
from tabray.tuning.dimensions import literal_values, resolve
from tabray.tuning.space import PORTFOLIO_FILE, read_start
from tabray.tuning.suggestions import spelled_out

sys.path.append(str(Path(__file__).with_name("benchmarks")))
from workloads import prepare, print_header, print_row, table_flags

_HEADER = "# Written by jobs/portfolio.py, from the validation rows of {}.\n"
_CANDIDATES = Path(__file__).with_name("portfolio-candidates.yaml")
_LEAST_SCALE = 0.003  # of a table's gain, below which it is mostly chance
_TIME_POWER = 0.5  # a candidate that takes four times as long must gain twice as much

Table = tuple[JointTruth, list[ScoredModel]]  # whose one cost is its seconds


@cache
def prepared(table: Path) -> TrainingData:
    return prepare(table_flags(table) | {"combinations.count": 48}, LocalEngine())


def train(table: Path, change: Mapping[str, Any], seed: int, file: Path) -> None:
    data = prepared(table)
    config = default_config(data.profile)
    defaults = spelled_out(config, {})
    config = config.with_overrides(
        {
            path: value
            for path, written in read_start(change).items()
            for value in literal_values(resolve(path, written, defaults.get(path)))
        }
    )
    with TemporaryDirectory() as folder:
        spec, started = (
            TrialSpec("", "network", config, seed, Path(folder), Limit()),
            time.process_time(),
        )
        run_trial(spec, data, InThisProcess(1), lambda step, loss: None)
        (scores,), (label,) = load_scores(spec.folder), data.profile.labels
        about: dict[str, Any] = {
            "label": json.dumps(as_stored(label)),
            "seconds": time.process_time() - started,
        }
        np.savez(file, scores=scores, targets=scored_rows(data).targets, **about)


def load(table: Path, candidates: Sequence[Mapping[str, Any]], kept: Path) -> Table:
    """Trains the candidates that are not yet kept. Each has a seed of its own, as a trial has."""
    loaded = []
    for change in candidates:
        name = identity(change)
        if not (file := kept / f"{table.name}-{name}.npz").exists():
            train(table, change, int(name, 16) % 2**31, file)
        found = np.load(file)
        loaded.append(ScoredModel([found["scores"]], np.array([found["seconds"]])))
    label = from_stored(Label, json.loads(str(found["label"])))
    return JointTruth([label], GroundTruth(label, found["targets"])), loaded


def log_loss(table: Table, picks: Sequence[int]) -> float:
    """That of the ensemble of these candidates, cross-fitted."""
    truth, chosen = table[0], {str(pick): table[1][pick] for pick in picks}
    return select_ensemble(truth, chosen, np.array([np.inf])).log_error


def pick(tables: Sequence[Table], size: int) -> list[int]:
    """The indices of the portfolio's candidates. That of the defaults is 0, and is left out."""
    seconds = np.array([[each.costs[0] for each in candidates] for _, candidates in tables])
    slowness, picks = (seconds / seconds[:, :1]).mean(axis=0), [0]
    first = before = np.array([log_loss(table, picks) for table in tables])
    # Or the table on which ensembles gain most would decide alone.
    scales = np.maximum(_LEAST_SCALE, first - [log_loss(t, range(len(slowness))) for t in tables])
    while len(picks) <= min(size, len(slowness) - 1):
        others = (index for index in range(len(slowness)) if index not in picks)
        after = {i: np.array([log_loss(table, [*picks, i]) for table in tables]) for i in others}
        worth = {
            i: ((before - after[i]) / scales).mean() / slowness[i] ** _TIME_POWER for i in after
        }
        picks.append(max(worth, key=worth.__getitem__))
        before = after[picks[-1]]
        print_row(
            [
                picks[-1],
                f"{slowness[picks[-1]]:.1f}",
                *map("{:+.2%}".format, np.expm1(before - first)),
            ]
        )
    return picks[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--out", type=Path, default=PORTFOLIO_FILE)
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    candidates: list[Any] = [{}, *yaml.safe_load(_CANDIDATES.read_text())["candidates"]]
    tables = [load(options.folder / name, candidates, options.keep) for name in options.tables]
    print_header(["Candidate", "Its time", *options.tables])
    document = {
        "format": 1,
        "portfolio": [candidates[index] for index in pick(tables, options.size)],
    }
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=False)
    options.out.write_text(_HEADER.format(", ".join(options.tables)) + text)


if __name__ == "__main__":
    main()
