"""An MLflow flavor: a model's own files, with no pickle, which also load as a `pyfunc`."""

import re
import sys
from collections.abc import Sequence
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pandas as pd

from tabray.api.loaded import LoadedModel, load
from tabray.api.results import Run
from tabray.errors import InputError
from tabray.models import EXTRA_BASELINES, family_of
from tabray.models.held import own_files
from tabray.models.saved import SavedModel
from tabray.storage import copy_file

if TYPE_CHECKING:
    from mlflow.models.model import ModelInfo

FLAVOR_NAME = "tabray"
_DATA = "data/model"  # where MLflow puts a folder named `model`


def log_model(
    model: LoadedModel | Run | str | Path, name: str = "model", **options: Any
) -> "ModelInfo":
    """Log a loaded model, or that of a run, to MLflow. The result has its `model_uri`.

    `options` are MLflow's, such as `registered_model_name`, `signature` and `input_example`.
    """
    _, opened = _mlflow(), _opened(model)  # so that a mistake leaves no empty model in MLflow
    from mlflow.models import Model

    return Model.log(None, sys.modules[__name__], name=name, model=opened, **options)


def save_model(
    model: LoadedModel | Run | str | Path,
    path: str | Path,
    *,
    extra_pip_requirements: Sequence[str] = (),
    **options: Any,
) -> None:
    """Write the model to a new folder in MLflow's format. `options` are as for `log_model`."""
    mlflow, opened = _mlflow(), _opened(model)
    described = options.pop("mlflow_model", None) or mlflow.models.Model()
    described.add_flavor(FLAVOR_NAME, data=_DATA, tabray_version=version("tabray"))
    options.setdefault("pip_requirements", [*_requirements(opened.saved), *extra_pip_requirements])
    # The `tabray` that pip would fetch is another project, so the code goes with the model.
    options["code_paths"] = [str(Path(__file__).parent), *(options.get("code_paths") or ())]
    with TemporaryDirectory(prefix="tabray-") as scratch:
        for name in own_files(saved := opened.saved):
            (copy := Path(scratch, "model", name)).parent.mkdir(parents=True, exist_ok=True)
            copy_file(saved.files.verified(name), copy)
        data = str(Path(scratch, "model"))
        mlflow.pyfunc.save_model(
            str(path), loader_module=__name__, data_path=data, mlflow_model=described, **options
        )


def load_model(model_uri: str | Path) -> LoadedModel:
    """Open a model from MLflow, such as `models:/NAME/VERSION`. It runs no code from there."""
    with TemporaryDirectory(prefix="tabray-") as scratch:
        folder = Path(_mlflow().artifacts.download_artifacts(str(model_uri), dst_path=scratch))
        if not (folder / _DATA).is_dir():
            raise InputError(f"{model_uri} is not a model that tabray.mlflow has logged.")
        return load(folder / _DATA)  # which outlives the folder


class _PyFunc:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model

    def get_raw_model(self) -> LoadedModel:
        return self._model

    def predict(self, data: Any) -> pd.DataFrame:
        model = self._model
        return model.recommend(data) if model.saved.manifest.lists else model.predict(data)


def _load_pyfunc(path: str) -> _PyFunc:
    """What `mlflow.pyfunc.load_model` calls."""
    return _PyFunc(load(path))


def _opened(model: LoadedModel | Run | str | Path) -> LoadedModel:
    return model if isinstance(model, LoadedModel) else load(model)


def _requirements(saved: SavedModel) -> list[str]:
    """tabray's dependencies, with the extras that this model needs, at the installed versions."""
    extras = {"", *set(map(family_of, saved.models)) & set(EXTRA_BASELINES)}
    sides = filter(None, (saved.profile, saved.profile.catalogue))
    if any(column.model for side in sides for column in side.fields.columns):
        extras.add("pretrained")
    pinned = []
    for line in requires("tabray") or ():
        name, extra = re.split(r"[^\w.-]", line)[0], re.search(r'extra == "(.*?)"', line)
        if (extra[1] if extra else "") in extras:
            pinned.append(f"{name}=={version(name).partition('+')[0]}")  # a build, such as +cpu
    return pinned


def _mlflow() -> ModuleType:
    try:
        import mlflow.pyfunc
    except ImportError as error:
        raise InputError(
            "This needs tabray's `mlflow` extra. Install it with `pip install mlflow-skinny`."
        ) from error
    return mlflow
