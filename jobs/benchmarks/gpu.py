"""The whole training step on one GPU, under each placement, against plain PyTorch and the CPU.

    python jobs/benchmarks/gpu.py

It needs no Ray. The default network trains on generated clicks, with users and items hashed into
large tables. `sharded` runs as one NCCL rank, and `servers` keeps the rows in host memory.
The plain model has the same layers and embeddings, runs eagerly with torch's own optimisers, and
gets its encoded batches from the device for nothing.
"""

import argparse
import math
import time
from itertools import accumulate, cycle, islice, pairwise

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from workloads import prepare_clicks, print_header, print_row, quiet

from tabray.config.job import make_job
from tabray.features.encoder import Encoder
from tabray.features.inputs import Inputs, InputShape
from tabray.features.key_stats import StatisticsStore
from tabray.training.config import NetworkConfig
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.plan import Plan
from tabray.training.workers import Workers


class PlainModel(nn.Module):
    """The network as one would first write it: a table for each column, an MLP for each member."""

    def __init__(self, shape: InputShape, config: NetworkConfig) -> None:
        super().__init__()
        ((d, tables),) = shape.lookups.items()
        self.tables = nn.ModuleList(nn.Embedding(size, d, sparse=True) for _, size in tables)
        self.sizes, settings = [size for _, size in tables], config.network
        self.n_bins = [n for _, n in shape.widened]
        self.numbers = nn.ModuleList(nn.Linear(n, settings.number_dim) for n in self.n_bins)
        d_in = len(tables) * d + math.comb(len(tables), 2) + shape.d_dense
        widths = [d_in + len(shape.widened) * settings.number_dim, *settings.widths]
        self.members = nn.ModuleList(
            nn.Sequential(
                *(part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())),
                nn.Linear(widths[-1], 1),
            )
            for _ in range(settings.members)
        )

    def forward(self, batch: Inputs) -> torch.Tensor:
        firsts, device = accumulate(self.sizes, initial=0), batch.dense.device
        columns = zip(self.tables, batch.ids[0].T, firsts, strict=False)
        rows = torch.stack([table(ids - first) for table, ids, first in columns], dim=1)
        one, other = torch.triu_indices(len(self.tables), len(self.tables), 1, device=device)
        numbers = [
            layer((values[:, None] - torch.arange(n, device=device)).clamp(0, 1))
            for layer, n, values in zip(self.numbers, self.n_bins, batch.widened.T, strict=True)
        ]
        x = torch.cat([rows.flatten(1), (rows @ rows.mT)[:, one, other], *numbers, batch.dense], 1)
        return torch.cat([member(x) for member in self.members], dim=1)


def plain_rows_a_second(job: TrainingJob, device: torch.device, n_steps: int = 100) -> float:
    data, size = job.data, job.config.training.batch_size
    statistics = StatisticsStore(data.id_stats)
    encoder = Encoder(data.profile, job.config.encodings, statistics, device, device)
    batches = encoder.for_training(0)(data.train.block(0, 8 * size)).split([size] * 8)
    model = PlainModel(encoder.shape, job.config).to(device)
    dense = [*model.numbers.parameters(), *model.members.parameters()]
    optimisers = [torch.optim.SparseAdam(model.tables.parameters()), torch.optim.AdamW(dense)]
    for step, batch in enumerate(islice(cycle(batches), 8 + n_steps)):
        if step == 8:
            dense[0].sum().item()  # waits for the device
            started = time.monotonic()
        scores = model(batch)
        model.zero_grad()
        binary_cross_entropy_with_logits(scores, batch.targets.expand_as(scores)).backward()
        for optimiser in optimisers:
            optimiser.step()
    dense[0].sum().item()
    return n_steps * size / (time.monotonic() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--buckets", type=int, default=5_000_000)
    parser.add_argument("--batches", type=int, nargs="+", default=[4096, 32768])
    options = parser.parse_args()
    flags, data = prepare_clicks(options.rows)
    hashed = ["encoder=hash", f"buckets={options.buckets}"]
    sets = [f"columns.{name}.{setting}" for name in ("user", "item") for setting in hashed]
    sets += ["training.epochs=2", "training.evaluations=2"]

    gpu = torch.device("cuda", 0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=gpu)
    layouts = {
        f"CPU, {torch.get_num_threads()} threads": (Workers(torch.device("cpu")), Plan()),
        "GPU, local": (Workers(gpu), Plan()),
        "GPU, sharded": (Workers.of_process_group(gpu), Plan("sharded")),
        "GPU, servers": (Workers(gpu), Plan("servers", n_servers=1)),
    }
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print_header(
        ["Batch", "Layout", "ms a step", "Rows/s", "Over plain PyTorch", "Waiting for data", "Loss"]
    )
    for batch in options.batches:
        overrides = make_job(flags, sets=[*sets, f"training.batch_size={batch}"]).overrides
        config = default_config(data.profile).with_overrides(overrides)
        plain = plain_rows_a_second(TrainingJob(data, config), gpu)
        print_row(
            [
                batch,
                "GPU, plain PyTorch",
                f"{1000 * batch / plain:.1f}",
                f"{plain:,.0f}",
                "",
                "",
                "",
            ]
        )
        for name, (workers, plan) in layouts.items():
            warm, last = train(TrainingJob(data, config, plan=plan), workers, quiet)
            seconds, steps = last.seconds - warm.seconds, last.step - warm.step
            speed = len(data.train) / seconds
            waiting = (last.data_seconds - warm.data_seconds) / seconds
            cells = [f"{1000 * seconds / steps:.1f}", f"{speed:,.0f}"]
            cells += [f"{speed / plain:.1f}x", f"{waiting:.0%}", f"{last.loss:.4f}"]
            print_row([batch, name, *cells])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
