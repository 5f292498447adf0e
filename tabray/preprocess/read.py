"""From files to parsed blocks. A sample decides the split and the kinds; then all rows are read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from tabray.config.job import Job
from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.pretrained import contents
from tabray.features.rows import Handle, Rows
from tabray.logs import logger
from tabray.models.saved import SavedModel
from tabray.preprocess.classes import check_labels, count_all_labels, with_all_classes
from tabray.preprocess.pretrained import Encoded, encode_distinct, with_models
from tabray.preprocess.scan import Origin, Scan
from tabray.preprocess.sources import TableContext
from tabray.preprocess.split import Splitter, stratify
from tabray.table.cells import plain
from tabray.table.hashing import uniform
from tabray.table.ids import NULL_HASH
from tabray.table.kinds import find_weight, infer_schema, time_column
from tabray.table.options import CsvOptions, TableOptions
from tabray.table.schema import Column, Target
from tabray.table.source import Piece
from tabray.table.split import UNUSED, Part
from tabray.table.surprises import find_surprises
from tabray.table.zones import LOCAL, zone_warning
from tabray.training.batches import row_bytes

SAMPLE_ROWS = 200_000
_SAMPLE_CELLS, _SAMPLE_BYTES = 20_000_000, 1 << 29
_ROW_NUMBER = "\0row"  # no column of a user's can have this name
_MAX_SURPRISES = 1000  # of a column in a batch
_NO_ROWS = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Layout:
    """Which columns are features and targets, and how their cells are read."""

    fields: Fields
    targets: tuple[Target, ...]
    dropped: dict[str, str]  # name -> reason
    warnings: tuple[str, ...] = ()  # about cells that may have been meant otherwise

    @classmethod
    def of(cls, saved: SavedModel, csv: CsvOptions) -> "Layout":
        return cls(saved.profile.fields.spelled(csv), saved.targets(csv), {})


@dataclass(frozen=True)
class ParsedTable:
    """A table's rows as blocks, each row marked with its part."""

    layout: Layout
    rows: Rows  # of every part
    sample: Block  # of labelled training rows


def read_and_split(
    run: TableContext, earlier: Layout | None = None, splits: bool = True
) -> ParsedTable:
    """Parses each row, in any `earlier` layout, and marks it for training, validation or test."""
    job, sources, engine = run.job, run.sources, run.engine
    logger.info(f"Reading {sources.data.name}")
    scan = Scan.of(sources, engine)
    n_rows = scan.n_rows
    share = min(SAMPLE_ROWS, _SAMPLE_CELLS / len(sources.data.schema)) / n_rows
    share = min(share, 2 * _SAMPLE_BYTES / max(1, sources.data.n_bytes))
    sample = scan.of_data.read(partial(_sample, job.options.seed, share)).collect()
    row_numbers, sample = sample[_ROW_NUMBER].to_numpy(), sample.drop_columns(_ROW_NUMBER)
    sample = sample.cast(sources.data.schema)  # gives back the fields' metadata

    to_hold_out = {Part.VALID, Part.TEST} - set(sources.held_out) if splits else set()
    with naming(sources.data.name):
        splitter = Splitter(_time_column(job, sample, earlier), _role_column(job, "group"))
        splitter = splitter.fitted(job, sample, row_numbers, n_rows, to_hold_out)
        in_training = splitter.parts(sample, row_numbers) == Part.TRAIN

    layout, rare_rows = earlier, _NO_ROWS
    if layout is None:
        training = sample.filter(in_training)
        surprises: dict[str, pa.Array] = {}
        if share < 1 and not job.resumes_format_1:
            surprises, rare_rows = _surprising_cells(job, training, scan.of_data, splitter)
        layout = _infer_layout(run, training, surprises)
    counts = count_all_labels(layout.targets, layout.fields.weight, scan, splitter)
    if not earlier:
        with naming(sources.data.name):
            layout = replace(layout, targets=with_all_classes(layout.targets, counts))
    # Rows drawn at random from the training rows' table may have a rare class, but no other words.
    apart = list(Part) if job.table.time or earlier else list(sources.held_out)
    warnings = check_labels(layout.targets, counts, apart, sources)
    warnings += _zone_warnings(run, layout, sample)
    layout = replace(layout, warnings=(*layout.warnings, *warnings))
    for warning in layout.warnings:
        logger.warning(warning)

    pieces = [origin.piece for origin in scan.origins]
    encoded = {c: encode_distinct(c, pieces, engine) for c in layout.fields.columns if c.model}
    rows = scan.read(partial(_parse, layout, encoded, splitter, job.table))

    share = min(share, _SAMPLE_BYTES / (n_rows * row_bytes(rows)))
    training_sample = sample_training_rows(run, rows, share, rare_rows)
    return ParsedTable(layout, *stratify(run, rows, training_sample, layout.targets))


def sample_training_rows(
    run: TableContext, rows: Rows, share: float, also: np.ndarray = _NO_ROWS
) -> Block:
    """Draws that share, and `also` the rows without which a column would look empty or constant."""
    seed = run.job.options.seed

    def sampled(block: Block) -> Block:
        is_chosen = _is_sampled(block.row_number, seed, share) | np.isin(block.row_number, also)
        return block[is_chosen].labelled(Part.TRAIN)

    return run.reduce(rows, sampled, Block.concatenate)


def _role_column(job: Job, role: str) -> Column | None:
    name = getattr(job.table, role)
    return Column(name, "categorical", f"--{role}", nulls=job.csv.null) if name else None


def _time_column(job: Job, sample: pa.Table, earlier: Layout | None) -> Column | None:
    if (name := job.table.time) is None:
        return None
    known = {column.name: column for column in earlier.fields.columns} if earlier else {}
    return known.get(name) or time_column(sample[name], name, job.csv)


def _infer_layout(run: TableContext, sample: pa.Table, surprises: Mapping[str, pa.Array]) -> Layout:
    job, options, folders = run.job, run.job.table, run.sources.data.pieces[0].folders
    with naming(run.sources.data.name):
        schema = infer_schema(sample, options, job.csv, folders, surprises)
        weight = find_weight(sample, options.weight, "--weight", job.csv, surprises)
        exposure = find_weight(sample, options.exposure, "--exposure", job.csv, surprises)
    warnings, schema = schema.warnings, with_models(schema, options, run.engine)
    columns = schema.columns
    if job.resumes_format_1:
        columns = tuple(
            replace(c, origin=0.0, truths=(), clock=None, is_binned=False, format=1, revision=None)
            for c in columns
        )
    if options.is_log:  # whose events are told apart by seconds, which float32 must still hold
        columns = tuple(
            replace(c, origin=float(np.nanmax(c.read(sample[c.name]))))
            if c.kind == "time" and c.name == options.time
            else c
            for c in columns
        )
    fields = Fields.of(columns, options.time, monthly=not job.resumes_format_1)
    group, query = (_role_column(job, role) for role in ("group", "query"))
    fields = replace(fields, group=group, weight=weight, query=query, exposure=exposure)
    return Layout(fields, schema.targets, schema.dropped, warnings)


def _zone_warnings(run: TableContext, layout: Layout, sample: pa.Table) -> Iterator[str]:
    """Checks local times in the sample, and in the first rows of --valid and --test."""
    sources, engine = run.sources, run.engine
    columns = [column for column in layout.fields.columns if column.clock == LOCAL]

    def look(batch: pa.Table) -> list[str | None]:
        return [zone_warning(batch[c.name], c.read(batch[c.name]), LOCAL, c.name) for c in columns]

    def look_at_start(piece: Piece) -> list[str | None]:
        with naming(piece.name):
            return [text for batch in islice(piece.read(names), 1) for text in look(batch)]

    if names := [column.name for column in columns]:
        tasks = [partial(look_at_start, table.pieces[0]) for table in sources.held_out.values()]
        with naming(sources.data.name):
            found = look(sample)
        found += [warning for handle in engine.run(tasks) for warning in handle.get()]
        yield from dict.fromkeys(filter(None, found))


def _sample(
    seed: int, share: float, batch: pa.Table, row_numbers: np.ndarray, _: Origin
) -> pa.Table:
    numbered = batch.append_column(_ROW_NUMBER, pa.array(row_numbers))
    return numbered.filter(_is_sampled(row_numbers, seed, share))


def _is_sampled(row_numbers: np.ndarray, seed: int, share: float) -> np.ndarray:
    return uniform(row_numbers, seed, "sample") < share


def _surprising_cells(
    job: Job, sample: pa.Table, scan: Scan, splitter: Splitter
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """The training cells that are unlike the sample's, by column, and their rows' numbers."""
    if not (surprises := find_surprises(sample, job.table, job.csv)):
        return {}, _NO_ROWS

    def look(batch: pa.Table, row_numbers: np.ndarray, _: Origin) -> pa.Table:
        in_training, found = splitter.parts(batch, row_numbers) == Part.TRAIN, []
        for name, is_surprising in surprises.items():
            cells = plain(batch[name])
            if len(rows := np.flatnonzero(is_surprising(cells) & in_training)[:_MAX_SURPRISES]):
                # As bytes, so that one table holds the cells of every type.
                packed = pa.record_batch({"cells": cells.take(rows), "rows": row_numbers[rows]})
                found.append({"column": name, "rows": packed.serialize().to_pybytes()})
        return pa.Table.from_pylist(found, pa.schema({"column": "string", "rows": "large_binary"}))

    batches, found_rows = defaultdict(list), [_NO_ROWS]
    for record in scan.records(look, [*surprises, *splitter.column_names]):
        name = record["column"]
        schema = pa.schema({"cells": plain(sample[name][:0]).type, "rows": pa.uint64()})
        batch = pa.ipc.read_record_batch(record["rows"], schema)
        batches[name].append(batch["cells"])
        found_rows.append(batch["rows"].to_numpy())
    cells = {name: plain(pa.chunked_array(arrays)) for name, arrays in batches.items()}
    return cells, np.concatenate(found_rows)


def _parse(
    layout: Layout,
    encoded: Mapping[Column, Handle[Encoded]],
    splitter: Splitter,
    options: TableOptions,
    batch: pa.Table,
    row_numbers: np.ndarray,
    origin: Origin,
) -> pa.Table:
    parts, subfolds = splitter.parts_and_subfolds(batch, row_numbers)
    if origin.part is not None:
        parts[:] = origin.part
    vectors = {
        column.name: known.get().of(contents(column, batch[column.name], origin.piece.folders))
        for column, known in encoded.items()
    }
    block = layout.fields.parse(batch, layout.targets, vectors)
    block = _as_events(block, layout.fields, options) if options.is_log else block
    block = replace(block, row_number=row_numbers, part=parts, subfold=subfolds)
    return (block[parts != UNUSED] if UNUSED in parts else block).to_arrow()


def _as_events(block: Block, fields: Fields, options: TableOptions) -> Block:
    """A log's rows with their user as the query, and a target of 1 if they have an item too."""
    if absent := {options.user, options.item} - fields.spans.keys():
        raise InputError(f'Column "{absent.pop()}" has no ids in the training rows. Name another.')
    users, items = (fields.values(block, str(n)) for n in (options.user, options.item))
    targets = np.where((users == NULL_HASH) | (items == NULL_HASH), np.nan, 1.0)
    return replace(block, targets=targets, queries=users)
