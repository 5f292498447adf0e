"""The bytes and times of one worker's step, for estimating what a larger job needs.

    python jobs/benchmarks/step.py

The default network for a large table, on generated clicks, with one thread and no Ray.
"""

import time
from statistics import mean

import torch
from workloads import prepare_clicks, print_header, print_row, quiet

from tabray.config.job import make_job
from tabray.embeddings.routing import Route
from tabray.features.encoder import Encoder
from tabray.network.network import Network
from tabray.training.batches import row_bytes, training_batches
from tabray.training.defaults import default_config
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.shuffle import Shuffle
from tabray.training.workers import Workers

BATCH, N_SHARDS = 4096, 8


def main() -> None:
    torch.set_num_threads(1)
    flags, data = prepare_clicks(1_000_000)
    sets = [f"training.batch_size={BATCH}", "training.epochs=2", "training.evaluations=2"]
    overrides = make_job(flags, sets=[*sets, "network.members=3"]).overrides
    config = default_config(data.profile).with_overrides(overrides)
    job, worker = TrainingJob(data, config), Workers(torch.device("cpu"))
    warm, last = train(job, worker, quiet)
    ms_a_step = 1000 / (last.step - warm.step)

    id_stats = [handle.get() for handle in data.id_stats]
    encoder = Encoder(
        data.profile, config.encodings, config.encodings.totals(data.profile, id_stats)
    )
    shuffle = Shuffle.of(data.train, row_bytes(data.train), BATCH, seed=0)
    chunk = next(training_batches(data.train, shuffle, encoder, id_stats, worker, first_step=0))
    (table,), started = job.tables, time.monotonic()
    routes = [Route(batch.ids[0], table, N_SHARDS, worker.device) for batch, _ in chunk]
    routing = (time.monotonic() - started) / len(routes)
    network = Network(encoder.shape, data.profile.labels, config.network, seed=0)
    n_entries = sum(len(stats.values) for stats in id_stats)
    stats_bytes = sum(
        t.values.nbytes + t.fold_sums.codes.nbytes + t.fold_sums.sums.nbytes for t in id_stats
    )

    print_header(["Measure", "Value"])
    for name, value in {
        "Columns and combinations with a statistic": len(id_stats),
        "Bytes of an encoded row": row_bytes(data.train),
        "Bytes of an entry of the id statistics": stats_bytes / n_entries,
        "Bytes of an embedding row with its optimiser": table.n_bytes / table.n_rows,
        "Dense weights": sum(weights.numel() for weights in network.parameters()),
        "Lookups in a step": chunk[0][0].ids[0].numel(),
        "Distinct rows among them": mean(sum(route.counts) for route in routes),
        "A step, ms": (last.seconds - warm.seconds) * ms_a_step,
        "Of which fetching and encoding, ms": (last.data_seconds - warm.data_seconds) * ms_a_step,
        f"Routing its ids to {N_SHARDS} shards, ms": 1000 * routing,
    }.items():
        print_row([name, f"{value:,.1f}".removesuffix(".0")])


if __name__ == "__main__":
    main()
