"""What text, a history, semantic ids and pictures are worth.

    python jobs/benchmarks/content.py FOLDER [text history new_items pictures] [--keep RUNS]

FOLDER is laid out as workloads.py says, with `reviews` and `anime`. Intervals are paired.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from workloads import as_change, paired, print_header, print_row, run_command, table_flags

PARTS = {"data": "train", "valid": "valid", "test": "test"}


def text(folder: Path, runs: Path) -> Iterator[list[str]]:
    flags, parts = table_flags(folder / "reviews"), read_parts(folder / "reviews")
    peer = tf_idf_loss(parts, flags["text"], flags["target"][0])
    yield ["Logistic regression on TF-IDF", f"{peer:.4f}", ""]
    for name, changes in {"words": {"text_model": "none"}, "both": {}}.items():
        result = run_command("fit", flags | changes | {"baseline": False}, runs / name)
        loss = target_of(result)["test"]["network"]
        inputs = "words and pairs" if changes else "words, pairs and MiniLM"
        yield [inputs, f"{loss:.4f}", f"{loss / peer - 1:+.1%}"]


def tf_idf_loss(parts: dict[str, pd.DataFrame], columns: list[str], target: str) -> float:
    """On words and pairs, with the strength that is best on the validation rows."""
    each = [(TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), c) for c in columns]
    words = make_column_transformer(*each).fit(parts["data"][columns].fillna(""))
    x = {name: words.transform(part[columns].fillna("")) for name, part in parts.items()}

    def loss(model: Any, name: str) -> float:
        return log_loss(parts[name][target], model.predict_proba(x[name]))

    models = (LogisticRegression(C=c, max_iter=300) for c in (1, 2, 4, 8))
    fitted = (model.fit(x["data"], parts["data"][target]) for model in models)
    return loss(min(fitted, key=lambda model: loss(model, "valid")), "test")


def history(folder: Path, runs: Path) -> Iterator[list[str]]:
    """The titles that the user rated above their own mean so far, in earlier training rows."""
    parts = read_parts(folder / "anime")
    liked: dict[int, list[int]] = defaultdict(list)
    ratings: dict[int, list[float]] = defaultdict(list)
    cells = []
    for user, title, rating in parts["data"][["user_id", "anime_id", "rating"]].to_numpy():
        cells.append(liked[user][-64:])
        ratings[user].append(rating)
        if rating * len(ratings[user]) >= sum(ratings[user]):
            liked[user].append(int(title))
    for name, part in parts.items():
        part["liked"] = cells if name == "data" else [liked[user][-64:] for user in part["user_id"]]
    flags = table_flags(folder / "anime") | write_parts(parts, runs)
    yield from compare(flags, runs, {"no history": {"ignore": ["liked"]}, "history": {}})


def new_items(folder: Path, runs: Path) -> Iterator[list[str]]:
    """No title is in two parts, and only its id's encoder sees its genres, type and length."""
    rows = pd.concat(read_parts(folder / "anime").values(), ignore_index=True)
    titles = rows.drop_duplicates("anime_id").set_index("anime_id")
    about = [titles[name].astype("string").str.get_dummies(", ") for name in ("genre", "type")]
    content = pd.concat([*about, np.log1p(titles["episodes"])], axis=1).astype("f4")
    rows["about"] = list(content.loc[rows["anime_id"]].to_numpy())
    drawn = np.random.default_rng(0).choice(list(PARTS), len(titles), p=[0.7, 0.1, 0.2])
    part_of = rows["anime_id"].map(dict(zip(titles.index, drawn, strict=True)))
    columns = ["user_id", "anime_id", "about", "rating"]
    flags = write_parts({name: rows.loc[part_of == name, columns] for name in PARTS}, runs)
    flags |= {"target": ["rating"], "categorical": columns[:2], "vector.encoder": "none"}
    encoders = {name: {"columns.anime_id.encoder": name} for name in ("hash", "semantic")}
    yield from compare(flags, runs, encoders)
    flags |= {f"columns.anime_id.{key}": "none" for key in ("statistic", "cooccurrence")}
    yield from compare(flags, runs, {f"{name} alone": each for name, each in encoders.items()})


def pictures(folder: Path, runs: Path) -> Iterator[list[str]]:
    digits = load_digits()
    names = [f"{index}.png" for index in range(len(digits.images))]
    for name, pixels in zip(names, digits.images, strict=True):
        Image.fromarray((pixels * 255 / 16).astype("u1")).save(runs / name)
    pd.DataFrame({"picture": names, "digit": digits.target}).to_csv(runs / "rows.csv", index=False)
    flags = {"data": str(runs / "rows.csv"), "target": ["digit"]}
    target = target_of(run_command("fit", flags, runs / "run"))
    for model in ("network", "catboost"):
        accuracy = target["metrics"][model]["accuracy"]
        yield [model, f"{target['test'][model]:.4f}", f"accuracy {accuracy:.1%}"]


def compare(
    flags: dict[str, Any], runs: Path, pair: dict[str, dict[str, Any]]
) -> Iterator[list[str]]:
    losses = [
        target_of(run_command("fit", flags | changes | {"baseline": False}, runs / name))["test"]
        for name, changes in pair.items()
    ]
    (base, changed), (before, after) = pair, (loss["network"] for loss in losses)
    difference = paired(runs / changed, runs / base, flags["test"])
    yield [base, f"{before:.4f}", ""]
    yield [changed, f"{after:.4f}", as_change(difference, before)]


def read_parts(folder: Path) -> dict[str, pd.DataFrame]:
    return {flag: pd.read_parquet(folder / f"{name}.parquet") for flag, name in PARTS.items()}


def write_parts(parts: dict[str, pd.DataFrame], folder: Path) -> dict[str, Any]:
    for name, part in parts.items():
        part.to_parquet(folder / f"{name}.parquet", index=False)
    return {name: str(folder / f"{name}.parquet") for name in parts}


def target_of(result: dict[str, Any]) -> dict[str, Any]:
    (target,) = result["targets"].values()
    return target


def main() -> None:
    benchmarks = {each.__name__: each for each in (text, history, new_items, pictures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    options = parser.parse_args()
    print_header(["Benchmark", "Model", "Test loss", "Change (95% interval)"])
    with TemporaryDirectory() as scratch:
        for name in options.names or benchmarks:
            (runs := (options.keep or Path(scratch)) / name).mkdir(parents=True)
            for cells in benchmarks[name](options.folder, runs):
                print_row([name, *cells])


if __name__ == "__main__":
    main()
