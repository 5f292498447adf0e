"""Whether a search finds what each column of a generated table needs.

    python jobs/benchmarks/column_choices.py [--seeds 5] [--trials 6]

A seed draws the table and seeds the search. A choice counts if the best network has it.
"""

import argparse
from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from workloads import print_header, print_row

import tabray

_RANK, _N_USERS = 24, 100


def four_kinds_of_columns(n_rows: int, seed: int) -> pd.DataFrame:
    """Users' tastes need a wide embedding, and a seller's size is in its statistic.

    `noise` tells nothing, and hosts and guests are the same players, with few rows in each role.
    """
    rng, n_players = np.random.default_rng(seed), n_rows // 8
    sizes = {"user": _N_USERS, "item": _N_USERS, "noise": n_rows // 10}
    sizes |= {"host": n_players, "guest": n_players}
    ids = {name: rng.integers(size, size=n_rows) for name, size in sizes.items()}
    ids["seller"] = (n_rows // 10 * rng.random(n_rows) ** 2).astype(int)
    (tastes, traits), strength = rng.normal(size=(2, _N_USERS, _RANK)), rng.normal(size=n_players)
    score = 1.5 * np.vecdot(tastes[ids["user"]], traits[ids["item"]]) / _RANK**0.5
    score += strength[ids["host"]] - strength[ids["guest"]]
    score += 0.7 * np.log(np.bincount(ids["seller"])[ids["seller"]])
    prefixes = {"host": "player", "guest": "player"}
    named = {name: [f"{prefixes.get(name, name)}{i}" for i in ids[name]] for name in ids}
    return pd.DataFrame({**named, "score": score + 0.5 * rng.normal(size=n_rows)})


def findings(columns: Mapping[str, Mapping[str, Any]]) -> dict[str, bool]:
    seller, noise = columns["seller"], columns["noise"]
    return {
        "Wide embedding": min(columns[name]["dim"] for name in ("user", "item")) > 16,
        "Only a statistic": seller["encoder"] == "none" and seller["statistic"] != "none",
        "Nothing": noise["encoder"] == noise["statistic"] == "none" and not noise["aggregates"],
        "Shared ids": any("shares" in columns[name]["aggregates"] for name in ("host", "guest")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--rows", type=int, default=60_000)
    options = parser.parse_args()
    for seed in range(options.seeds):
        with TemporaryDirectory() as out:
            flags = {"out": out, "seed": seed, "trials": options.trials, "baseline": False}
            result = tabray.search(
                four_kinds_of_columns(options.rows, seed), target="score", **flags
            ).result
        found, gain = findings(result["columns"]), result["search"]["gain"]
        if not seed:
            print_header(["Seed", *found, "Gain over the defaults"])
        print_row(
            [
                seed,
                *("yes" if each else "no" for each in found.values()),
                f"{gain['mean'] / gain['defaults']:.1%}",
            ]
        )


if __name__ == "__main__":
    main()
