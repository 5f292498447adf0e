"""The verdict, as the terminal shows it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabray.report.findings import tabulate

_NAMES = {"constant": "constant", "catboost": "CatBoost", "network": "network", "blend": "blend"}
_SIDE_METRICS = {"auc": "AUC", "accuracy": "accuracy", "mae": "MAE"}


def describe_result(result: Mapping[str, Any], path: Path) -> str:
    sections = [_describe_target(name, target) for name, target in result["targets"].items()]
    costs = [f"{_NAMES[side]} {seconds:,.0f} s" for side, seconds in result["cpu_seconds"].items()]
    trials = f" The network's includes {result['trials']} trials." if result["trials"] else ""
    sections.append(f"CPU time: {', '.join(costs)}.{trials}\nReport: {path}")
    return "\n\n".join(sections)


def _describe_target(name: str, target: Mapping[str, Any]) -> str:
    shown = [key for key in _SIDE_METRICS if key in target["metrics"]["network"]]
    rows = [["", f"test {target['metric']}", *(_SIDE_METRICS[key] for key in shown), ""]]
    for model, loss in target["test"].items():
        metrics = [f"{target['metrics'][model][key]:#.4g}" for key in shown]
        mark = "<- shipped, chosen on the validation rows" if model == target["shipped"] else ""
        rows.append([_NAMES[model], f"{loss:#.5g}", *metrics, mark])
    return "\n".join([f"{name}: {_verdict(target)}", *target["notes"], tabulate(rows)])


def _verdict(target: Mapping[str, Any]) -> str:
    if target["verdict"] is None:
        return "no verdict, as CatBoost was not run."
    mean, low, high = (
        100 * target["difference"][key] / (target["test"]["catboost"] or 1)
        for key in ("mean", "low", "high")
    )
    headline = {
        "network": "the network beats CatBoost",
        "catboost": "CatBoost beats the network",
        "tie": "the network and CatBoost tie",
    }[target["verdict"]]
    return (
        f"{headline}. The network's {target['metric']} is {mean:+.1f}% against CatBoost's "
        f"(95% interval {low:+.1f}% to {high:+.1f}%)."
    )
