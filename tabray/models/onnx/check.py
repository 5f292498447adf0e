"""Compares an ONNX file with `predict`, on rows that are made from the model itself."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.features.profile import Profile
from tabray.models.onnx.fields import NULL_TIME, null_numbers
from tabray.models.predictor import Predictor, output_names
from tabray.models.saved import SavedModel
from tabray.table.schema import Column

N_ROWS = 1000
TOLERANCE = 1e-4
_NULL_SHARE, _STRANGE_SHARE = 0.05, 0.1


def largest_difference(saved: SavedModel, known: Mapping[str, pa.Array], file: Path) -> float:
    """In probabilities, or in units of a target's spread. Refuses one beyond the tolerance."""
    rows = _made_up_rows(saved.profile, known)
    expected = Predictor(saved, "network", (), warn=lambda _: None).predict(rows)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(names, as_inputs(rows)), strict=True))
    differences = {}
    for spec, label in zip(saved.target_specs, saved.profile.labels, strict=True):
        for name in output_names(spec, label):  # and not the class, which may be a near tie
            values = expected[name].to_numpy()
            units = np.maximum(label.scale, abs(values - label.mean))
            differences[name] = float(np.max(abs(found[name] - values) / units))
    for name in (name for name, gap in differences.items() if not gap <= TOLERANCE):
        raise InputError(
            f'The ONNX file\'s "{name}" differs from that of `predict` by {differences[name]:.2g}, '
            "so it was not kept. Use `predict`, or the HTTP server (docs/serving.md)."
        )
    return max(differences.values())


def as_inputs(rows: pa.Table) -> dict[str, np.ndarray]:
    """Columns of strings, doubles and times in microseconds, as the file takes them."""

    def values(cells: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_timestamp(cells.type):
            return cells.cast(pa.int64()).fill_null(NULL_TIME).to_numpy()
        return (cells.fill_null("") if cells.type == pa.string() else cells).to_numpy()

    return {name: values(rows[name]) for name in rows.column_names}


def _made_up_rows(profile: Profile, known: Mapping[str, pa.Array]) -> pa.Table:
    """Cells that training saw, cells that it did not, and nulls."""
    rng, columns = np.random.default_rng(0), {}
    every_id = pa.concat_arrays([pa.array(["", "0", "True"]), *known.values()])
    for column in profile.fields.columns:
        if column.kind == "categorical":
            own = known[column.name] if len(known[column.name]) else every_id
            usual = own.take(rng.integers(len(own), size=N_ROWS))
            others = every_id.take(rng.integers(len(every_id), size=N_ROWS)).to_pylist()
            unseen = [f"néw {row}" * (1 + row % 5) for row in range(N_ROWS)]
            strange = pa.array(list(map(rng.choice, zip(others, unseen, strict=True))), pa.string())
        else:
            usual, strange = _numbers(profile, column, rng)
        draws = rng.random(N_ROWS)
        cells = pc.if_else(draws < _STRANGE_SHARE, strange, usual)
        columns[column.name] = pc.if_else(draws > 1 - _NULL_SHARE, None, cells)
    if exposure := profile.fields.exposure:
        columns[exposure.column.name] = rng.random(N_ROWS)
    return pa.table(columns)


def _numbers(profile: Profile, column: Column, rng: np.random.Generator) -> list[pa.Array]:
    """Values that the column had, and others between and beyond those."""
    quantiles = np.zeros(1)
    for field, distribution in zip(profile.fields.numbers, profile.distributions, strict=True):
        if field.column == column and field.aspect in ("", "trend"):
            quantiles = np.array(distribution.quantiles) * (86400 if field.aspect else 1)
    reach = np.ptp(quantiles) or 1.0
    usual = rng.choice(quantiles, N_ROWS) + column.origin
    strange = usual + reach * rng.normal(size=N_ROWS)
    if column.kind == "numeric":
        markers = null_numbers(column)
        strange[: len(markers)] = markers
        return [pa.array(usual), pa.array(strange)]
    kind = pa.timestamp("us", "UTC")
    return [
        pa.array((1e6 * each.clip(-9e12, 9e12)).astype("i8"), kind) for each in (usual, strange)
    ]
