"""The whole training step on one GPU, under each placement, against the same machine's CPU.

    python jobs/benchmarks/gpu.py

It needs no Ray. The default network trains on generated clicks, with users and items hashed into
large tables. `sharded` runs as one NCCL rank, and `servers` keeps the rows in host memory.
"""

import argparse

import torch
import torch.distributed as dist
from workloads import prepare_clicks, print_header, print_row, quiet

from tabray.config.job import make_job
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.plan import Plan
from tabray.training.workers import Workers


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
        ["Batch", "Layout", "ms a step", "Rows/s", "Over the CPU", "Waiting for data", "Loss"]
    )
    for batch in options.batches:
        overrides = make_job(flags, sets=[*sets, f"training.batch_size={batch}"]).overrides
        config, speeds = default_config(data.profile).with_overrides(overrides), []
        for name, (workers, plan) in layouts.items():
            warm, last = train(TrainingJob(data, config, plan=plan), workers, quiet)
            seconds, steps = last.seconds - warm.seconds, last.step - warm.step
            speeds.append(len(data.train) / seconds)
            waiting = (last.data_seconds - warm.data_seconds) / seconds
            cells = [f"{1000 * seconds / steps:.1f}", f"{speeds[-1]:,.0f}"]
            cells += [f"{speeds[-1] / speeds[0]:.1f}x", f"{waiting:.0%}", f"{last.loss:.4f}"]
            print_row([batch, name, *cells])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
