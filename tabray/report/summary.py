"""The verdict in words, for the terminal and the page."""

from collections.abc import Mapping
from typing import Any

from tabray.models import FAMILIES, LOG_FAMILIES
from tabray.report.table_summary import tabulate
from tabray.scoring.metrics import INTERVAL_COVERAGE, METRICS, is_higher_better, metric_title
from tabray.storage import Location

NAMES = {"constant": "constant", "blend": "blend"} | {n: f.title for n, f in FAMILIES.items()}
NAMES |= {name: family.title for name, family in LOG_FAMILIES.items()}
_AFTER_TUNING = {"catboost": "tuned CatBoost", "catboost_default": "default CatBoost"}

Document = Mapping[str, Any]  # `result.json`, or one of its targets


def describe_result(result: Document, path: Location) -> str:
    sections = []
    for name, target in result["targets"].items():
        sections.append(describe_target(name, target))
        if "folds" in result:
            sections.append(tabulate(fold_table(result, name)))
    if "search" in result:
        lines = (f"{winners(result)} {gain(result)}".strip(), result["search"]["next"])
        sections.append("\n".join(lines))
    return "\n\n".join([*sections, f"{cost(result)}\nReport: {path}"])


def describe_targets(result: Document) -> str:
    return "\n\n".join(describe_target(*named) for named in result["targets"].items())


def digits(value: float, n_digits: int) -> str:
    """The value with so many significant digits, zeros too."""
    return f"{value:#.{n_digits}g}".removesuffix(".")


def winners(result: Document) -> str:
    """Each family's best trial, and the size of a shipped ensemble."""
    search = result["search"]
    best = [
        f"the best {NAMES[name]} is trial {n}" for name, (n, *_) in search["best_trials"].items()
    ]
    n_shipped = sum(trial["weight"] > 0 for trial in search["trials"])
    blended = f" The shipped blend is of {n_shipped} trials." * (n_shipped > 1)
    return f"T{', and '.join(best)[1:]}.{blended}"


def gain(result: Document) -> str:
    if not (found := result["search"]["gain"]):
        return ""
    name, target = next(iter(result["targets"].items()))
    mean, low, high = (
        100 * found[key] / (found["defaults"] or 1) for key in ("mean", "low", "high")
    )
    of_target = f" for {name}" * (len(result["targets"]) > 1)
    return (
        f"Against the defaults, what is shipped{of_target} gains {mean:+.2f}% in test "
        f"{target['metric']} (95% interval {low:+.2f}% to {high:+.2f}%)."
    )


def headline(target: Document) -> str:
    if (verdict := target["verdict"]) and not target["conclusive"]:
        return "there is no verdict yet"
    baseline = baseline_title(target)
    headlines = {
        "network": f"the network beats {baseline}",
        "tie": f"the network and {baseline} tie",
        None: f"no verdict, as {baseline} was not run",
    }
    return headlines.get(verdict, f"{baseline} beats the network")


def baseline_title(target: Document) -> str:
    return NAMES[target["baseline"]]


def remarks(target: Document) -> list[str]:
    """Why there is no verdict, then the other notes."""
    caveats = target["caveats"] if target["verdict"] else ()
    return list(dict.fromkeys([*caveats, *_coverage(target), *target["notes"]]))


def _coverage(target: Document) -> list[str]:
    if (share := target["metrics"].get(target["shipped"], {}).get(INTERVAL_COVERAGE)) is None:
        return []
    low, *_, high = (100 * level for level in target["quantiles"])
    return [
        f"The shipped model's {low:g}% to {high:g}% range covers {share:.1%} of these rows, and "
        f"should cover {high - low:g}%."
    ]


def relative_difference(target: Document) -> list[float]:
    """The mean difference and the ends of its interval, in percent of the baseline's figure."""
    base = target["test"][target["baseline"]] or 1
    return [100 * target["difference"][key] / base for key in ("mean", "low", "high")]


def comparison(target: Document) -> str:
    if target["verdict"] is None:
        return ""
    mean, low, high = relative_difference(target)
    opening = "The" if target["conclusive"] else "So far, the"
    return (
        f"{opening} network's {target['metric']} is {mean:+.1f}% against "
        f"{baseline_title(target)}'s (95% interval {low:+.1f}% to {high:+.1f}%)."
    )


def cost(result: Document) -> str:
    n_trials = {name: result.get(f"{name}_trials") for name in NAMES}
    n_trials["network"] = result["trials"]
    costs = [
        f"{NAMES[name]} {seconds:,.0f} s"
        + (f" with {n:,} trial{'s' * (n > 1)}" if (n := n_trials[name]) else "")
        for name, seconds in result["cpu_seconds"].items()
    ]
    return f"CPU time: {', '.join(costs)}."


def model_names(target: Document) -> dict[str, str]:
    if "catboost_default" not in target["test"]:
        return NAMES
    return NAMES | _AFTER_TUNING | ({} if _is_tuned(target) else {"catboost": "default CatBoost"})


def _is_tuned(target: Document) -> bool:
    return target["test"].get("catboost_default") != target["test"].get("catboost")


def score_table(target: Document) -> tuple[list[str], dict[str, list[str]], list[str | None]]:
    """The headings, each model's figures on the test rows, and each column's best figure."""
    shown = [k for k in target["metrics"]["network"] if k not in (target["metric"], "actual_mean")]
    figures = {
        model: [digits(loss, 5), *(digits(target["metrics"][model][key], 4) for key in shown)]
        for model, loss in target["test"].items()
        if model != "catboost_default" or _is_tuned(target)
    }
    directions = map(_direction, [target["metric"], *shown])
    best = [
        better and (min if better == "lower" else max)(column, key=float)
        for better, *column in zip(directions, *figures.values(), strict=True)
    ]
    return [f"test {target['metric']}", *map(metric_title, shown)], figures, best


def _direction(metric: str) -> str | None:
    if metric == INTERVAL_COVERAGE or (metric in METRICS and not METRICS[metric].better):
        return None
    return "higher" if is_higher_better(metric) else "lower"


def actual_means(target: Document) -> list[str]:
    """The row of `score_table` that has the actual mean under the predicted ones, if any."""
    if (mean := target["metrics"]["network"].get("actual_mean")) is None:
        return []
    beside = METRICS["predicted_mean"].title
    return [digits(mean, 4) if heading == beside else "" for heading in score_table(target)[0]]


def fold_table(result: Document, name: str) -> list[list[str]]:
    """The headings, and a row for each fold, of the target of that name."""
    rows = []
    for number, fold in enumerate(result["folds"], 1):
        target, cells = fold["targets"][name], {"fold": str(number)}
        if fold["test_times"]:
            cells["tested on"] = " to ".join(fold["test_times"])
        cells["test rows"] = f"{fold['rows']['test']:,}"
        compared = [model for model in ("network", "catboost") if model in target["test"]]
        # A fold goes by its loss if its rows leave --metric undefined.
        other = f" {target['metric']}" * (target["metric"] != result["targets"][name]["metric"])
        cells |= {NAMES[model]: digits(target["test"][model], 5) + other for model in compared}
        if verdict := target["verdict"]:
            cells["difference"] = "{:+.1f}% ({:+.1f}% to {:+.1f}%)".format(
                *relative_difference(target)
            )
            cells["verdict"] = NAMES.get(verdict, verdict) if target["conclusive"] else "none yet"
        rows.append(cells)
    return [list(rows[-1]), *([row.get(heading, "") for heading in rows[-1]] for row in rows)]


def describe_target(name: str, target: Document) -> str:
    headings, figures, _ = score_table(target)
    rows = [["", *headings, ""]]
    for model, row in figures.items():
        mark = "<- shipped, chosen on the validation rows" if model == target["shipped"] else ""
        rows.append([model_names(target)[model], *row, mark])
    verdict = f"{name}: {headline(target)}. {comparison(target)}".rstrip()
    if actual := actual_means(target):
        rows.append(["actual", *actual, ""])
    return "\n".join([verdict, *remarks(target), tabulate(rows)])
