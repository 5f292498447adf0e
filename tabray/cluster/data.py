"""Reading and transforming rows with Ray Data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import DataContext, Dataset, Datasource, ReadTask
from ray.data.block import BlockMetadata

from tabray.cluster.errors import plain_input_errors
from tabray.engine.protocol import Reader, T
from tabray.features.rows import Handle, Rows
from tabray.table.cells import with_extensions
from tabray.table.files import check_width
from tabray.table.shards import Shard, Sharded, Slice
from tabray.table.source import in_order

# Small, because a training window takes a slice from each of many blocks.
_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Stored(Generic[T]):
    """A handle on a value in Ray's object store. Its arrays are mapped, not copied."""

    reference: ray.ObjectRef

    def get(self) -> T:
        return ray.get(self.reference)


@dataclass(frozen=True)
class _Pickles:
    """A handle on the values in a block of `pickled` tables."""

    reference: ray.ObjectRef

    def get(self) -> list[Any]:
        table: pa.Table = ray.get(self.reference)
        return [cloudpickle.loads(cell.as_buffer()) for cell in table["pickle"]]


def pickled(value: object) -> pa.Table:
    """Any value as a row, so that Ray Data carries it and leaves its types alone."""
    return pa.table({"pickle": pa.array([cloudpickle.dumps(value)], pa.large_binary())})


def read(readers: Sequence[Reader], cpus: float) -> Rows:
    with _executing():
        source, n_blocks = _Readers(readers), len(readers)
        dataset = ray.data.read_datasource(source, override_num_blocks=n_blocks, num_cpus=cpus)
        return _materialise(dataset)


def stream(n_tasks: int, actor: type, **options: Any) -> Iterator[Handle[list[Any]]]:
    """Gives each task's number to an actor, and yields in order the values that it has `pickled`.

    The actors run no further ahead than the memory allows.
    """
    with _executing():
        numbers = ray.data.from_blocks([pa.table({"number": [n]}) for n in range(n_tasks)])
        dataset = numbers.map_batches(actor, batch_size=1, batch_format="pyarrow", **options)
    with plain_input_errors():  # the dataset has its context, and the caller's code runs meanwhile
        for bundle in dataset.iter_internal_ref_bundles():
            for reference, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
                if metadata.num_rows:
                    yield _Pickles(reference)


def transform(rows: Rows, function: Any, **options: Any) -> Rows:
    """Maps each table with a function in tasks, or with a callable class in actors."""
    size = max(rows.sizes) if options.get("num_gpus") else None  # Ray Data wants one for GPUs
    with _executing():
        dataset = ray.data.from_arrow_refs(references(rows))
        return _materialise(
            dataset.map_batches(function, batch_size=size, batch_format="pyarrow", **options)
        )


def as_sharded(dataset: Dataset) -> Sharded:
    """Opens a caller's Ray Dataset as a table. Its blocks stay in the object store."""
    rows = _materialise(in_order(dataset))
    schema_of: Any = ray.remote(lambda table: with_extensions(table).schema)
    schemas = ray.get([schema_of.remote(reference) for reference in references(rows)])
    for schema in schemas:
        check_width("The dataset", len(schema))
    return Sharded(
        tuple(
            Shard("The dataset", schema, ((_Block(table), size),), rows.n_bytes * size // len(rows))
            for table, size, schema in zip(rows.tables, rows.sizes, schemas, strict=True)
        )
    )


def references(rows: Rows) -> list[Any]:
    return [table.reference for table in rows.tables if isinstance(table, Stored)]


@dataclass(frozen=True)
class _Block:
    table: Handle[pa.Table]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return Slice(with_extensions(self.table.get())).batches(columns)


class _Readers(Datasource):
    def __init__(self, readers: Sequence[Reader]) -> None:
        super().__init__()
        self._readers = readers

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *args: Any, **kwargs: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None)
        return [ReadTask(reader, unknown) for reader in self._readers]


@contextmanager
def _executing() -> Iterator[None]:
    context = DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.target_max_block_size = _BLOCK_BYTES
    context.enable_progress_bars = False
    with DataContext.current(context), plain_input_errors():
        yield


def _materialise(dataset: Dataset) -> Rows:
    """Runs a dataset into the object store, which spills to disk, and keeps the references."""
    blocks = [
        (reference, metadata)
        for bundle in dataset.materialize().iter_internal_ref_bundles()
        for reference, metadata in zip(bundle.block_refs, bundle.metadata, strict=True)
        if metadata.num_rows
    ]
    return Rows(
        tuple(Stored(reference) for reference, _ in blocks),
        tuple(metadata.num_rows or 0 for _, metadata in blocks),
        sum(metadata.size_bytes or 0 for _, metadata in blocks),
    )
