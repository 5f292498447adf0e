"""Quantiles and exposure: each model's loss, and its coverage or its predicted total.

    python jobs/benchmarks/amounts.py FOLDER/retail RUN --quantiles 0.1,0.5,0.9
    python jobs/benchmarks/amounts.py FOLDER/fremtpl RUN --target ClaimNb --exposure Exposure

The table's folder is laid out as workloads.py says. RUN is trained unless it is there. The figures
come from `predict`, scored by scikit-learn.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from workloads import print_header, print_row, table_flags

import tabray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("run", type=Path)
    for flag in ("--quantiles", "--exposure", "--target"):
        parser.add_argument(flag)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--rows", choices=["valid", "test"], default="test")
    options = parser.parse_args()
    flags = table_flags(options.table)
    target = options.target or flags["target"][0]
    if not (options.run / "result.json").exists():
        ignored = {*flags["ignore"], *flags["target"]} - {target, options.exposure}
        flags |= {"target": target, "ignore": sorted(ignored), "quantiles": options.quantiles}
        if options.exposure:
            flags |= {"exposure": options.exposure, "loss": "poisson"}
        tabray.fit(**flags, out=options.run, set=options.set)

    model, rows = tabray.load(options.run), pd.read_parquet(flags[options.rows])
    titles = ["Deviance for each unit of exposure", "Predicted total against the actual"]
    print_header(["Model", *(titles if options.exposure else ["Pinball loss", "Coverage"])])
    for name in ("constant", "catboost", "network", "best"):
        actual, predicted = rows[target], model.predict(rows, model=name).to_numpy().T
        if options.exposure:
            loss = mean_poisson_deviance(actual, predicted[0]) / rows[options.exposure].mean()
            print_row([name, f"{loss:.5f}", f"{predicted.sum() / actual.sum() - 1:+.2%}"])
        else:
            levels = zip(predicted, sorted(map(float, options.quantiles.split(","))), strict=True)
            loss = np.mean([mean_pinball_loss(actual, values, alpha=q) for values, q in levels])
            print_row([name, f"{loss:.5f}", f"{actual.between(*predicted[[0, -1]]).mean():.1%}"])


if __name__ == "__main__":
    main()
