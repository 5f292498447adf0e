"""Does an embedding network beat CatBoost on this table, and with which settings?"""

from pathlib import Path
from typing import TYPE_CHECKING

from tabray.errors import InputError

if TYPE_CHECKING:
    from tabray.models.model import Model

__all__ = ["InputError", "load"]


def load(run: str | Path) -> "Model":
    """Open a run, or the `model` folder of one, for prediction. Needs no Ray."""
    from tabray.models.model import Model  # torch takes seconds, and `tabray --help` has no need

    return Model(run)
