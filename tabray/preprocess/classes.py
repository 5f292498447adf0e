"""Checks all of a target's labels against its classes, so that no row is left out unnoticed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from shlex import quote
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.preprocess.scan import Origin, Scan
from tabray.preprocess.sources import Sources
from tabray.preprocess.split import Splitter
from tabray.table.cells import Cells, is_missing, plain
from tabray.table.ids import id_texts, with_nulls
from tabray.table.schema import MAX_CLASSES, Target, Weight
from tabray.table.split import UNUSED, Part

LabelCounts: TypeAlias = dict[str, dict[Part, Counter[str]]]  # rows, by target, part and text
_COUNTS = pa.schema({"target": "string", "part": "int8", "label": "string", "n_rows": "int64"})


def count_all_labels(
    targets: Sequence[Target], weight: Weight | None, scan: Scan, splitter: Splitter
) -> LabelCounts:
    """Counts every label of the targets that have classes, since a sample could miss a rare one."""
    targets = [target for target in targets if target.task != "regression"]
    counts: LabelCounts = {target.name: {part: Counter() for part in Part} for target in targets}

    def count(batch: pa.Table, row_numbers: np.ndarray, origin: Origin) -> pa.Table:
        parts = splitter.parts(batch, row_numbers)
        if origin.part is not None:
            parts[:] = origin.part
        if weight:
            parts[weight.read(batch[weight.column.name], is_needed=False) == 0] = UNUSED
        found = []
        for target in targets:
            for part in Part:
                labels = count_labels(target, plain(batch[target.name]).filter(parts == part))
                found += [(target.name, int(part), *label) for label in labels.items()]
        return pa.Table.from_struct_array(pa.array(found, pa.struct(_COUNTS)))

    columns = [*counts, *splitter.column_names, *([weight.column.name] if weight else [])]
    for row in scan.records(count, columns) if targets else ():
        counts[row["target"]][Part(row["part"])][row["label"]] += row["n_rows"]
    return counts


def with_all_classes(targets: Sequence[Target], counts: LabelCounts) -> tuple[Target, ...]:
    training = {name: dict(by_part[Part.TRAIN].most_common()) for name, by_part in counts.items()}
    return tuple(target.with_classes(training.get(target.name, ())) for target in targets)


def check_labels(
    targets: Sequence[Target], counts: LabelCounts, apart: Sequence[Part], sources: Sources
) -> list[str]:
    """Returns warnings, and refuses a part in `apart` that was labelled in another way."""
    warnings: list[str] = []
    for target in targets:
        if by_part := counts.get(target.name):
            for part in apart:
                with naming(sources.held_out.get(part, sources.data).name):
                    require_known_labels(target, by_part[part], f"The {part.noun} rows")
            warnings += label_warnings(target, sum(by_part.values(), Counter()))
    return warnings


def count_labels(target: Target, cells: Cells) -> Counter[str]:
    """Counts the rows of each label's text, for no more than twice the most classes."""
    counts = id_texts(with_nulls(cells, target.nulls)).drop_null().value_counts()[: 2 * MAX_CLASSES]
    return Counter({label["values"]: label["counts"] for label in counts.to_pylist()})


def label_warnings(target: Target, counts: Mapping[str, int]) -> Iterator[str]:
    """Tells what became of these labels, if it is not plain. `counts` has each text's rows."""
    name, (indices, is_marker) = target.name, _read(target, counts)
    respelled = [
        f'"{text:.40}" as "{target.classes[int(index)]:.40}"'
        for text, index in zip(counts, indices, strict=True)
        if not np.isnan(index) and text not in target.classes
    ]
    if respelled:
        yield f'Target "{name}" spells a class in several ways. Reading {", ".join(respelled[:5])}.'
    alike = Counter(text.casefold() for text in target.classes if len(text) > 1)
    if twins := [text for text in target.classes if alike[text.casefold()] > 1]:
        yield f'Target "{name}" has classes that differ only in case: {_listed(twins)}.'
    markers = list(compress(counts, is_marker))
    if kept := [text for text in markers if text in target.classes]:
        yield (
            f'Target "{name}" has the class {_listed(kept)}. If that means no label, pass --null '
            f"{quote(kept[0])}."
        )
    elif markers and any(text[0].isalpha() for text in target.classes):
        yield f'In target "{name}", {_listed(markers)} is taken for no label.'
    if unknown := _unknown(target, counts):
        yield f"{_describe(target, unknown)} Those rows are left out."


def require_known_labels(target: Target, counts: Mapping[str, int], rows: str) -> None:
    """Refuses `rows` if what is left of them without their unknown labels would mislead."""
    indices, _ = _read(target, counts)
    is_known, unknown = ~np.isnan(indices), _unknown(target, counts)
    n_known = np.array(list(counts.values()), np.int64)[is_known].sum()
    if unknown and (sum(unknown.values()) > n_known or len(set(indices[is_known])) < 2):
        raise InputError(
            f"{rows} cannot be used. {_describe(target, unknown)} Its classes are "
            f"{_listed(target.classes)}. Spell the labels alike, or if one means no label, name it "
            "with --null."
        )


def _read(target: Target, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each text's class, and whether it is a common marker of a gap."""
    cells = pa.array(list(texts), pa.string())
    return target.read(cells), is_missing(cells).to_numpy(zero_copy_only=False)


def _unknown(target: Target, counts: Mapping[str, int]) -> dict[str, int]:
    indices, is_marker = _read(target, counts)
    is_unknown = np.isnan(indices) & ~is_marker
    return dict(compress(counts.items(), is_unknown))


def _describe(target: Target, unknown: Mapping[str, int]) -> str:
    n_rows = sum(unknown.values())
    return (
        f'In {n_rows:,} row{"s" * (n_rows > 1)}, target "{target.name}" has a label that is none '
        f"of the classes trained on: {_listed(unknown)}."
    )


def _listed(labels: Iterable[str]) -> str:
    quoted = [f'"{label:.40}"' for label in labels]
    return ", ".join(quoted[:5]) + ", …" * (len(quoted) > 5)
