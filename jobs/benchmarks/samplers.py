"""tabray's sampler against Optuna's TPE and GP samplers, with the same starts and trials.

    python jobs/benchmarks/samplers.py FOLDER TABLE ... [--trials 16] [--seeds 3] [--set K=V]

All begin with the defaults, screening and two settings of the portfolio, and prune alike.
"""

import argparse
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from workloads import print_header, print_row, table_flags

import tabray
from tabray.cluster.session import ray_session

SPACE = Path(__file__).parents[2] / "search_spaces" / "default.yaml"


def losses(
    table: Path, sampler: str, n_trials: int, seed: int, sets: list[str]
) -> tuple[float, float, float]:
    """The best network's on the validation and the test rows, and the shipped model's test loss."""
    with TemporaryDirectory() as scratch:
        space = Path(scratch) / "space.yaml"
        settings = yaml.safe_load(SPACE.read_text())
        settings["search"] |= {"sampler": sampler, "portfolio": 2}
        space.write_text(yaml.safe_dump(settings, sort_keys=False))
        flags: dict[str, Any] = {"space": space, "trials": n_trials, "seed": seed}
        flags |= {"baseline": False, "out": f"{scratch}/run", "set": sets}
        result = tabray.search(**table_flags(table), **flags, quiet=True).result
    (target,) = result["targets"].values()
    return target["valid"]["network"], target["test"]["network"], target["test"][target["shipped"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="as tabray's, for both")
    options = parser.parse_args()
    print_header(
        ["Table", "Sampler", "Best network: validation", "Its test loss", "Shipped: test loss"]
    )
    with ray_session():
        for table in options.tables:
            for sampler in ("structured", "tpe", "gp"):
                folder, seeds = options.folder / table, range(options.seeds)
                runs = [
                    losses(folder, sampler, options.trials, seed, options.set) for seed in seeds
                ]
                cells = [
                    f"{mean(by_seed):.5f} ({', '.join(f'{loss:.5f}' for loss in by_seed)})"
                    for by_seed in zip(*runs, strict=True)
                ]
                print_row([table, sampler, *cells])


if __name__ == "__main__":
    main()
