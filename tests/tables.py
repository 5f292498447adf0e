"""Generated tables, and the steps that most tests start with."""

import json
import logging
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import yaml

import tabray
from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.logs import handled_by
from tabray.preprocess import id_stats
from tabray.preprocess.choose import choose_encoders
from tabray.preprocess.encode import encode_table
from tabray.preprocess.profile import profile_table
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import TableContext, open_sources
from tabray.training.defaults import default_config

QUICK = ["training.epochs=2", "training.evaluations=2", "combinations.count=2"]


def quiet(line):
    pass


@contextmanager
def logged(on_line=quiet, level=logging.INFO):
    """Gives a list of the messages that tabray logs meanwhile, each also passed to `on_line`."""
    lines, handler = [], logging.Handler(level)
    handler.emit = lambda record: (lines.append(record.getMessage()), on_line(lines[-1]))
    with handled_by(handler):
        yield lines


def warned():
    return logged(level=logging.WARNING)


def shop(n=3001, seed=0):
    """Ids, numbers with gaps and a time; one target of each task, all of them learnable."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(60, size=n), rng.zipf(1.5, size=n) % 200
    price = rng.lognormal(size=n)
    liking = np.sin(user) + np.cos(3 * item) - np.log(price) / 2
    return pd.DataFrame(
        {
            "user": [f"u{value}" for value in user],
            "item": [f"i{value}" for value in item],
            "price": np.where(rng.random(n) < 0.05, np.nan, price),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(2000, size=n), "h"),
            "bought": np.where(liking + rng.logistic(size=n) / 2 > 0, "yes", "no"),
            "stars": 10 * (1 + np.digitize(liking + rng.normal(size=n) / 2, [-1, 0.5])),
            "spent": 1e9 + 1e6 * (liking + rng.normal(size=n) / 2),
        }
    )


def baskets(n=3000, seed=0):
    """Each target can be told from one column alone: a text, a history or a vector."""
    rng = np.random.default_rng(seed)
    item, is_negated = rng.integers(40, size=n), rng.random(n) < 0.5
    histories = [rng.integers(40, size=rng.integers(8)).tolist() for _ in range(n)]
    fillers = rng.choice([f"word{letter}" for letter in "abcdefghijklmnop"], (n, 3))
    opinions = np.where(is_negated, "not good but bad", "not bad but good")
    vectors = rng.normal(size=(n, 6)).astype("f4")
    return pd.DataFrame(
        {
            "item": [f"i{value}" for value in item],
            "review": [
                " ".join([*words, opinion])
                for words, opinion in zip(fillers, opinions, strict=True)
            ],
            "seen": [[f"i{value}" for value in history] for history in histories],
            "look": list(vectors),
            "liked": ~is_negated,
            "fan": [any(value < 6 for value in history) for history in histories],
            "bright": vectors[:, 0] + vectors[:, 3] > 0,
        }
    )


def spreadsheet(n=400):
    """`shop` with the kinds of cells that a spreadsheet holds."""
    frame = only(shop(n), "bought").drop(columns="item")
    frame.insert(1, "town", np.resize(["Köln", "NA", "Nice, Alpes", 'The "Bay"', "01234"], n))
    return frame.assign(price=(900 * frame["price"]).round(2), when=frame["when"].dt.floor("D"))


def _saved(before="", after="", edit=lambda frame: frame, options=None, **how):
    def save(frame, path):
        text = before + edit(frame).to_csv(index=False, **how) + after
        path.write_bytes(text.encode((options or {}).get("encoding", "utf-8")))
        return dict(options or {})

    return save


def _as_money(frame):
    return frame.assign(price=frame["price"].map("${:,.2f}".format, na_action="ignore"))


# Each writes a frame to a path, and returns the options that reading it needs.
WAYS_OF_SAVING = {
    "Excel's UTF-8": _saved("\ufeff", lineterminator="\r\n", date_format="%m/%d/%Y"),
    "German Excel": _saved(
        "sep=;\r\n", sep=";", decimal=",", date_format="%d.%m.%Y", options={"encoding": "cp1252"}
    ),
    "Unicode text": _saved(sep="\t", na_rep="#N/A", options={"encoding": "utf-16"}),
    "a title and empty rows": _saved("Sales report,,,,\n,,,,\n", ",,,,\n\n"),
    "formatted cells": _saved(edit=_as_money, date_format="%d-%b-%Y", quoting=1),
    "no header": _saved(
        header=False, options={"names": ["user", "town", "price", "when", "bought"]}
    ),
}


def only(frame, *targets):
    """`shop` without the other targets."""
    return frame.drop(
        columns=[name for name in ("bought", "stars", "spent") if name not in targets]
    )


def write_shards(frame, folder, n_shards=1):
    folder.mkdir(parents=True)
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), n_shards)):
        frame.iloc[rows].to_parquet(folder / f"part-{index:03}.parquet", index=False)
    return str(folder)


def prepare(data, *targets, engine=None, **flags):
    """The encoded training and validation rows."""
    job = make_job({"data": data, "target": targets, "combinations.count": 4, **flags})
    run = TableContext(job, open_sources(job), engine or LocalEngine())
    table = choose_encoders(run, profile_table(run, read_and_split(run)))
    config = default_config(table.summary.profile).with_overrides(job.overrides)
    return encode_table(run, table, config.encodings.requests()).data


def fit_frame(frame, folder, *targets, sets=(), **flags):
    """Fit into `folder / "run"`, in this process and without CatBoost unless the flags differ."""
    flags = {"engine": "local", "baseline": False, "out": str(folder / "run"), **flags}
    data = write_shards(frame, folder / "data", 3)
    return tabray.fit(data, target=targets, set=sets, quiet=True, **flags).result


def result_of(run):
    return json.loads((run / "result.json").read_text())


def settings_of(run):
    return yaml.safe_load((run / "best.yaml").read_bytes())


def first_catboost_of(run):
    from catboost import CatBoost

    return CatBoost().load_model(str(run / "model" / "catboost" / "0.cbm"))


def findings(result):
    """Each target's results, but for the command to run next, which names the run's own files."""
    return {
        name: target
        | {"caveats": [caveat.partition(" tabray ")[0] for caveat in target["caveats"]]}
        for name, target in result["targets"].items()
    }


@contextmanager
def sharded_statistics(is_on=True):
    """Even a small table's id statistics are sharded meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        if is_on:
            patch.setattr(id_stats, "ROWS_PER_PARTITION", 700)
            patch.setattr(id_stats, "_MOST_HELD_BYTES", 5000)
        yield
