"""The model families, and the saved model that holds one model of each."""

import re
from typing import TYPE_CHECKING, Any

from tabray.registry import Registry

if TYPE_CHECKING:
    from tabray.models.family import Family
    from tabray.models.recommenders.family import LogFamily

# A name is the family's folder in `model/`, its key in `result.json`, and what `--model` takes.
FAMILIES: "Registry[Family[Any]]" = Registry(
    network="tabray.models.network.family:NETWORK",
    catboost="tabray.models.catboost.family:CATBOOST",
    lightgbm="tabray.models.lightgbm.family:LIGHTGBM",
)
BASELINES = tuple(name for name in FAMILIES if name != "network")
EXTRA_BASELINES = tuple(name for name in BASELINES if name != "catboost")
# Those that learn from a log of positives, the simplest first.
LOG_FAMILIES: "Registry[LogFamily[Any]]" = Registry(
    popularity="tabray.models.recommenders.popularity:POPULARITY",
    ials="tabray.models.recommenders.ials:IALS",
    ease="tabray.models.recommenders.ease:EASE",
    network="tabray.models.recommenders.network:TOWERS",
)
LOG_BASELINES = tuple(name for name in LOG_FAMILIES if name != "network")
DEFAULT_SUFFIX = "_default"  # of an untuned model, which a search scores and does not save
DEFAULT_CATBOOST = "catboost" + DEFAULT_SUFFIX


def family_of(model: str) -> str:
    """The family of a model such as `network`, or of an ensemble's further `network-0007`."""
    return re.sub(rf"(-[0-9]+|{DEFAULT_SUFFIX})\Z", "", model)
