"""Sets a search up, from its journal if there is one, and runs its trials with Ray Tune."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler

from tabray.config.ensemble import EnsembleSettings
from tabray.config.job import Job
from tabray.config.log_settings import refuse_log_settings
from tabray.config.overrides import check_column_names
from tabray.engine.protocol import run_one
from tabray.errors import InputError, naming
from tabray.features.profile import Profile
from tabray.formats.records import identity
from tabray.logs import logger
from tabray.models import EXTRA_BASELINES, FAMILIES
from tabray.models.network.family import NETWORK
from tabray.models.trial import scored_rows
from tabray.pipeline.run import RunContext
from tabray.pipeline.settings import ModelSettings
from tabray.preprocess.encode import PreparedTable
from tabray.preprocess.log import PreparedLog
from tabray.preprocess.sources import Sources
from tabray.scoring.truth import JointTruth
from tabray.storage import Location
from tabray.training.config import section
from tabray.training.job import TrainingData
from tabray.training.plan import size
from tabray.tuning.ensemble import TrialEnsemble
from tabray.tuning.family_search import FamilySearch, StudyOptions
from tabray.tuning.family_spaces import BaselineSpace, NetworkSpace
from tabray.tuning.journal import JOURNAL_FILE, drop_torn_line, open_journal
from tabray.tuning.records import TrialRecord
from tabray.tuning.scheduler import Schedule, TrialScheduler
from tabray.tuning.space import Space, read_log_space, read_space
from tabray.tuning.suggestions import Suggestions, spelled_out

_CLOSING_SECONDS = 20.0  # scoring, the report, and stopping Ray
_WORKER_START_SECONDS = 25.0
_BEFORE_REFIT = 0.55  # of the budget
_REFIT_GROWTH = 1.5  # of the rows
_SCORING_MARGIN = 3.0  # on the held-out rows, for saving, the defaults and the importances
_SPEED_UP = 0.65  # of the ideal, on more CPUs
_DTYPE = ("network", "embedding_dtype")
_INTERRUPTED = "Keeping the best so far, once the trials have stopped. Ctrl-C again gives up"
_OTHER_DATA = (
    "Its trials ran on other rows: the table, its column options or --seed has changed since. "
    "Give the same again, or search into another --out."
)
_OTHER_SETTINGS = (
    "Its trials had another search space or other settings. Give the same --space, --config and "
    "--set again, or search into another --out."
)


@dataclass(frozen=True)
class Extensions:
    """What a Python caller may add to a search."""

    callbacks: Sequence[Any] = ()  # Tune's
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None

    def __post_init__(self) -> None:
        for name, kind in (("sampler", BaseSampler), ("pruner", BasePruner)):
            if not isinstance(given := getattr(self, name), kind | None):
                raise InputError(f"{name} is {given!r:.80}. Give an object of optuna.{name}s.")
        if isinstance(self.sampler, GridSampler | BruteForceSampler):  # they need `Study.optimize`
            raise InputError(
                f"sampler is a {type(self.sampler).__name__}, which cannot run here. Give a "
                "`space` that lists the values instead: no combination is sampled twice."
            )
        is_listed = isinstance(self.callbacks, list | tuple)
        if not is_listed or not all(hasattr(each, "on_trial_result") for each in self.callbacks):
            raise InputError(f"callbacks is {self.callbacks!r:.80}. Give a list of Ray Tune's.")


@dataclass(frozen=True)
class Search:
    """A search that is ready to run."""

    scheduler: TrialScheduler
    share: dict[str, float]  # of the CPUs and GPUs, for each worker of a trial
    trains_best_again: bool  # since trials run only some epochs, or on fewer workers
    callbacks: Sequence[Any]


def search_deadline(job: Job) -> float:
    """When training must end for the whole command to keep to `--budget`, as `time.time`."""
    share = _BEFORE_REFIT if job.options.refit else 1
    return time.time() + (job.options.budget or math.inf) * share - _CLOSING_SECONDS


def read_search_space(job: Job, sources: Sources) -> Space:
    """Reads `--space`. Refuses a search that cannot run, or that names an unknown column."""
    if job.options.engine == "local":
        raise InputError("A search runs on Ray. Drop --engine local, or use `tabray fit`.")
    name, is_log = job.options.space, job.table.is_log
    space = read_log_space(name) if is_log else read_space(name, job.resumes_format_1)
    named = [*space.named, *(path for start in space.starts for path in start)]
    with naming(name):
        refuse_log_settings(() if is_log else named)
    check_column_names(named, [*sources.features, *job.table.ignore])
    return space


def open_search(
    run: RunContext,
    table: PreparedTable,
    settings: ModelSettings,
    space: Space,
    deadline: float,
    extensions: Extensions,
) -> Search:
    """Opens each family's study, and shares the machines and the time out between them."""
    options, folder = run.job.options, run.folder
    for pattern in space.unmatched(table.data.profile):
        logger.warning(f'the rule with match "{pattern}" in {options.space} selects no column')
    needs = (FAMILIES[name].memory(table.data, settings.of(name)) for name in options.families)
    n_at_once, room = trials_that_fit(run, *needs)
    networks, baselines = _family_spaces(run.job, table.data.profile, settings, space, room)
    families = _studies_of_table(run, table, space, networks, baselines, extensions)

    resources = run.engine.resources  # as `trials_that_fit` has just counted them
    share = resources.for_each(n_at_once * options.trial_workers)
    again = networks.fidelity < 1 or options.needs_processes
    most = (deadline - time.time()) / 2
    final_cpus = options.workers * resources.for_each(options.workers)["CPU"]
    pace = min(1.0, options.trial_workers * share["CPU"] / final_cpus / _SPEED_UP)

    n_scored = _SCORING_MARGIN * sum(table.summary.n_rows[1:]) / final_cpus

    def reserve(chosen: Sequence[TrialRecord]) -> float:
        """The time to keep for scoring these, and for training the first in full."""
        seconds = chosen[0].seconds * pace / networks.fidelity if chosen else 0.0
        scoring = n_scored * sum(trial.measured["row_seconds"] for trial in chosen)
        return min(most, scoring + again * (_WORKER_START_SECONDS + seconds))

    folders = (folder.trials / "models", folder.work / "trials")
    schedule = Schedule(n_at_once, deadline, reserve)
    ensemble = _trial_ensemble(run, table.data, space, folders[0], final_cpus)
    scheduler = TrialScheduler(
        families, ensemble, schedule, options.seed, folders, table.data.error_name
    )
    announce_trials(run, space, scheduler)
    return Search(scheduler, share, again, extensions.callbacks)


def announce_trials(run: RunContext, space: Space, scheduler: TrialScheduler) -> None:
    where = "with the networks on GPUs" if run.engine.device == "cuda" else "on the CPU"
    n_earlier = sum(trial.counts for trial in scheduler.searches[0].records)
    after = f", after {n_earlier} earlier trials" if n_earlier else ""
    n_trials = _n_trials(run.job, space)
    extent = (
        f"{n_trials:,} network trial{'s' * (n_trials > 1)}"
        if n_trials
        else "trials until the budget ends"
    )
    logger.info(f"Running {extent}, {scheduler.schedule.n_at_once} at a time, {where}{after}")


def run_trials(run: RunContext, table: PreparedTable | PreparedLog, search: Search) -> None:
    """Runs trials on Ray Tune until the scheduler has no more."""
    run.wait_for_ray()
    from tabray.cluster.trial_runners import TrialRunners
    from tabray.cluster.tune import run_on_tune

    count, workers = search.scheduler.schedule.n_at_once, run.job.options.trial_workers
    runners = TrialRunners(
        count, workers, search.share, run.folder.work / "train", run.engine.resources
    )
    run_on_tune(search.scheduler, table.data, runners, run.folder.trials, search.callbacks)


@contextmanager
def keeping_the_best_on_ctrl_c(search: Search) -> Iterator[None]:
    """A first Ctrl-C ends the trials and keeps the best so far. A second ends the command."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        search.scheduler.interrupt()
        # Not from here, since the signal may have come while another line was being written.
        threading.Thread(target=logger.info, args=[_INTERRUPTED]).start()

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _n_trials(job: Job, space: Space) -> int | None:
    return job.options.trials or (None if job.options.budget else space.strategy.trials)


def _trial_ensemble(
    run: RunContext, data: TrainingData, space: Space, models: Location, n_cpus: float
) -> TrialEnsemble:
    job, labels = run.job, data.profile.labels
    given = {} if space.strategy.ensemble else {"max_models": 1}
    settings = EnsembleSettings(**given | section(job.overrides, "ensemble"))
    truth = run_one(run.engine, lambda: JointTruth.of(scored_rows(data), labels))
    for_refit = (job.options.refit and job.options.budget) or math.inf
    for_refit *= (1 - _BEFORE_REFIT) * _SPEED_UP * n_cpus / _REFIT_GROWTH
    return TrialEnsemble(truth, models, settings, job.sizes.max_bytes, for_refit)


def trials_that_fit(run: RunContext, n_bytes: int, *others: int) -> tuple[int, int]:
    """How many trials run at once, and the room of each, given the bytes that each family needs."""
    options, workers = run.job.options, run.job.options.trial_workers
    most = options.trials_at_once or run.engine.resources.trials_at_once(workers)
    for count in range(most, 0, -1):
        memory = run.engine.memory(count * workers, n_bytes)
        room = memory.room * workers
        if n_bytes <= room and (count == 1 or count * max(others, default=0) <= sum(memory.hosts)):
            return count, room
    raise InputError(
        f"A trial's embeddings need {size(n_bytes)}, and there is room for {size(room)}. Spread "
        "them over more --trial-workers, search with smaller sizes (--set sizes.max_mb=N), or use "
        "`tabray fit`, which can hold them on --servers."
    )


def _family_spaces(
    job: Job, profile: Profile, settings: ModelSettings, space: Space, room: int
) -> tuple[NetworkSpace, dict[str, BaselineSpace]]:
    config, sizes = settings.network, job.sizes
    if share := space.strategy.bytes_share:
        whole = config.with_overrides({_DTYPE: "float32"}).embedding_bytes(profile)
        sizes = replace(sizes, max_mb=min(sizes.max_bytes, max(1, share * whole)) / 1e6)
        # Rounding costs far less loss than narrower embeddings of the same bytes do.
        config = config.with_overrides({_DTYPE: job.overrides.get(_DTYPE, "int8")})
    defaults = spelled_out(config, settings.baseline_overrides)
    dimensions = space.dimensions(profile, job.overrides, defaults, job.sizes.widest)
    for path, dimension in dimensions.items():
        if isinstance(dimension, tuple) and "semantic" in dimension:
            config.with_overrides({path: "semantic"}).encodings.check()

    def suggestions(*sections: str) -> Suggestions:
        return Suggestions(defaults, {p: d for p, d in dimensions.items() if p[0] in sections})

    # From the config, where a `learned` of the user's has become a number.
    pinned = {p: defaults[p] for p in job.overrides if p[0] == "columns" and p in defaults}
    fidelity = min(1.0, space.strategy.trial_rows / (config.training.epochs * profile.n_rows))
    searched = suggestions(*NETWORK.sections, "columns")
    return NetworkSpace(searched, config, pinned, profile, sizes, room, fidelity), {
        name: BaselineSpace(name, suggestions(*FAMILIES[name].sections), untuned)
        for name, untuned in settings.baselines.items()
    }


def _studies_of_table(
    run: RunContext,
    table: PreparedTable,
    space: Space,
    networks: NetworkSpace,
    baselines: Mapping[str, BaselineSpace],
    extensions: Extensions,
) -> list[FamilySearch]:
    spaces = [networks, *(baselines[name] for name in run.job.options.families[1:])]
    searches = open_studies(run, space, spaces, 1 / math.sqrt(len(table.data.valid)), extensions)

    # Released searches hold this digest, so its terms and their order cannot change.
    catboost, price = baselines["catboost"], space.strategy.bytes_price
    searched = [sorted(each.suggestions.dimensions.items()) for each in (networks, catboost)]
    terms = (networks.config, networks.fidelity, networks.sizes, catboost.defaults, searched, price)
    for search in searches:
        digest = identity(*terms)
        if search.name in EXTRA_BASELINES:
            extra = baselines[search.name]
            digest = identity(vars(extra.defaults), sorted(extra.suggestions.dimensions.items()))
        resume_study(run, search, table.identity, digest)
    return searches


def open_studies(
    run: RunContext,
    space: Space,
    families: Sequence[Any],
    margin: float,
    extensions: Extensions,
) -> list[FamilySearch]:
    """A search of each family's space. The network's comes first, and only its trials count."""
    options, journal = run.job.options, run.folder.trials / JOURNAL_FILE
    drop_torn_line(journal)
    storage, shared = open_journal(journal), StudyOptions(options.seed, margin)
    counted = replace(shared, n_trials=_n_trials(run.job, space), is_exact=bool(options.trials))
    counted = replace(counted, sampler=extensions.sampler, pruner=extensions.pruner)
    return [
        FamilySearch(family, space, storage, shared if index else counted)
        for index, family in enumerate(families)
    ]


def resume_study(run: RunContext, search: FamilySearch, data: str, settings: str) -> None:
    """Refuses a study whose trials had other digests of their data or settings."""
    with naming(f"Cannot resume {run.folder.path}"):
        search.study.resume(data=(data, _OTHER_DATA), settings=(settings, _OTHER_SETTINGS))
