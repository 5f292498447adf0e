"""Trains one model of each family."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, cast

from tabray.models import DEFAULT_CATBOOST, DEFAULT_SUFFIX, EXTRA_BASELINES, FAMILIES
from tabray.models.family import Trained
from tabray.models.network.family import TrainedNetwork
from tabray.models.saved import SavedModel
from tabray.models.trees.family import TrainedTrees
from tabray.pipeline.run import RunContext
from tabray.pipeline.settings import ModelSettings
from tabray.preprocess.encode import PreparedTable


@dataclass(frozen=True)
class TrainedModels:
    """A run's models by name: one of each family, and any others that a search added."""

    by_name: dict[str, Trained]
    ensemble: tuple[str, ...] = ()  # the models to blend, if not one of each family
    defaults: dict[str, str] = field(default_factory=dict)  # by family, its untuned model's name
    ships_blend: bool | None = None  # if a search has decided that, and not left it to the gate
    cut_short: dict[str, str] = field(default_factory=dict)  # by family, how its search was

    @property
    def saved(self) -> dict[str, Trained]:
        return {n: model for n, model in self.by_name.items() if not n.endswith(DEFAULT_SUFFIX)}

    def without(self, names: Collection[str]) -> "TrainedModels":
        kept = {name: model for name, model in self.by_name.items() if name not in names}
        return replace(self, by_name=kept, ensemble=tuple(n for n in self.ensemble if n in kept))

    @property
    def network(self) -> TrainedNetwork:
        return cast(TrainedNetwork, self.by_name["network"])

    @property
    def by_family(self) -> dict[str, Trained]:
        return {name: model for name, model in self.by_name.items() if name in FAMILIES}

    @property
    def baselines(self) -> dict[str, Any]:
        """The settings of each baseline that was trained."""
        return {name: model.settings for name, model in self.by_family.items() if name != "network"}

    @property
    def trees(self) -> dict[str, TrainedTrees]:
        """The boosted trees. The default CatBoost is among them only if another trial beat it."""
        trees = {name: m for name, m in self.by_family.items() if isinstance(m, TrainedTrees)}
        if isinstance(default := self.by_name.get(DEFAULT_CATBOOST), TrainedTrees):
            best = trees["catboost"]
            if (default.settings, default.fits) != (best.settings, best.fits):
                return {DEFAULT_CATBOOST: default, **trees}
        return trees

    def caps(self, target: int) -> set[str]:
        """The settings that held CatBoost back on that target."""
        compared = (model for name, model in self.trees.items() if name not in EXTRA_BASELINES)
        return {cap for trees in compared for cap in trees.fits[target].caps}

    def held_back(self, target: int) -> dict[str, list[str]]:
        """How each family's training was cut short on that target, the network's last."""
        reasons = {name: model.held_back(target) for name, model in self.by_family.items()}
        if default := self.trees.get(DEFAULT_CATBOOST):
            reasons["catboost"] += default.held_back(target)
        for family, reason in self.cut_short.items():
            reasons[family].append(reason)
        reasons["network"] = reasons.pop("network")
        return reasons


def train_models(
    run: RunContext,
    table: PreparedTable,
    settings: ModelSettings,
    earlier: SavedModel | None = None,
) -> TrainedModels:
    """Trains and saves each family's model. In an update it goes on from the `earlier` one."""
    models = {}
    for name in run.job.options.families:
        models[name] = FAMILIES[name].fit(run.task(table, name, earlier), settings.of(name))
        run.cpu.charge(name)  # the network comes first, and so bears all of the preprocessing
    return TrainedModels(models)
