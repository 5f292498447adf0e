"""Scores the saved models, decides on the validation rows what to ship, and gives the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.features.fields import pack
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.features.tally import frequencies
from tabray.models.members import Members
from tabray.models.network_model import NetworkModel
from tabray.models.predictor import Answer
from tabray.report.result import TargetResult
from tabray.scoring.diagnosis import Diagnosis, diagnose
from tabray.scoring.losses import loss, metric_name
from tabray.scoring.metrics import side_metrics
from tabray.scoring.mixture import Mixture, cross_fitted_loss, fit_mixture
from tabray.scoring.verdict import paired_difference
from tabray.storage import Location
from tabray.table.schema import Target
from tabray.table.split import Part
from tabray.workflows.engine import Engine
from tabray.workflows.outcome import DEFAULT_CATBOOST

_N_DIAGNOSED_COLUMNS = 3
_RIVALS: Sequence[str] = ("network", "catboost")


@dataclass(frozen=True)
class Scored:
    """One target on the rows of one part."""

    targets: np.ndarray
    scores: dict[str, np.ndarray]  # raw, by member
    counts: dict[str, np.ndarray] = field(default_factory=dict)  # see `_training_counts`


@dataclass(frozen=True)
class Judged:
    answer: Answer
    result: TargetResult
    diagnosis: Diagnosis | None


def judge(
    folder: Location,
    members: Sequence[str],
    rows: Rows,
    targets: Sequence[Target],
    profile: Profile,
    engine: Engine,
    n_diagnosed: int,
) -> list[Judged]:
    """Scores come from the files that `predict` will load, so the two cannot differ.

    Only the first `n_diagnosed` targets get a diagnosis.
    """
    labels, columns = profile.labels, _largest_ids(profile)
    scored = engine.map(rows, partial(_score, folder, members, uuid4()))
    _load.cache_clear()

    def judge_target(index: int) -> Judged:
        block, label = scored.block(), labels[index]
        valid, test = (
            _select(block, part, index, labels, members, columns)
            for part in (Part.VALID, Part.TEST)
        )
        mixtures, valid_losses = choose_mixtures(label, valid)
        shipped = min(valid_losses, key=valid_losses.__getitem__)
        scores = _final_scores(label, mixtures, test)
        result = _result(label, scores, valid_losses, shipped, test)
        rivals = {name: scores[name] for name in _RIVALS if name in scores}
        diagnosis = None
        if index < n_diagnosed:
            diagnosis = diagnose(label, rivals, test.targets, test.counts)
        return Judged(Answer(targets[index], mixtures, shipped), result, diagnosis)

    return [
        done.get() for done in engine.run([partial(judge_target, i) for i in range(len(labels))])
    ]


def choose_mixtures(label: Label, valid: Scored) -> tuple[dict[str, Mixture], dict[str, float]]:
    """The calibrated network, CatBoost as it is, and their blend, with their validation losses."""
    fitted = {"network": {"network": valid.scores["network"]}}
    mixtures, losses = {}, {}
    if "catboost" in valid.scores:
        fitted["blend"] = {name: valid.scores[name] for name in ("network", "catboost")}
        mixtures["catboost"] = Mixture.unchanged("catboost", label)
        losses["catboost"] = loss(label, valid.scores["catboost"], valid.targets)
    for name, scores in fitted.items():
        mixtures[name] = fit_mixture(label, scores, valid.targets)
        losses[name] = cross_fitted_loss(label, scores, valid.targets)
    return mixtures, losses


def _final_scores(
    label: Label, mixtures: Mapping[str, Mixture], test: Scored
) -> dict[str, np.ndarray]:
    """Of all that is reported. The untuned CatBoost is in no mixture, so it cannot be shipped."""
    scores = {"constant": np.tile(label.constant, (len(test.targets), 1))}
    if DEFAULT_CATBOOST in test.scores:
        scores[DEFAULT_CATBOOST] = test.scores[DEFAULT_CATBOOST]
    return scores | {name: mixture.apply(test.scores) for name, mixture in mixtures.items()}


def _result(
    label: Label,
    scores: Mapping[str, np.ndarray],
    valid: dict[str, float],
    shipped: str,
    test: Scored,
) -> TargetResult:
    difference = None
    if "catboost" in scores:
        difference = paired_difference(label, scores["network"], scores["catboost"], test.targets)
    return TargetResult(
        task=label.task,
        metric=metric_name(label),
        test={name: loss(label, raw, test.targets) for name, raw in scores.items()},
        valid=valid,
        metrics={name: side_metrics(label, raw, test.targets) for name, raw in scores.items()},
        difference=difference,
        verdict=difference.verdict if difference else None,
        shipped=shipped,
    )


def _score(folder: Location, members: Sequence[str], token: UUID, table: pa.Table) -> pa.Table:
    """Keeps the held-out rows, with raw scores for their numbers and id counts for their places."""
    block = Block.from_arrow(table)
    block = block[(block.part != Part.TRAIN) & block.is_labelled]
    loaded = _load(folder, token)
    scores = np.hstack([raw for name in members for raw in loaded.scores(name, block)], dtype="f4")
    counts = _training_counts(loaded.network(), block)
    unused = {name: getattr(block, name)[:, :0] for name in ("hashes", "bags", "vectors")}
    return replace(block, numbers=scores, places=counts, **unused).to_arrow()


def _largest_ids(profile: Profile) -> list[str]:
    ids = profile.ids
    return sorted(ids, key=lambda name: -ids[name].n_values)[:_N_DIAGNOSED_COLUMNS]


def _training_counts(model: NetworkModel, block: Block) -> np.ndarray:
    """[n, n_columns]: how many training rows had each row's id, in the largest id columns."""
    profile, counts = model.profile, []
    for position in map(list(profile.ids).index, _largest_ids(profile)):
        totals = model.totals[position]
        values = totals.find(block.hashes[:, position])
        counts.append(frequencies(totals.sums[values], len(profile.labels)).astype("i4"))
    return pack(counts, len(block), "i4")


@lru_cache(maxsize=1)
def _load(folder: Location, token: UUID) -> Members:
    """Once in each process. The token tells apart two runs that had the same folder."""
    return Members(folder)


def _select(
    block: Block,
    part: Part,
    index: int,
    labels: Sequence[Label],
    members: Sequence[str],
    columns: Sequence[str],
) -> Scored:
    block = block[(block.part == part) & ~np.isnan(block.targets[:, index])]
    first = sum(label.n_outputs for label in labels[:index])
    by_member = np.split(block.numbers, len(members), axis=1)
    scores = [raw[:, first : first + labels[index].n_outputs].astype("f8") for raw in by_member]
    counts = dict(zip(columns, block.places.T, strict=True))
    return Scored(block.targets[:, index], dict(zip(members, scores, strict=True)), counts)
