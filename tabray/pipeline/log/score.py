"""Scores saved models' lists over the whole catalogue, chooses one, and gives the verdict."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.features.labels import Label
from tabray.features.rows import Handle
from tabray.logs import logger
from tabray.models import LOG_BASELINES, LOG_FAMILIES
from tabray.models.folder import ModelFolder
from tabray.models.recommenders.baseline import on_a_node
from tabray.models.recommenders.family import Fitted
from tabray.models.recommenders.item_search import ItemSearch
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import ListSpec
from tabray.pipeline.run import RunContext
from tabray.preprocess.log import PreparedLog
from tabray.report.result import TargetResult
from tabray.report.summary import NAMES
from tabray.retrieval.config import default_width
from tabray.retrieval.data import items_of
from tabray.retrieval.held_out import HeldOut
from tabray.scoring.gate import Gate
from tabray.scoring.metrics.queries import list_length
from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import Difference, paired_difference

_FEWEST_USERS = 50
_SHORTFALL = Label("NDCG", "regression", loss="mae")  # a user's loss is one minus the NDCG


@dataclass(frozen=True)
class ListScores:
    """How each model's lists do on some held-out events."""

    by_user: dict[str, np.ndarray]  # the NDCG
    metrics: dict[str, dict[str, float]]
    n_new_users: int

    @property
    def figures(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.by_user.items()}

    @property
    def n_users(self) -> int:
        return len(next(iter(self.by_user.values())))

    def beats(self, one: str, other: str) -> bool:
        """Whether one model is better by more than noise."""
        return Gate(self._truth).passes(self.by_user[one][:, None], self.by_user[other][:, None])

    def lead(self, one: str, other: str) -> Difference:
        """One model's NDCG minus the other's, with the interval over users."""
        return -paired_difference(self._truth, *(self.by_user[n][:, None] for n in (one, other)))

    @property
    def _truth(self) -> GroundTruth:
        return GroundTruth(_SHORTFALL, np.ones(self.n_users))


def score_lists(
    engine: Engine, models: LogModels, names: Iterable[str], events: Handle[HeldOut], metric: str
) -> ListScores:
    """Makes exact lists from the saved files, as `recommend` will load them."""
    n_bytes = 16 * items_of(models.profile).n_rows * default_width(models.profile)
    return on_a_node(engine, partial(_score, models, list(names), events, metric), n_bytes)


def score_held_out_events(
    run: RunContext, log: PreparedLog, names: Collection[str]
) -> tuple[ListScores, ListScores]:
    """The scores of the run's models on the validation rows, and on the test rows."""
    logger.info("Scoring the validation and test rows")
    data, outside = log.data, {n: run.folder.work / n for n in names if n not in LOG_FAMILIES}
    models = LogModels(ModelFolder(run.model.folder, elsewhere=outside))
    score = partial(score_lists, run.engine, models, names, metric=data.metric)
    return score(data.validation), score(log.test)


def best_model(valid: ListScores, names: Iterable[str]) -> str:
    """The best of those, or popularity if that is not beaten by more than noise."""
    best = max(names, key=valid.figures.__getitem__)
    return best if valid.beats(best, "popularity") else "popularity"


def choose_model(valid: ListScores, models: Mapping[str, Fitted], metric: str) -> ListSpec:
    baseline = max(
        (name for name in models if name in LOG_BASELINES), key=valid.figures.__getitem__
    )
    held_back = {name: list(model.limits) for name, model in models.items()}
    return ListSpec(tuple(models), best_model(valid, models), metric, baseline, held_back)


def list_result(test: ListScores, spec: ListSpec, valid: ListScores | None = None) -> TargetResult:
    """Each model's figures, and the verdict on the network against the best baseline."""
    difference = test.lead("network", spec.baseline)
    leader = "network" if difference.low > 0 else spec.baseline if difference.high < 0 else "tie"
    doubts = [text for name, texts in spec.held_back.items() if name != leader for text in texts]
    if leader not in ("network", "tie"):  # no other baseline's tuning would change that
        doubts = list(spec.held_back["network"])
    if test.n_users < _FEWEST_USERS:
        doubts.append(
            f"A verdict needs {_FEWEST_USERS} users with a new item in the test rows, and there "
            f"are {test.n_users}. Add events, or give more with --test."
        )
    notes = [
        f"Each list is chosen from the whole catalogue, for {test.n_users:,} users, of whom "
        f"{test.n_new_users:,} are new."
    ]
    if valid and spec.shipped == "popularity":
        notes.append("No model beat popularity on the validation rows by more than noise.")
    if "ials" not in spec.models:
        doubts.append(f"{NAMES['ials']} was not run. Drop --no-baseline to compare with it.")
    return TargetResult(
        task="recommendation",
        metric=spec.metric,
        test={name: test.figures[name] for name in spec.models},
        valid={name: valid.figures[name] for name in spec.models} if valid else {},
        metrics={name: test.metrics[name] for name in spec.models},
        difference=difference,
        verdict="tie" if doubts else leader,
        conclusive=not doubts,
        caveats=tuple(doubts),
        shipped=spec.shipped,
        notes=tuple(notes),
        baseline=spec.baseline,
    )


def _score(models: LogModels, names: list[str], events: Handle[HeldOut], metric: str) -> ListScores:
    held_out, k, by_user, metrics = events.get(), list_length(metric), {}, {}
    if not held_out.n_users:
        raise InputError("No row to score has an item that is new to its user. Add events.")
    for name in names:
        search = ItemSearch(models, name)
        lists = search.lists(held_out.requests, k, leaves_seen=True, exact=True).items
        by_user[name], metrics[name] = held_out.ndcg(lists, k), held_out.measure(lists, k)
    n_new_users = len(np.unique(held_out.owners[held_out.requests.users < 0]))
    return ListScores(by_user, metrics, n_new_users)
