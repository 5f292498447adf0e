"""Starts the engine that a saved model runs on. Ray is imported only if it is used."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabray.cluster.session import is_in_cluster, ray_session
from tabray.engine.local import LocalEngine
from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.logs import logger
from tabray.machine.hardware import Hardware, using
from tabray.models.folder import MANIFEST_FILE
from tabray.storage import Location
from tabray.table.shards import Sharded

if TYPE_CHECKING:
    from tabray.cluster.engine import RayEngine
    from tabray.config.prediction import EngineChoice


def joins_a_cluster(choice: "EngineChoice") -> bool:
    return choice != "local" and is_in_cluster()


@contextmanager
def predicting_engine(choice: "EngineChoice", activity: str) -> Iterator[Engine]:
    """The engine that `--engine` names: by default Ray, if the command runs in a cluster."""
    if choice == "ray" or joins_a_cluster(choice):
        logger.info(f"{activity} on Ray Data")
        with _on_ray() as engine:
            yield engine
    else:
        yield LocalEngine()


@contextmanager
def open_dataset(
    dataset: Any, model: Location, hardware: Hardware
) -> Iterator[tuple[Sharded, Engine]]:
    """A Ray Dataset as a table, with the engine of its Ray if the nodes can open the model."""
    from tabray.cluster.data import as_sharded

    table = as_sharded(dataset)
    with using(hardware, on_a_cluster=True), _on_ray() as on_ray:
        engine: Engine = on_ray
        try:
            if isinstance(model, Path):
                on_ray.check_sees(model / MANIFEST_FILE, f"Not every node can see {model}")
        except InputError as error:
            warnings.warn(f"{error}, so this process predicts alone.", stacklevel=1)
            engine = LocalEngine()
        yield table, engine


@contextmanager
def _on_ray() -> Iterator["RayEngine"]:
    with ray_session():
        from tabray.cluster.engine import connect

        with connect(Path()) as engine:  # it trains nothing, so it stores nothing there
            yield engine
