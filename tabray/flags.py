"""The flags of the commands, each declared once, in groups that commands share."""

from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

import click

from tabray.models import EXTRA_BASELINES, FAMILIES, LOG_FAMILIES
from tabray.objectives import LOSSES

_METRICS = (
    "loss (the default), auc, average_precision, accuracy, mae or wape. Under --query: ndcg@K "
    "(ndcg@10 by default), mrr or gauc. For a log: ndcg@K"
)
_MODEL_AND_KEEP = {
    "model": (str, "MODEL", f"best (the default), {', '.join(FAMILIES)}, blend or constant."),
    "keep": (list[str], "COL", "Copy this column. Repeats."),
}
# By their heading in the help: name -> (type, placeholder, help).
_FLAGS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "Table": {
        "target": (list[str], "COL", "The column to predict. Repeats."),
        "query": (str, "COL", "Put the rows that share this id in order, by their target."),
        "time": (str, "COL", "Predict the future from the past: split and order by this column."),
        "group": (str, "COL", "Keep rows that share this id together: predict for new groups."),
        "weight": (str, "COL", "Weigh each row by this column, in training and in the scores."),
        "loss": (str, "LOSS", f"For counts and amounts: {', '.join(LOSSES)}. rmse by default."),
        "quantiles": (str, "Q,Q", "What --loss quantile predicts. 0.1,0.5,0.9 by default."),
        "tweedie_power": (float, "P", "For --loss tweedie: from 1.01 to 1.99. 1.5 by default."),
        "exposure": (str, "COL", "For poisson and tweedie: the time at risk, or the like."),
        "metric": (str, "NAME", f"What stopping, the search and the verdict go by: {_METRICS}."),
        "task": (list[str], "[COL=]TASK", "binary, multiclass or regression. Repeats."),
        "categorical": (list[str], "COL", "Read this column as ids. Repeats."),
        "numeric": (list[str], "COL", "Read this column as numbers. Repeats."),
        "text": (list[str], "COL", "Read this column as text. Repeats."),
        "image": (list[str], "COL", "Read this column as pictures: paths or bytes. Repeats."),
        "history": (list[str], "COL", "Read this column as lists of ids, oldest first. Repeats."),
        "vector": (list[str], "COL", "Read this column as vectors of numbers. Repeats."),
        "ignore": (list[str], "COL", "Leave this column out. Repeats."),
        "text_model": (str, "MODEL", "A pretrained text encoder's name or folder, or none."),
        "image_model": (str, "MODEL", "A pretrained picture encoder's name or folder, or none."),
        "config": (str, "FILE", "A job file, such as a run's best.yaml. Flags win over it."),
    },
    "Log": {
        "user": (str, "COL", "For a log of positives, without --target: who had the item."),
        "item": (str, "COL", "For a log of positives: what the user had, and what to recommend."),
    },
    "Catalogue": {"items": (str, "DATA", "For a log: the item column and its attributes.")},
    "Split": {
        "valid": (str, "DATA", "Validation rows. By default 10% of DATA, up to 500K."),
        "test": (str, "DATA", "Test rows. By default 20% of DATA, up to 1M."),
        "valid_from": (str, "WHEN", "With --time: the validation rows start at this time."),
        "test_from": (str, "WHEN", "With --time: the test rows start at this time."),
    },
    "Folds": {
        "cv": (int, "K", "Pool the verdict over K folds: by --group, or rolling under --time.")
    },
    "Run": {
        "set": (list[str], "KEY=VALUE", "Any setting, such as columns.user.dim=32. Repeats."),
        "seed": (int, "N", "Seeds the split and the models. 0 by default."),
        "engine": (str, "ENGINE", "auto, ray or local."),
    },
    "Machine": {
        "threads": (int, "N", "The most CPUs to use. By default all, or OMP_NUM_THREADS."),
        "device": (str, "DEVICE", "auto (a GPU if there is one), cpu or cuda."),
        "nodes": (
            list[str],
            "GROUP",
            "Nodes that an autoscaler may start, such as count=4,cpus=16,gpus=1,gb=60. Repeats.",
        ),
    },
    "Training": {
        "out": (str, "RUN", "A new folder or cloud address for the run."),
        "workers": (int, "N", "Processes that train the network, each on a GPU if there are any."),
        "placement": (str, "WHERE", "Where embeddings live: local, sharded or servers."),
        "servers": (int, "N", "How many parameter servers. By default, as many as needed."),
        "baseline": (bool, "", "Train CatBoost too, or for a log iALS and EASE. On by default."),
        "refit": (bool, "", "After the verdict, train again on all rows. Off by default."),
    },
    "Baselines": {
        "extra_baseline": (list[str], "NAME", f"Train this too: {', '.join(EXTRA_BASELINES)}.")
    },
    "Search": {
        "space": (str, "SPACE", "quick, default, thorough, compact, or a search-space file."),
        "trials": (int, "N", "Network trials. By default the space's, or as many as fit --budget."),
        "budget": (float, "SECONDS", "Wall time for the whole command."),
        "resume": (bool, "", "Continue the search in --out."),
        "trials_at_once": (int, "N", "Trials side by side. By default one for each CPU, up to 8."),
        "trial_workers": (int, "N", "Workers for each trial. 1 by default."),
    },
    "Explanation": _MODEL_AND_KEEP,
    "Prediction": {
        **_MODEL_AND_KEEP,
        "threshold": (float, "P", "Of two classes, predict the second from this probability on."),
        "config": (str, "FILE", "A job file with any of these, `run` and `data`. Flags win."),
    },
    "Recommendation": {
        "k": (int, "N", "Items for each user. 10 by default."),
        "items": (str, "DATA", "The only candidates: the item column and its attributes."),
        "include_seen": (bool, "", "Keep the items that the user had in the training rows."),
        "exact": (bool, "", "Score every item, even for many users of a large catalogue."),
        "model": (
            str,
            "MODEL",
            f"best (the default), for a log {', '.join(LOG_FAMILIES)}, or as for predict.",
        ),
    },
    "Engine": {"engine": (str, "ENGINE", "auto (Ray in a cluster), ray or local.")},
    "Output": {
        "out": (
            str,
            "PATH",
            "A new .csv or .parquet file, or a FOLDER/ (but not for embeddings).",
        ),
        "overwrite": (bool, "", "Replace --out."),
        "escape_formulas": (bool, "", "In CSV, put ' before a spreadsheet formula. On by default."),
    },
    "CSV": {
        "delimiter": (str, "C", "The separator. Found by default."),
        "quote": (str, "C", 'The mark around cells, or none. " by default.'),
        "escape": (str, "C", "The mark before a quote or separator inside a cell, such as \\."),
        "null": (list[str], "TEXT", "A cell that means no value, such as NULL. Repeats."),
        "skip_rows": (int, "N", "Lines to skip above the header."),
        "header": (bool, "", "Whether there is a header row."),
        "names": (str, "A,B", "Column names, for a file without a header."),
        "decimal": (str, "C", "The decimal mark."),
        "date_format": (str, "F", "Such as %d/%m/%Y."),
        "encoding": (str, "E", "Such as latin-1. UTF-8 by default."),
    },
}
_WITHOUT_OPPOSITE = ("resume", "overwrite", "include_seen", "exact")


class Flag(click.Option):
    """An option under a heading. It is None unless it is given, so that a job file can set it."""

    def __init__(self, group: str, name: str, required: bool = False) -> None:
        kind, placeholder, text = _FLAGS[group][name]
        self.group, dashed = group, name.replace("_", "-")
        spelling = f"--{dashed}"
        how: dict[str, Any] = {"type": str if kind == list[str] else kind}
        if kind is bool:
            spelling += "" if name in _WITHOUT_OPPOSITE else f"/--no-{dashed}"
            how = {"is_flag": True, "default": None}
        how |= {"metavar": placeholder or None, "multiple": kind == list[str], "help": text}
        super().__init__([spelling], required=required, **how)


class GroupedCommand(click.Command):
    """A command whose help lists its flags under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        by_group = groupby(self.get_params(ctx), lambda option: getattr(option, "group", "Options"))
        for group, options in by_group:
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(group):
                    formatter.write_dl(rows)


def flags_of(*groups: str, required: Collection[str] = ()) -> list[click.Parameter]:
    return [Flag(group, name, name in required) for group in groups for name in _FLAGS[group]]


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were on the command line."""
    found = {name: value for name, value in flags.items() if value not in (None, ())}
    if "names" in found:
        found["names"] = [name.strip() for name in found["names"].split(",")]
    return found
