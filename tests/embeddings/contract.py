"""What every placement must do, and the float64 reference it is held to.

Run as a script, this is one rank of the gloo groups that put `ShardedStore` through it.
"""

import sys
import threading
from datetime import timedelta
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

import torch
import torch.distributed as dist

from tabray.embeddings.files import MappedRows
from tabray.embeddings.local import LocalStore
from tabray.embeddings.rpc import RpcClient, serve
from tabray.embeddings.served import RowServer, ServedStore
from tabray.embeddings.sharded import ShardedStore
from tabray.embeddings.store import TableShape, Update
from tabray.training.workers import Workers

CPU = torch.device("cpu")
SEED = 7
# The last table has fewer rows than some layouts have shards.
SHAPES = [TableShape(101, 16), TableShape(20, 5), TableShape(2, 1)]
SLOTS = [3, 1, 2]
BATCH_SIZES = [40, 1, 0, 17, 2, 64]
UPDATE = Update(learning_rate=0.1, decay=0.02, beta2=0.9)


class Reference:
    """Row-wise Adam as it is written down: float64, dense, with eager decay."""

    def __init__(self, tables):
        self.tables = [table.double().cpu() for table in tables]
        self.moments = [torch.zeros(len(table), 1).double() for table in tables]
        self.steps = [torch.zeros(len(table), 1).double() for table in tables]

    def push(self, ids, gradients, update):
        for table, moment, steps, rows, gradient in zip(
            self.tables, self.moments, self.steps, ids, gradients, strict=True
        ):
            table *= 1 - update.decay
            total = torch.zeros_like(table)
            total.index_add_(0, rows.flatten(), gradient.flatten(0, 1).double())
            rows = rows.unique()
            steps[rows] += 1
            squares = total[rows].square().mean(1, keepdim=True)
            moment[rows] = update.beta2 * moment[rows] + (1 - update.beta2) * squares
            spread = (moment[rows] / (1 - update.beta2 ** steps[rows])).sqrt()
            table[rows] -= update.learning_rate * total[rows] / (spread + update.epsilon)


def every_row(store, shapes=SHAPES):
    ids = [torch.arange(shape.n_rows)[:, None] for shape in shapes]
    request = ids if isinstance(store, MappedRows) else store.plan([ids])[0]
    return [rows[:, 0] for rows in store.pull(request)]


def assert_close(actual, expected):
    actual, expected = ([t.float().cpu() for t in tables] for tables in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def batch(n, seed):
    generator = torch.Generator().manual_seed(seed)
    ids, gradients = [], []
    for shape, slots in zip(SHAPES, SLOTS, strict=True):
        ids.append(torch.randint(shape.n_rows, (slots, n), generator=generator).T)
        gradients.append(torch.randn(n, slots, shape.d + 2, generator=generator)[..., 1:-1])
    return ids, gradients  # neither is contiguous


def train(store, reference, device=CPU, rank=0, world=1):
    """Give the store this rank's uneven part of each batch, and the reference all of it."""
    steps = [batch(n, step) for step, n in enumerate(BATCH_SIZES)]
    parts = [slice(n * rank**2 // world**2, n * (rank + 1) ** 2 // world**2) for n in BATCH_SIZES]
    own = [[table[part] for table in ids] for (ids, _), part in zip(steps, parts, strict=True)]
    requests = store.plan(own[:4]) + store.plan(own[4:])
    for step, ((ids, gradients), part) in enumerate(zip(steps, parts, strict=True)):
        if step == 2:  # Other rows may be read between two steps, as validation does.
            assert_close(every_row(store), reference.tables)
        if step != 3:  # A push need not follow a pull.
            rows = store.pull(requests[step])
            assert all(t.dtype == torch.float32 and t.device.type == device.type for t in rows)
            assert_close(rows, [t[i[part]] for t, i in zip(reference.tables, ids, strict=True)])
            for table in rows:
                table.fill_(torch.nan)  # They are the client's own.
        if step == 5:  # Nor need it follow the last one.
            store.pull(requests[0])
        store.push(requests[step], [table[part].to(device) for table in gradients], UPDATE)
        reference.push(ids, gradients, UPDATE)


def check(placement, folder, device=CPU, rank=0, world=1):
    """Every rank calls this, with the same empty folder."""
    first = every_row(LocalStore(SHAPES, SEED, CPU))
    store, reference = placement(SHAPES, SEED, device), Reference(first)
    assert_same(every_row(store), first)

    train(store, reference, device, rank, world)
    trained = every_row(store)
    assert_close(trained, reference.tables)
    assert_same(every_row(store), trained)  # A pull never writes.

    store.save(folder)()
    if dist.is_initialized():
        dist.barrier()
    assert_same(every_row(store), trained)
    assert_same(every_row(MappedRows(folder, SHAPES)), trained)

    # Resuming is exact, even into a store that has a history of its own.
    resumed = placement(SHAPES, SEED + 1, device)
    train(resumed, Reference(every_row(resumed)), device, rank, world)
    resumed.load(folder)
    train(resumed, trained_reference(), device, rank, world)
    train(store, reference, device, rank, world)
    assert_same(every_row(resumed), every_row(store))

    nothing = placement([], SEED, device)
    (request,) = nothing.plan([[]])
    assert nothing.pull(request) == []
    nothing.push(request, [], UPDATE)
    nothing.save(folder)()
    nothing.load(folder)


def check_served(folder, n_workers, n_servers, device=CPU):
    """`check`, with a thread for each worker, on servers that listen on loopback."""
    lock, endpoints = threading.Lock(), {}

    def placement(rank, shapes, seed, device):
        with lock:
            if (len(shapes), seed) not in endpoints:
                endpoints[len(shapes), seed] = [
                    serve(RowServer(shapes, seed, i, n_servers, n_workers), "127.0.0.1", n_workers)
                    for i in range(n_servers)
                ]
        clients = list(map(RpcClient, endpoints[len(shapes), seed]))
        return ServedStore(shapes, clients, rank, device)

    with ThreadPool(n_workers) as pool:
        ranks = [
            pool.apply_async(check, (partial(placement, rank), folder, device, rank, n_workers))
            for rank in range(n_workers)
        ]
        for rank in ranks:
            rank.get(timeout=120)


def trained_reference():
    """The reference at the point where `check` saves."""
    store = LocalStore(SHAPES, SEED, CPU)
    reference = Reference(every_row(store))
    train(store, reference)
    return reference


def check_resumes(placement, folder, rank=0, world=1):
    """Go on from what `check` saved, under whichever layout."""
    store, reference = placement(SHAPES, SEED + 1, CPU), trained_reference()
    store.load(folder)
    train(store, reference, CPU, rank, world)
    assert_close(every_row(store), reference.tables)


if __name__ == "__main__":
    rank, root = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    for world in range(max(rank + 1, 2), 4):  # The same processes form a group of 2, then of 3.
        meeting = dist.FileStore(str(root / f"meeting-{world}"), world)
        dist.init_process_group(
            "gloo", store=meeting, rank=rank, world_size=world, timeout=timedelta(seconds=90)
        )
        check(ShardedStore, root / str(world), CPU, rank, world)
        check_resumes(ShardedStore, root / str(world - 1), rank, world)
        for size in (1, 3_000_001):  # fewer than the ranks, and more than a socket holds
            values = Workers.of_process_group(CPU).sum(torch.arange(size) * (rank + 1))
            assert values.equal(torch.arange(size) * world * (world + 1) // 2)
        dist.destroy_process_group()
