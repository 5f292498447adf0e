"""What training leaves for the verdict and the report."""

from dataclasses import dataclass, field
from typing import Literal

from tabray.models.catboost_fit import CatBoostFit, CatBoostSettings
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
    limits: tuple[str, ...] = ()  # how it was held back, if it was
    notes: tuple[str, ...] = ()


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
    update: Literal["rejected", "ids", "fine-tuned"] | None = None  # what an update changed
    is_refitted: bool = False
    notes: tuple[str, ...] = ()

    @property
    def fits(self) -> dict[str, list[CatBoostFit]]:
        """By model. The default CatBoost is there only if another trial beat it."""
        fits = {"catboost": self.catboost.fits} if self.catboost else {}
        if self.default_catboost and self.default_catboost != self.catboost:
            return {DEFAULT_CATBOOST: self.default_catboost.fits, **fits}
        return fits

    def held_back(self, index: int) -> dict[str, list[str]]:
        """By side: how it was held back on the target with that index."""
        names = {"catboost": "CatBoost", DEFAULT_CATBOOST: "The default CatBoost"}
        of_catboost = [
            f"{names[model]} was held back: {limit}."
            for model, fits in reversed(self.fits.items())
            for limit in fits[index].limits
        ]
        return {"catboost": of_catboost, "network": list(self.network.limits)}
