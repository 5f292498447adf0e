"""Guessing from a sample what each column is, and what task each target sets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError, suggestion
from tabray.table import times
from tabray.table.cells import Cells, as_text, is_missing, is_number, plain, plain_type
from tabray.table.classes import find_truths, sorted_classes
from tabray.table.content_kinds import bytes_as_text, content_column, guess_content
from tabray.table.csv import UNTYPED
from tabray.table.hints import find_hints
from tabray.table.ids import are_intervals, id_texts
from tabray.table.integers import why_ids
from tabray.table.numbers import find_decimal, find_origin, parse_numbers, possible_marks
from tabray.table.options import CsvOptions, TableOptions, Task
from tabray.table.schema import Column, Schema, Target, Weight, naming_type
from tabray.table.zones import find_clock

_ALWAYS_CLASSES = 7  # so many whole numbers are classes; a rating from 1 to 10 is not
BALANCED_CLASSES = 20  # so many are classes if they are about equally frequent, like digits
_Surprises = Mapping[str, pa.Array] | None


def infer_schema(
    sample: pa.Table,
    options: TableOptions,
    csv: CsvOptions,
    folders: Sequence[str] = (),
    surprises: _Surprises = None,
) -> Schema:
    """Give each column of a sample of training rows a kind, or a reason to be dropped.

    `folders` are where the paths of pictures may start. `surprises` has the cells of the other
    training rows that are unlike the sample's.
    """
    if not sample.num_rows:
        raise InputError("The table has no rows to train on. Check the path and the split.")
    names = sample.column_names
    for name in options.named:
        if name not in names:
            raise InputError(f'The table has no column "{name}".{suggestion(name, names)}')
    known = {name: _known_cells(sample, name, surprises, options.image) for name in names}
    sample = bytes_as_text(sample, options.image)
    usual = csv.decimal or _usual_decimal(sample)
    targets = tuple(
        replace(_target(sample.field(name), known[name], options, csv, usual), nulls=csv.null)
        for name in dict.fromkeys(options.target)
    )
    if options.loss and all(target.task != "regression" for target in targets):
        raise InputError(
            f"--loss {options.loss} is for counts and amounts, and no target is one. Drop it, or "
            "pass --task regression."
        )
    if options.exposure and (other := next((t for t in targets if t.classes), None)):
        raise InputError(
            f'--exposure goes with counts and amounts, but target "{other.name}" has classes. '
            "Pass --task regression, or predict it in a run of its own."
        )
    columns, dropped = [], options.set_aside
    for name in names:
        if name in options.target or name in dropped:
            continue
        cells = known[name]
        is_single = is_supported(cells.type)
        if (id_texts(cells) if is_single else cells).null_count == len(cells):
            dropped[name] = "empty in every row"
            continue
        column = _content(cells, name, options, csv, folders)
        if column is None and not is_single:
            if kind := options.kinds.get(name):
                raise InputError(
                    f'--{kind} needs single values, but column "{name}" has the type {cells.type}. '
                    "Convert it, or drop the flag."
                )
            dropped[name] = f"its type, {cells.type}, is not supported"
            continue
        column = column or _column(cells, name, options, csv, usual)
        if column.kind in ("numeric", "time") and len(np.unique(column.read(cells))) == 1:
            dropped[name] = "the same in every row"
        else:
            is_text = _is_typed_text(sample.field(name))
            column = replace(column, typed_as_text=is_text, nulls=csv.null, format=2)
            columns.append(_with_reading(column, cells, orders_rows=name == options.time))
    schema = Schema(tuple(columns), targets, dropped)
    return replace(schema, warnings=tuple(find_hints(schema, known, options, csv)))


def time_column(cells: Cells, name: str, csv: CsvOptions) -> Column:
    """How to read the --time column: as times, or as numbers such as a day number."""
    cells = as_text(cells) if plain_type(cells.type) == pa.binary() else plain(cells)
    column = None
    if is_supported(cells.type) and not pa.types.is_time(cells.type):
        column = _as_times(cells, name, csv) or _as_numbers(cells, name, csv, None)
    if column is None:
        example = cells[0]
        if pa.types.is_string(cells.type):
            readings = [times.parse_times(cells, one) for one in _date_formats(csv)]
            example = min(readings, key=lambda parsed: np.isnan(parsed.values).sum()).unreadable
        raise InputError(
            f'--time needs dates or numbers, but column "{name}" has the value "{example}". '
            "Correct it, describe it with --date-format, or name another column."
        )
    if np.isnan(column.read(cells)).all():
        raise InputError(f'--time column "{name}" is empty in every row. Name another column.')
    return replace(column, reason="--time", nulls=csv.null)


def find_weight(
    sample: pa.Table, name: str | None, flag: str, csv: CsvOptions, surprises: _Surprises
) -> Weight | None:
    """How to read the column that --weight or --exposure names, if it names one."""
    if name is None:
        return None
    cells = _known_cells(sample, name, surprises)
    with naming_type(name, cells):
        decimal = csv.decimal or find_decimal(cells, name, _usual_decimal(sample))
    column = Column(name, "numeric", flag, decimal, nulls=csv.null)
    weights = Weight(column).read(cells, is_needed=False)
    if not weights.any():
        raise InputError(f'{flag} column "{name}" is zero or empty in every training row.')
    return Weight(column, float(weights[weights > 0].mean()))


def is_supported(dtype: pa.DataType) -> bool:
    others = (pa.string(), pa.bool_(), pa.null())
    return is_number(dtype) or pa.types.is_temporal(dtype) or dtype in others


def _known_cells(
    sample: pa.Table, name: str, surprises: _Surprises, pictures: Sequence[str] = ()
) -> pa.Array:
    cells = plain(sample[name])
    if surprises and name in surprises:
        cells = pa.concat_arrays([cells, surprises[name]])
    return plain(bytes_as_text(pa.table({name: cells}), pictures)[name])


def _with_reading(column: Column, cells: pa.Array, orders_rows: bool) -> Column:
    """The column, with what it needs to read later rows like these."""
    if column.kind == "categorical":
        return replace(column, truths=find_truths(cells), is_binned=are_intervals(cells))
    if column.kind == "numeric":
        return replace(column, origin=find_origin(column.read(cells), orders_rows))
    return column


def _usual_decimal(sample: pa.Table) -> str | None:
    """The decimal mark of the columns that show theirs, to settle those that don't."""
    marks = {possible_marks(cells) for cells in sample[:1000].columns} & {".", ","}
    return marks.pop() if len(marks) == 1 else None


def _is_typed_text(field: pa.Field) -> bool:
    return pa.types.is_string(plain_type(field.type)) and field.metadata != UNTYPED


def _content(
    cells: pa.Array, name: str, options: TableOptions, csv: CsvOptions, folders: Sequence[str]
) -> Column | None:
    kind = options.kinds.get(name)
    if kind in ("categorical", "numeric") or name == options.time:
        return None
    with naming_type(name, cells):
        if kind:
            return content_column(cells, name, kind, f"--{kind}")
        guess = guess_content(cells, name, folders)
    is_date = guess and guess.kind == "text" and _as_times(cells, name, csv)  # as "Wed, 1 Jan"
    return None if is_date else guess


def _column(
    cells: pa.Array, name: str, options: TableOptions, csv: CsvOptions, usual: str | None
) -> Column:
    if name == options.time:
        return time_column(cells, name, csv)
    if flag := options.id_flags.get(name):
        return Column(name, "categorical", flag)
    if name in options.numeric:
        return Column(name, "numeric", "--numeric", csv.decimal or find_decimal(cells, name, usual))
    if pa.types.is_boolean(cells.type) or pa.types.is_time(cells.type):
        cells = id_texts(cells)  # as they would be in a CSV file
    if not _has_values(cells):
        return Column(name, "categorical", "text")
    dates = _as_times(cells, name, csv)
    if dates and times.EPOCH not in (dates.date_format or ""):
        return dates
    numbers = None if times.is_time(cells.type) else _as_numbers(cells, name, csv, usual)
    reason = numbers and why_ids(name, cells, numbers.read(cells))
    if dates and "named like" not in (reason or ""):  # any id of ten digits would pass for a time
        return dates
    if numbers:
        return Column(name, "categorical", reason) if reason else numbers
    stray = _stray_text(cells, usual)
    return Column(name, "categorical", f'numbers, but also "{stray:.40}"' if stray else "text")


def _has_values(cells: pa.Array) -> bool:
    return not pa.types.is_string(cells.type) or not pc.all(is_missing(cells)).as_py()


def _date_formats(csv: CsvOptions) -> tuple[str, ...]:
    return (csv.date_format,) if csv.date_format else (times.DAY_FIRST, times.MONTH_FIRST)


def _as_times(cells: pa.Array, name: str, csv: CsvOptions) -> Column | None:
    column = _as_times_in_format(cells, name, csv)
    if column is None and csv.date_format and times.is_for_digits(csv.date_format):
        with suppress(InputError):  # the format was for other columns
            column = _as_times_in_format(cells, name, replace(csv, date_format=None))
    if column is None:
        return None
    return replace(column, clock=find_clock(cells, column.read(cells), column.date_format))


def _as_times_in_format(cells: pa.Array, name: str, csv: CsvOptions) -> Column | None:
    if times.is_time(cells.type):
        return Column(name, "time", "dates", date_format=csv.date_format)
    first = cells.drop_null()[:50]  # rules out most columns cheaply
    if not csv.date_format and parse_numbers(first).unreadable is None and _has_values(first):
        return None
    if all(times.parse_times(first, one).unreadable for one in _date_formats(csv)):
        return None
    date_format = csv.date_format or times.find_date_format(cells, name)
    values, unreadable = times.parse_times(cells, date_format)
    if unreadable is not None or np.isnan(values).all():
        return None
    return Column(name, "time", "dates", date_format=date_format)


def _as_numbers(cells: pa.Array, name: str, csv: CsvOptions, usual: str | None) -> Column | None:
    marks = possible_marks(cells)
    if not marks or (csv.decimal or "") not in marks:
        return None
    return Column(name, "numeric", "numbers", csv.decimal or find_decimal(cells, name, usual))


def _stray_text(cells: pa.Array, decimal: str | None) -> str | None:
    """The cell that spoils a column in which nearly all distinct values are numbers."""
    values, unreadable = parse_numbers(cells.unique()[:10_000], decimal or ".")
    return unreadable if len(values) > BALANCED_CLASSES and np.isnan(values).mean() < 0.2 else None


def _target(
    field: pa.Field, cells: pa.Array, options: TableOptions, csv: CsvOptions, usual: str | None
) -> Target:
    name, task = field.name, options.task_of(field.name)
    if not is_supported(cells.type) or times.is_time(cells.type):
        raise InputError(f'Target "{name}" has the type {cells.type}. Use numbers or labels.')
    distinct = cells.unique()
    texts = id_texts(distinct).to_pylist()
    classes = sorted_classes(texts, task)
    if not classes:
        raise InputError(f'Target "{name}" is empty in every training row. Check --target.')
    declared, reason = task is not None, "--task"
    if task is None:
        task, reason = _guess_task(cells, name, len(classes), csv, usual)
        # Small counts look like classes. Among several targets, one with two values still is.
        may_be_count = task == "multiclass" or len(options.target) == 1
        if options.loss and may_be_count and possible_marks(cells):
            task, reason = "regression", f"--loss {options.loss}"
    if options.query and task == "multiclass":
        if declared or not possible_marks(cells):
            raise InputError(
                f'--query orders rows by "{name}", whose classes, such as "{classes[0]:.80}", have '
                "no order. Give it two values, or numbers that are higher for better rows."
            )
        task, reason = "regression", "grades, under --query"
    if task == "regression":
        decimal = csv.decimal or find_decimal(cells, name, usual)
        if stray := parse_numbers(cells, decimal or ".").unreadable:
            raise InputError(
                f'Target "{name}" should hold numbers, but has the value "{stray:.80}". '
                "Correct or empty that cell, or pass --task multiclass."
            )
        loss, power = options.loss or "rmse", options.tweedie_power or Target.power
        target = Target(name, task, reason, declared=declared, decimal=decimal, loss=loss)
        return replace(target, quantiles=options.quantiles, power=power)
    target = Target(name, task, reason, classes, declared)
    if not _is_typed_text(field):
        return target
    pairs = zip(texts, distinct.to_pylist(), strict=True)
    spellings = {text: label for text, label in pairs if text is not None and text != label}
    return replace(target, text_labels=True, spellings=tuple(sorted(spellings.items())))


def _guess_task(
    cells: pa.Array, name: str, n_classes: int, csv: CsvOptions, usual: str | None
) -> tuple[Task, str]:
    if pa.types.is_duration(cells.type):
        return "regression", "durations, in seconds"
    if n_classes <= 2:
        return "binary", "two values"
    column = _as_numbers(cells, name, csv, usual)
    if column is None:
        if _stray_text(cells, usual):
            return "regression", "numbers"  # so that the stray cell is reported
        return "multiclass", f"{n_classes} labels"
    values = column.read(cells)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if (distinct != np.floor(distinct)).any():
        return "regression", "numbers with fractions"
    if len(distinct) <= _ALWAYS_CLASSES:
        return "multiclass", f"only {len(distinct)} whole numbers"
    if len(distinct) <= BALANCED_CLASSES and counts.min() >= max(counts.max() / 2, 5):
        return "multiclass", f"{len(distinct)} whole numbers, about equally frequent"
    return "regression", "whole numbers on a scale"
