"""Does an embedding network beat CatBoost on this table, and with which settings?"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabray.errors import InputError
from tabray.machine.spinning import shorten_spins

if TYPE_CHECKING:
    from tabray.api import fit, search
    from tabray.estimators import TabrayClassifier, TabrayRegressor
    from tabray.models.model import Model

__all__ = ["InputError", "TabrayClassifier", "TabrayRegressor", "fit", "load", "search"]

shorten_spins()  # before torch loads

# Imported on first use: torch takes seconds, and `tabray --help` has no need of it.
_MODULES = {"fit": "api", "search": "api"}
_MODULES |= {"TabrayClassifier": "estimators", "TabrayRegressor": "estimators"}


def load(run: str | Path) -> "Model":
    """Open a run, or the `model` folder of one, for prediction. Needs no Ray."""
    from tabray.cluster.predicting import open_dataset
    from tabray.models.model import Model

    return Model(run, open_dataset)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("tabray")
    if name not in _MODULES:
        raise AttributeError(f"module 'tabray' has no attribute {name!r}")
    return getattr(import_module(f"tabray.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
