"""Ranking and recommending on public tables, each in one run.

python jobs/benchmarks/ranking.py DATA OUT [NAME ...] [KEY=VALUE ...]

The names are anime_log, retail_log, grocery_log and anime_query. The settings are for the last.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from workloads import print_header, print_row, run_command, scores_on, table_flags

from tabray.scoring.verdict import paired_difference

PARTS = {"data": "train", "valid": "valid", "test": "test"}


def anime_log(data: Path, out: Path) -> dict[str, Any]:
    """The ratings of 8 or more, in the table's own split."""
    for part in PARTS.values():
        ratings = pd.read_parquet(data / "anime" / f"{part}.parquet")
        ratings.query("rating >= 8").drop(columns="rating").to_parquet(out / f"{part}.parquet")
    paths = {key: str(out / f"{part}.parquet") for key, part in PARTS.items()}
    return paths | {"user": "user_id", "item": "anime_id"}


def retail_log(data: Path, out: Path) -> dict[str, Any]:
    log = pd.read_parquet(data / "retail_log" / "log.parquet")
    return by_time(log, out, "CustomerID", "StockCode", "InvoiceDate")


def grocery_log(data: Path, out: Path) -> dict[str, Any]:
    """Which types of product each household buys. No default was chosen on this log."""
    log = pd.concat(pd.read_parquet(data / "grocery" / f"{p}.parquet") for p in PARTS.values())
    columns = ["household_id", "product_type", "transaction_timestamp"]
    return by_time(log[columns], out, *columns)


def by_time(log: pd.DataFrame, out: Path, user: str, item: str, time: str) -> dict[str, Any]:
    log.to_parquet(out / "log.parquet", index=False)
    valid_from, test_from = map(str, log[time].quantile([0.8, 0.9], interpolation="lower"))
    roles = {"user": user, "item": item, "time": time}
    return {
        "data": str(out / "log.parquet"),
        "valid_from": valid_from,
        "test_from": test_from,
    } | roles


def compare_on_log(name: str, data: Path, out: Path) -> None:
    result = run_command("fit", LOGS[name](data, out), out / name)
    (found,) = result["targets"].values()
    print_header([name, "Validation", "Test", "Known", "Recall", "Coverage", "CPU seconds"])
    for model, metrics in found["metrics"].items():
        figures = [found["valid"][model], found["test"][model]]
        figures += [metrics[key] for key in ("known", "recall@10", "coverage")]
        mark = " (shipped)" * (model == found["shipped"])
        print_row(
            [model + mark, *(f"{f:.4f}" for f in figures), round(result["cpu_seconds"][model])]
        )
    lead = ", ".join(f"{key} {value:+.4f}" for key, value in found["difference"].items())
    print(f"The network against {found['baseline']}: {lead}\n", flush=True)


def compare_on_queries(data: Path, out: Path, *sets: str) -> None:
    flags = table_flags(data / "anime") | dict(each.split("=") for each in sets)
    result = run_command("fit", flags | {"query": "user_id"}, out / "query")
    run_command("fit", flags | {"baseline": False}, out / "rmse")
    truth, listwise = scores_on(out / "query", flags["test"], "network")
    others = {"CatBoost's ranker": scores_on(out / "query", flags["test"], "catboost")[1]}
    others["RMSE network"] = scores_on(out / "rmse", flags["test"], "network")[1]
    others["constant"] = np.zeros_like(listwise)
    print_header(["anime_query", "NDCG@10", "MRR", "GAUC", "The network's lead"])
    for name, scores in {"network": listwise, **others}.items():
        lead = -paired_difference(replace(truth, groups=truth.queries), listwise, scores)
        figures = (f"{value:.4f}" for value in truth.measure(scores).values())
        interval = f"{lead.mean:+.4f} ({lead.low:+.4f} to {lead.high:+.4f})"
        print_row([name, *figures, interval * (name != "network")])
    print(result["cpu_seconds"], *result["targets"]["rating"]["notes"])


LOGS = {each.__name__: each for each in (anime_log, retail_log, grocery_log)}

if __name__ == "__main__":
    data, out = Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute()
    out.mkdir(parents=True, exist_ok=True)
    sets = [word for word in sys.argv[3:] if "=" in word]
    for name in [word for word in sys.argv[3:] if word not in sets] or [*LOGS, "anime_query"]:
        if name in LOGS:
            compare_on_log(name, data, out)
        else:
            compare_on_queries(data, out, *sets)
