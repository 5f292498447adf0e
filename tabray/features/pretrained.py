"""Text and pictures as vectors, by a pretrained model. No code of the model's own is run."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.credentials import redacted
from tabray.errors import InputError
from tabray.machine.hardware import current_device
from tabray.storage import refuse_credentials
from tabray.table.cells import Cells
from tabray.table.lists import texts
from tabray.table.pictures import as_written, open_picture, picture_sources
from tabray.table.schema import Column, naming_type

DEFAULT_MODELS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
}
_BATCH_SIZE = 16
_SAFELY = {"use_safetensors": True}

_Model = Callable[[list[Any]], np.ndarray]


def with_model(column: Column, model: str) -> Column:
    """Loads the model to learn the length of its vectors, and which revision of it that was."""
    refuse_credentials(model)
    folder = Path(model).expanduser()
    model = str(folder.absolute()) if folder.is_dir() else model
    revision = column.revision or _cached_revision(model)
    d = _load_on(current_device(), column.kind, model, revision)[1]
    return replace(column, model=model, d=d, revision=revision or _cached_revision(model))


def _cached_revision(model: str) -> str | None:
    """The commit that this machine has of a model on the Hub. A folder has none."""
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        if isinstance(file := try_to_load_from_cache(model, "config.json"), str):
            return Path(file).parent.name
    return None


def contents(column: Column, cells: Cells, folders: Sequence[str]) -> pa.Array:
    """What the model is given for each cell; null for none."""
    with naming_type(column.name, cells):
        cells = column.cleaned(cells)
        return texts(cells) if column.kind == "text" else picture_sources(cells, folders)


def encode(column: Column, values: pa.Array) -> np.ndarray:
    """The float32 vectors [n, d] of `contents`, NaN if null or unreadable. Each is made once."""
    distinct = values.dictionary_encode()
    vectors = np.full((len(distinct.dictionary) + 1, column.d), np.nan, np.float32)
    if sources := distinct.dictionary.to_pylist():
        model, d = _load_on(current_device(), column.kind, column.model or "", column.revision)
        if d != column.d:
            raise InputError(
                f'The model {column.model} gives vectors of {d} numbers, but "{column.name}" was '
                f"trained with {column.d}. Put the original model back."
            )
        order = np.argsort(list(map(len, sources)), kind="stable")  # so that little is padding
        for start in range(0, len(order), _BATCH_SIZE):
            opened = {
                index: sources[index] if column.kind == "text" else open_picture(sources[index])
                for index in order[start : start + _BATCH_SIZE]
            }
            if readable := [index for index, value in opened.items() if value is not None]:
                vectors[readable] = model([opened[index] for index in readable])
    return vectors[distinct.indices.fill_null(-1).to_numpy()]


def encode_columns(
    columns: Sequence[Column], batch: pa.Table, folders: Sequence[str], warn: Callable[[str], None]
) -> dict[str, np.ndarray]:
    """The vectors of each column that has a model."""
    encoded = {}
    for column in columns:
        if column.model:
            values = contents(column, batch[column.name], folders)
            encoded[column.name] = vectors = encode(column, values)
            if len(lost := unreadable(values, vectors).drop_null()):
                warn(describe_unreadable(column, lost))
    return encoded


def unreadable(values: pa.Array, vectors: np.ndarray) -> pa.Array:
    """The values that gave no vector, and null in place of the others."""
    return pc.if_else(np.isnan(vectors[:, 0]), values, pa.scalar(None, values.type))


def describe_unreadable(column: Column, values: Cells) -> str:
    example, count = values[0].as_py(), len(values.unique())
    written = as_written(example) if isinstance(example, str) else ""
    shown = f', such as "{redacted(written):.200}"' if written else ""
    advice = " An address must not hold credentials." * (redacted(written) != written)
    return (
        f'"{column.name}" has {count:,} unreadable picture(s){shown}. They count as missing.'
        + advice
    )


@cache
def _load_on(device: str, kind: str, name: str, revision: str | None) -> tuple[_Model, int]:
    try:
        from PIL import Image

        with _quietly():
            model = (_text_model if kind == "text" else _image_model)(name, revision, device)
        return model, model(["text" if kind == "text" else Image.new("RGB", (64, 64))]).shape[1]
    except ImportError as error:
        raise InputError(
            f"The model {name} needs the `pretrained` extra ({error.name or 'a part'} is missing). "
            "Install it with `pip install '/path/to/clone[pretrained]'`."
        ) from error
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The {kind} model {name} cannot be loaded: {reason:.300}. --{kind}-model takes a name "
            "on the Hugging Face Hub, or a folder, with weights in safetensors."
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides progress bars and advice while a model loads, then restores the caller's settings."""
    from transformers.utils import logging as library_logging

    library_logging.get_verbosity()  # which sets its logger up
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        if library_logging.is_progress_bar_enabled():
            library_logging.disable_progress_bar()
            stack.callback(library_logging.enable_progress_bar)
        yield


def _text_model(name: str, revision: str | None, device: str) -> _Model:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        name, revision=revision, device=device, trust_remote_code=False, model_kwargs=dict(_SAFELY)
    )
    return lambda batch: model.encode(batch, batch_size=_BATCH_SIZE, show_progress_bar=False)


def _image_model(name: str, revision: str | None, device: str) -> _Model:
    import torch
    from transformers import AutoImageProcessor, AutoModel

    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    prepare = AutoImageProcessor.from_pretrained(name, **options)
    model = AutoModel.from_pretrained(name, **options, **_SAFELY).to(device).eval()

    @torch.inference_mode()
    def vectors(batch: list[Any]) -> np.ndarray:
        states = model(**prepare(batch, return_tensors="pt").to(device))
        # A transformer's first token. Its pooling layer may have no saved weights.
        hidden = states.last_hidden_state
        pooled = hidden[:, 0] if hidden.ndim == 3 else hidden.mean(dim=(2, 3))
        return pooled.float().cpu().numpy()

    return vectors
