"""Does an embedding network beat CatBoost on this table, and with which settings?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tabray.errors import InputError
from tabray.machine.spinning import shorten_spins

if TYPE_CHECKING:
    from tabray.api import Run, evaluate, fit, load, profile, search, update
    from tabray.estimators import TabrayClassifier, TabrayRegressor

__all__ = [
    "InputError",
    "Run",
    "TabrayClassifier",
    "TabrayRegressor",
    "evaluate",
    "fit",
    "load",
    "profile",
    "search",
    "update",
]

shorten_spins()  # before torch loads


def __getattr__(name: str) -> Any:
    """Imports on first use: torch takes seconds, and `tabray --help` has no need of it."""
    if name == "__version__":
        from importlib.metadata import version

        return version("tabray")
    if name == "mlflow":
        return import_module("tabray.mlflow")
    if name not in __all__:
        raise AttributeError(f"module 'tabray' has no attribute {name!r}")
    module = "estimators" if name.startswith("Tabray") else "api"
    return getattr(import_module(f"tabray.{module}"), name)


def __dir__() -> list[str]:
    return __all__
