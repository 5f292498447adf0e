"""Ten items for each of many users from a large catalogue: the time, and the exact lists' share.

python jobs/benchmarks/lists.py OUT [N_USERS N_ITEMS]
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import print_header, print_row, run_command

N_KINDS, N_TASTES, N_EVENTS, N_COMPARED = 1000, 3, 25, 2000


def write_log(folder: Path, n_users: int, n_items: int) -> None:
    """Each user draws from a few kinds of item. Both kinds and items differ in popularity."""
    rng = np.random.default_rng(0)
    tastes = (N_KINDS * rng.random((n_users, N_TASTES)) ** 2).astype(int)
    users = np.arange(n_users).repeat(N_EVENTS)
    kinds = tastes[users, rng.integers(N_TASTES, size=len(users))]
    items = kinds + N_KINDS * (n_items // N_KINDS * rng.random(len(users)) ** 2).astype(int)
    folder.mkdir(parents=True)
    pd.DataFrame({"user": users, "item": items}).to_parquet(folder / "log.parquet")
    catalogue = pd.DataFrame({"item": range(n_items), "kind": np.arange(n_items) % N_KINDS})
    catalogue.to_parquet(folder / "items.parquet")
    for name, count in (("all", n_users), ("some", min(n_users, N_COMPARED))):
        pd.DataFrame({"user": range(count)}).to_parquet(folder / f"{name}.parquet")


def recommend(folder: Path, users: str, *flags: str) -> tuple[float, pd.DataFrame]:
    """The whole command's seconds, and its lists."""
    arguments = [
        folder / "run",
        folder / f"{users}.parquet",
        "--out",
        out := folder / "lists.parquet",
    ]
    started = time.monotonic()
    command = [sys.executable, "-m", "tabray", "recommend", *map(str, arguments), "--overwrite"]
    subprocess.run([*command, *flags], check=True)
    return time.monotonic() - started, pd.read_parquet(out)


def main(folder: Path, n_users: int = 100_000, n_items: int = 1_000_000) -> None:
    if not (folder / "run" / "result.json").exists():
        write_log(folder, n_users, n_items)
        settings = {"data": str(folder / "log.parquet"), "items": str(folder / "items.parquet")}
        settings |= {"user": "user", "item": "item", "categorical": "kind", "ials.max_seconds": "0"}
        run_command("fit", settings, folder / "run")
    print_header(["Model", "Seconds", f"Seconds for {N_COMPARED:,} exact lists", "Share of those"])
    for model in ("network", "ials"):
        seconds, lists = recommend(folder, "all", f"--model={model}")
        exact_seconds, exact = recommend(folder, "some", f"--model={model}", "--exact")
        share = len(exact.merge(lists, on=["user", "item"])) / len(exact)
        print_row([model, f"{seconds:.0f}", f"{exact_seconds:.0f}", f"{share:.1%}"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
