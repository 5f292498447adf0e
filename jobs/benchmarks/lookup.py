"""Time one embedding lookup plus update, against separate sparse tables, TorchRec and FBGEMM.

    python jobs/benchmarks/lookup.py --threads 1

The last two are left out unless installed. They are tied to one torch, so give them a venv:

    python -m venv torchrec-venv
    torchrec-venv/bin/pip install torch==2.13.0 numba numpy torchmetrics tensordict tqdm
    torchrec-venv/bin/pip install pyre-extensions iopath
    torchrec-venv/bin/pip install --no-deps fbgemm-gpu-cpu==1.8.0 torchrec==1.8.0
    PYTHONPATH=. torchrec-venv/bin/python jobs/benchmarks/lookup.py --threads 1

TorchRec is one rank's sharded EmbeddingBagCollection with a fused optimiser. FBGEMM is the kernel
that it calls, without TorchRec around it.
Every contender gets the same ids and gradients, put into the layout it likes before the clock
starts. tabray asks for huge pages; THP_MEM_ALLOC_ENABLE=1 makes torch give the peers those too.
At width 64 the four hold 16 GB together, of which SparseAdam's moments are 5 GB.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from tabray.embeddings.local import LocalStore
from tabray.embeddings.store import TableShape, Update

BATCH = 4096
N_COLUMNS = 26
LEARNING_RATE = 0.01
N_WARM_UPS = 3

# Takes ids [BATCH, N_COLUMNS] and gradients [BATCH, N_COLUMNS, d], and returns the step to time.
Contender = Callable[[Tensor, Tensor], Callable[[], None]]


@dataclass(frozen=True)
class Case:
    n_values: int  # in each column
    d: int
    device: torch.device


def tabray(case: Case) -> Contender:
    store = LocalStore([TableShape(case.n_values * N_COLUMNS, case.d)], 0, case.device)
    offsets = torch.arange(N_COLUMNS, device=case.device) * case.n_values
    update = Update(LEARNING_RATE, decay=1e-5)  # The peers do not decay.

    def prepare(ids: Tensor, gradients: Tensor) -> Callable[[], None]:
        def step() -> None:
            (request,) = store.plan([[ids + offsets]])
            store.pull(request)
            store.push(request, [gradients], update)

        return step

    return prepare


def sparse_adam(case: Case) -> Contender:
    tables = nn.ModuleList(
        nn.Embedding(case.n_values, case.d, sparse=True, device=case.device)
        for _ in range(N_COLUMNS)
    )
    optimiser = torch.optim.SparseAdam(tables.parameters(), LEARNING_RATE)

    def prepare(ids: Tensor, gradients: Tensor) -> Callable[[], None]:
        columns = ids.T.contiguous().unbind()
        by_column = gradients.transpose(0, 1).contiguous().unbind()

        def step() -> None:
            rows = [table(column) for table, column in zip(tables, columns, strict=True)]
            torch.autograd.backward(rows, by_column)
            optimiser.step()
            optimiser.zero_grad()

        return step

    return prepare


def fbgemm(case: Case) -> Contender:
    ops = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    place = (ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)
    if case.device.type == "cuda":
        place = (ops.EmbeddingLocation.DEVICE, ops.ComputeDevice.CUDA)
    tables = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(case.n_values, case.d, *place)] * N_COLUMNS,
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LEARNING_RATE,
        device=case.device,
    )
    bags = torch.arange(BATCH * N_COLUMNS + 1, device=case.device)

    def prepare(ids: Tensor, gradients: Tensor) -> Callable[[], None]:
        indices, flat = ids.T.flatten(), gradients.flatten(1)
        return lambda: tables(indices, bags).backward(flat)

    return prepare


def torchrec(case: Case) -> Contender:
    library = importlib.import_module("torchrec")
    sharding = importlib.import_module("torchrec.distributed.sharding_plan")
    optimisers = importlib.import_module("torchrec.optim.apply_optimizer_in_backward")
    if not dist.is_initialized():
        backend = "nccl" if case.device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    names = [f"column_{number}" for number in range(N_COLUMNS)]
    configs = [
        library.EmbeddingBagConfig(case.n_values, case.d, name, feature_names=[name])
        for name in names
    ]
    bags = library.EmbeddingBagCollection(configs, device=torch.device("meta"))
    optimisers.apply_optimizer_in_backward(
        library.optim.RowWiseAdagrad, bags.parameters(), {"lr": LEARNING_RATE}
    )
    # Left to itself, the planner may choose dense tables, which would not use FBGEMM's update.
    fused = dict.fromkeys(names, sharding.table_wise(rank=0, compute_kernel="fused"))
    plan = sharding.construct_module_sharding_plan(
        bags, fused, local_size=1, world_size=1, device_type=case.device.type
    )
    tables = library.distributed.DistributedModelParallel(
        bags, device=case.device, plan=library.distributed.types.ShardingPlan({"": plan})
    )
    lengths = torch.ones(BATCH * N_COLUMNS, dtype=torch.int32, device=case.device)

    def prepare(ids: Tensor, gradients: Tensor) -> Callable[[], None]:
        features = library.KeyedJaggedTensor.from_lengths_sync(names, ids.T.flatten(), lengths)
        flat = gradients.flatten(1)
        return lambda: tables(features).wait().values().backward(flat)

    return prepare


def draw_ids(case: Case, distribution: str, rng: np.random.Generator) -> Tensor:
    if distribution == "uniform":
        return torch.from_numpy(rng.integers(case.n_values, size=(BATCH, N_COLUMNS)))
    cumulative = np.cumsum(np.arange(1, case.n_values + 1) ** -1.05)
    ranks = np.searchsorted(cumulative, rng.random((BATCH, N_COLUMNS)) * cumulative[-1])
    # Popular ids are scattered over the table, as hashed ids are.
    return torch.from_numpy(ranks * 2_147_483_647 % case.n_values)


def measure(
    contenders: list[Contender], case: Case, distribution: str, n_steps: int
) -> list[float]:
    """Each contender's median, in milliseconds. They take turns, so noise hits them alike."""
    rng = np.random.default_rng(0)
    wait = torch.cuda.synchronize if case.device.type == "cuda" else lambda: None
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(N_WARM_UPS + n_steps):
        ids = draw_ids(case, distribution, rng).to(case.device)
        gradients = torch.randn(BATCH, N_COLUMNS, case.d, device=case.device)
        for turn in rng.permutation(len(contenders)):
            # A copy each, so that gradients are as fresh in the cache as after a backward pass.
            step = contenders[turn](ids.clone(), gradients.clone())
            wait()
            start = time.perf_counter()
            step()
            wait()
            seconds[turn].append(time.perf_counter() - start)
    return [1000 * statistics.median(times[N_WARM_UPS:]) for times in seconds]


def main() -> None:
    peers = {"SparseAdam": sparse_adam}
    if importlib.util.find_spec("torchrec"):
        peers["TorchRec"] = torchrec
    if importlib.util.find_spec("fbgemm_gpu"):
        peers["FBGEMM"] = fbgemm
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rows", type=int, default=10_000_000, help="over all columns")
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--peers", nargs="*", choices=list(peers), default=list(peers))
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    print(f"torch {torch.__version__}, {options.device}, threads: {options.threads}\n")
    titles = [title for name in options.peers for title in (f"{name}, ms", "over tabray")]
    print("| " + " | ".join(["Width", "Ids", "tabray, ms", *titles]) + " |")
    print("|---" * (3 + len(titles)) + "|")
    for d in options.widths:
        case = Case(options.rows // N_COLUMNS, d, options.device)
        contenders = [tabray(case), *(peers[name](case) for name in options.peers)]
        for distribution in ("Zipf", "uniform"):
            ours, *theirs = measure(contenders, case, distribution, options.steps)
            cells = "".join(f" {peer:.2f} | {peer / ours:.1f}x |" for peer in theirs)
            print(f"| {d} | {distribution} | {ours:.2f} |{cells}", flush=True)
        del contenders  # before the next width allocates its own


if __name__ == "__main__":
    main()
