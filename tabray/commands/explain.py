"""`tabray explain`: writes each row's Shapley values, in the way that `predict` writes scores."""

from functools import partial

from tabray.commands.predict import write_outputs
from tabray.config.prediction import Prediction
from tabray.models.explainer import Explainer


def explain(wanted: Prediction) -> None:
    make = partial(Explainer, model=wanted.model, keep=wanted.keep, csv=wanted.csv)
    write_outputs(wanted, lambda saved: make)
