"""The settings that each family trains with: its defaults for the table, and any overrides."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from tabray.config.job import Job
from tabray.config.overrides import check_against_kind
from tabray.engine.protocol import run_one
from tabray.features.aggregates.spec import Request
from tabray.features.profile import Profile
from tabray.formats.records import identity, read_document, write_document
from tabray.logs import logger
from tabray.models import FAMILIES
from tabray.models.network.family import NETWORK, plan_training, train_network
from tabray.models.network.screening import Screening
from tabray.models.network.sizes import (
    SizeFront,
    Sizing,
    as_dims,
    at_widest,
    choose_sizing,
    learned_columns,
    size_front,
)
from tabray.pipeline.run import RunContext
from tabray.preprocess.encode import PreparedTable
from tabray.preprocess.profile import ProfiledTable
from tabray.storage import move
from tabray.training.config import NetworkConfig, Overrides
from tabray.training.defaults import for_gpus, format_1_defaults
from tabray.training.history import best_of
from tabray.training.job import Limit
from tabray.training.plan import size


@dataclass(frozen=True)
class ModelSettings:
    """Each family's settings. CatBoost's are here even if it is not trained, for `best.yaml`."""

    network: NetworkConfig
    baselines: dict[str, Any]
    size_front: list[Sizing] = field(default_factory=list)  # if embedding sizes were learned

    def of(self, family: str) -> Any:
        return self.network if family == "network" else self.baselines[family]

    @property
    def aggregates(self) -> list[Request]:
        return self.network.encodings.requests()

    @property
    def baseline_overrides(self) -> Overrides:
        spelled = (FAMILIES[name].as_overrides(value) for name, value in self.baselines.items())
        return {path: value for overrides in spelled for path, value in overrides.items()}


def resolve_settings(run: RunContext, table: ProfiledTable) -> ModelSettings:
    """Each family's defaults for this table, with the user's overrides. Refuses unsuitable ones."""
    job, profile = run.job, table.summary.profile
    for path, value in job.overrides.items():
        check_against_kind(path, value, profile)
    defaults: Overrides = {}
    if job.resumes_format_1:
        defaults = format_1_defaults(profile)
    elif job.n_gpus:
        defaults = for_gpus(profile, job.overrides, job.n_gpus)
    network = NETWORK.settings(profile, {**defaults, **job.overrides})
    plan_training(
        at_widest(network, job.sizes),
        profile,
        table.id_stats,
        job.options.worker_options,
        run.engine,
    )
    return ModelSettings(network, baseline_settings(job, profile))


def baseline_settings(job: Job, profile: Profile) -> dict[str, Any]:
    overrides = job.overrides
    if job.resumes_format_1:
        overrides = {("catboost", "one_hot_max_size"): 2, **overrides}
    names = dict.fromkeys(["catboost", *job.options.families[1:]])
    return {name: FAMILIES[name].settings(profile, overrides) for name in names}


def learn_embedding_sizes(
    run: RunContext, table: PreparedTable, settings: ModelSettings, deadline: float | None = None
) -> ModelSettings:
    """Turns every size that is `learned` into a number, by cutting a wide network down.

    A search has a `deadline`. It keeps what it learned, so that it resumes with the same sizes.
    """
    if not (columns := learned_columns(settings.network)):
        return settings
    data, widest = table.data, at_widest(settings.network, run.job.sizes)
    folder = run.folder.work if deadline is None else run.folder.trials
    if not (kept := folder / f"sizes-{identity(table.identity, widest)}.json").exists():
        logger.info(f"Learning sizes, from {run.job.sizes.widest} wide")
        limit = Limit() if deadline is None else Limit(time.time() + (deadline - time.time()) / 3)
        task = run.task(table, "network", checkpoints=run.folder.checkpoints / "sizes", limit=limit)
        checkpoints, _ = train_network(task, widest)
        best = checkpoints.folder(best_of(checkpoints.history()))
        costs = run_one(run.engine, lambda: Screening(data, widest, best).size_costs(columns))
        draft = run.folder.work / "sizes.json"
        write_document(draft, SizeFront(size_front(costs, widest, data.profile)))
        move(draft, kept)
    front = read_document(kept, SizeFront).sizings
    chosen = choose_sizing(front, run.job.sizes)
    logger.info(f"Cut {size(widest.embedding_bytes(data.profile))} to {size(chosen.n_bytes)}")
    return replace(settings, network=widest.with_overrides(as_dims(chosen.sizes)), size_front=front)
