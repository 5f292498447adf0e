"""Small updates of a model of who likes which title, against a fresh fit on the same rows.

    python jobs/benchmarks/small_updates.py FOLDER [--seeds 3] [--part test]

The table is `anime`, with a quarter of its users and a rating of 8 or more as the target. Each of
three updates brings 3,800 rows of those users, and holds out some of them itself. A last one, of
the first model, brings only new users. Every shipped model is scored on the same rows of the old
users, which no run has seen.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from workloads import print_header, print_row

import tabray

_N_UPDATES, _UPDATE_ROWS, _NEW_USERS = 3, 3800, 250


def losses(table: Path, part: str, seed: int, runs: Path) -> list[float]:
    about = json.loads((table / "about.json").read_text())
    kinds = {kind: about[kind] for kind in ("categorical", "numeric")}
    train, held_out = (
        rows[[*kinds["categorical"], *kinds["numeric"]]].assign(liked=rows["rating"] >= 8)
        for rows in (pd.read_parquet(table / f"{name}.parquet") for name in ("train", part))
    )
    users = np.random.default_rng(seed).permutation(train["user_id"].unique())
    old, new = users[: len(users) // 4], users[-_NEW_USERS:]
    rows = train[train["user_id"].isin(old)].sample(frac=1, random_state=seed, ignore_index=True)
    held_out, n_first = (
        held_out[held_out["user_id"].isin(old)],
        len(rows) - _N_UPDATES * _UPDATE_ROWS,
    )

    def updated(run: str, name: str, more: pd.DataFrame) -> str:
        more.to_parquet(data := runs / f"{name}.parquet", index=False)
        command = [sys.executable, "-m", "tabray", "update", run, str(data), f"--out={runs / name}"]
        subprocess.run(command, stdout=sys.stderr, check=True)
        return str(runs / name)

    first, fresh = (
        tabray.fit(given, target="liked", seed=seed, out=runs / name, quiet=True, **kinds).path
        for name, given in (("first", rows[:n_first]), ("fresh", rows))
    )
    chain = [first]
    for start in range(n_first, len(rows), _UPDATE_ROWS):
        chain.append(updated(chain[-1], f"from-{start}", rows[start : start + _UPDATE_ROWS]))
    with_new_users = updated(first, "new-users", train[train["user_id"].isin(new)])
    return [
        log_loss(held_out["liked"], tabray.load(run).predict(held_out).iloc[:, -1])
        for run in (*chain, fresh, with_new_users)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", choices=["valid", "test"], default="test")
    options = parser.parse_args()
    updates = [f"Update {number + 1}" for number in range(_N_UPDATES)]
    print_header(["Seed", "First fit", *updates, "Fresh fit", "New users", "Share of the gain"])
    for seed in range(options.seeds):
        with TemporaryDirectory() as scratch:
            by_run = losses(options.folder / "anime", options.part, seed, Path(scratch))
        share = (by_run[0] - by_run[_N_UPDATES]) / (by_run[0] - by_run[-2])
        print_row([seed, *(f"{loss:.4f}" for loss in by_run), f"{share:.0%}"])


if __name__ == "__main__":
    main()
