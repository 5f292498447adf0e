import pytest
import torch

from tabray.embeddings import shard
from tabray.embeddings.compiled import CompiledTable
from tabray.embeddings.local import LocalStore
from tabray.embeddings.plain import PlainTable
from tabray.embeddings.routing import Route
from tabray.embeddings.served import RowServer, ServedStore
from tabray.embeddings.shard import INITIAL_STD
from tabray.embeddings.store import TableShape, Update
from tabray.features.key_stats import in_this_process
from tabray.features.padding import PADDING
from tests.embeddings.contract import (
    CPU,
    SHAPES,
    UPDATE,
    Reference,
    assert_close,
    assert_same,
    batch,
    every_row,
)


@pytest.mark.parametrize("beta2", [0, 0.999])
@pytest.mark.parametrize("decay", [0, 0.01, 0.9])  # 0.9 takes the scale out of float32.
def test_lazy_decay_and_row_wise_adam_equal_the_reference(decay, beta2):
    store = LocalStore(SHAPES, 0, CPU)
    reference = Reference(every_row(store))
    for step in range(200):
        ids, gradients = batch(2, step)
        gradients = [table * (step % 5) for table in gradients]  # sometimes zero
        update = Update(0.1 / (1 + step), decay * (1 - step % 2 / 2), beta2)
        store.push(ids, gradients, update)
        reference.push(ids, gradients, update)
    assert_close(every_row(store), reference.tables)


def test_decay_too_small_for_float32_still_adds_up():
    shapes = [TableShape(4, 8)]
    store = LocalStore(shapes, 0, CPU)
    (first,) = every_row(store, shapes)
    nothing = [torch.empty(0, 1, dtype=torch.int64)], [torch.empty(0, 1, 8)]
    for _ in range(10_000):
        store.push(*nothing, Update(0.1, decay=1e-8))
    (last,) = every_row(store, shapes)
    torch.testing.assert_close(last, first * (1 - 1e-4), rtol=1e-6, atol=0)


@pytest.mark.parametrize("d", [1, 16, 37, 64, 130])
def test_compiled_equals_plain_on_any_number_of_threads(d):
    shape = TableShape(500, d)
    results = []
    for n_threads, table in enumerate([PlainTable(shape, CPU), *map(CompiledTable, [shape] * 3)]):
        torch.set_num_threads(max(n_threads, 1))
        generator = torch.Generator().manual_seed(0)
        table.weights.normal_(generator=generator)
        for n in (1000, 1, 5, 1000):
            # So skewed that some ids have hundreds of copies.
            ids = (torch.rand(n, generator=generator) ** 12 * shape.n_rows).long()
            table.step(ids, torch.randn(n, d, generator=generator), UPDATE, 0.5)
        results.append([table.gather(ids, 0.5), table.weights, table.moments])
    assert_close(results[1], results[0])
    assert_same(results[2], results[1])
    assert_same(results[3], results[1])


@pytest.mark.parametrize("n_filled", [0, 1, 300])
@pytest.mark.parametrize("kind", ["plain", "compiled", "served"])
def test_padding_is_neither_fetched_nor_updated(monkeypatch, kind, n_filled):
    shapes, generator = [TableShape(7, 3)], torch.Generator().manual_seed(0)
    if kind == "plain":
        monkeypatch.setattr(shard, "_new_table", PlainTable)
    store = LocalStore(shapes, 0, CPU)
    if kind == "served":
        servers = [in_this_process(RowServer(shapes, 0, index, 2, 1)) for index in range(2)]
        store = ServedStore(shapes, servers, 0, CPU)
    reference = Reference(every_row(store, shapes))
    ids, gradients = torch.full((500, 1), PADDING), torch.randn(500, 1, 3, generator=generator)
    filled = torch.randperm(500, generator=generator)[:n_filled]
    ids[filled, 0] = torch.randint(1, 4, (n_filled,), generator=generator)
    (request,) = store.plan([[ids]])
    if kind == "served":
        assert sum(request.routes[0].counts) == len(ids[filled].unique())
    (rows,) = store.pull(request)
    assert_close([rows[filled]], [reference.tables[0][ids[filled]]])
    assert rows.isfinite().all()
    store.push(request, [gradients], UPDATE)
    reference.push([ids[filled]], [gradients[filled]], UPDATE)
    assert_close(every_row(store, shapes), reference.tables)


def test_ids_changed_in_place_are_sorted_again():
    store = LocalStore(SHAPES, 0, CPU)
    tables, ids = every_row(store), [torch.zeros(1, 1, dtype=torch.int64) for _ in SHAPES]
    store.pull(ids)
    for table in ids:
        table += 1
    assert_same(store.pull(ids), [table[None, 1:2] for table in tables])


def test_first_values_are_independent_with_the_spread_asked_for():
    shapes = [TableShape(30_000, 6)] * 2
    tables = [every_row(LocalStore(shapes, seed, CPU), shapes) for seed in (0, 1)]
    values = torch.cat([*tables[0], *tables[1]], dim=1)
    with_next_row = torch.cat([values[:-1], values[1:]], dim=1) / INITIAL_STD
    assert with_next_row.mean(0).abs().max() < 0.03
    assert (with_next_row.T.cov() - torch.eye(48)).abs().max() < 0.03

    fewer = [TableShape(10, 6)]
    assert_same(every_row(LocalStore(fewer, 0, CPU), fewer), [tables[0][0][:10]])


def test_a_route_asks_for_each_row_once():
    route = Route(torch.tensor([[7, 4], [4, 0], [7, 7]]), TableShape(9, 1), 3, CPU)
    assert [rows.tolist() for rows in route.local_rows] == [[0], [2, 1], []]
    assert route.sum(torch.ones(3, 2, 1)).tolist() == [[1], [3], [2]]


@pytest.mark.parametrize("row", [-1, 10])
def test_an_id_outside_the_table_is_refused(row):
    store, ids = LocalStore([TableShape(10, 4)], 0, CPU), [torch.tensor([[row]])]
    with pytest.raises(IndexError):
        store.pull(ids)
    with pytest.raises(IndexError):
        store.push(ids, [torch.ones(1, 1, 4)], UPDATE)


def test_gradients_of_the_wrong_shape_are_refused():
    store = LocalStore([TableShape(10, 4)], 0, CPU)
    with pytest.raises(ValueError, match="width 4"):
        store.push([torch.tensor([[1]])], [torch.ones(1, 1, 3)], UPDATE)


def test_total_decay_is_refused():
    with pytest.raises(ValueError, match="decay"):
        Update(0.1, decay=1)
