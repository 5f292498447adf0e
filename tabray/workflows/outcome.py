"""What training leaves for the verdict and the report."""

from dataclasses import dataclass, field

from tabray.models.catboost_fit import CatBoostFit, CatBoostSettings
from tabray.report.result import Before
from tabray.training.history import Evaluation
from tabray.training.recipe import Recipe
from tabray.tuning.records import Record
from tabray.tuning.sizes import Cut

DEFAULT_CATBOOST = "catboost_default"  # its folder beside the model's own, until it is scored


@dataclass(frozen=True)
class TrainedNetwork:
    recipe: Recipe
    history: list[Evaluation]
    importances: dict[str, float]  # see `Probe.importances`
    notes: tuple[str, ...] = ()  # whatever makes the comparison less than fair


@dataclass(frozen=True)
class TrainedCatBoost:
    settings: CatBoostSettings
    fits: list[CatBoostFit]  # one for each target


@dataclass(frozen=True)
class Outcome:
    """Every model named here is in the work folder's `model`."""

    network: TrainedNetwork
    catboost: TrainedCatBoost | None  # tuned, after a search
    cpu_seconds: dict[str, float]  # by side
    default_catboost: TrainedCatBoost | None = None  # after a search, even if it is the best
    trials: list[Record] = field(default_factory=list)  # both sides', in order within each
    winners: dict[str, int] = field(default_factory=dict)  # each side's trial number
    front: list[Cut] = field(default_factory=list)  # estimated, if sizes were learned
    before: list[Before] = field(default_factory=list)  # for each target, after an update
