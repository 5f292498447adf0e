"""Objectives: what the models minimise, and what their raw scores mean."""

from tabray.objectives.base import Objective
from tabray.registry import Registry

# What `--loss` takes, for a regression. A target with classes has the objective of its task.
LOSSES = Registry[type[Objective]](
    rmse="tabray.objectives.regression:Rmse",
    mae="tabray.objectives.regression:Mae",
    poisson="tabray.objectives.regression:Poisson",
    tweedie="tabray.objectives.regression:Tweedie",
    quantile="tabray.objectives.quantile:Quantile",
)
