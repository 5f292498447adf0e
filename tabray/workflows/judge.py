"""Scores the saved models, decides on the validation rows what to ship, and gives the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.features.rows import Rows
from tabray.models.members import Members
from tabray.models.model import Answer
from tabray.report.result import TargetResult
from tabray.scoring.losses import loss, metric_name
from tabray.scoring.metrics import side_metrics
from tabray.scoring.mixture import Mixture, cross_fitted_loss, fit_mixture
from tabray.scoring.verdict import paired_difference
from tabray.table.schema import Target
from tabray.table.split import Part
from tabray.workflows.engine import Engine


@dataclass(frozen=True)
class Scored:
    """One target on the rows of one part."""

    targets: np.ndarray
    scores: dict[str, np.ndarray]  # raw, by member


def judge(
    folder: Path,
    members: Sequence[str],
    rows: Rows,
    targets: Sequence[Target],
    labels: Sequence[Label],
    engine: Engine,
) -> list[tuple[Answer, TargetResult]]:
    """Scores come from the files that `predict` will load, so the two cannot differ."""
    scored = engine.map(rows, partial(_score, folder, members, uuid4()))
    _load.cache_clear()

    def judge_target(index: int) -> tuple[Answer, TargetResult]:
        block, label = scored.block(), labels[index]
        valid, test = (_select(block, p, index, labels, members) for p in (Part.VALID, Part.TEST))
        mixtures, valid_losses = choose_mixtures(label, valid)
        shipped = min(valid_losses, key=valid_losses.__getitem__)
        result = _result(label, mixtures, valid_losses, shipped, test)
        return Answer(targets[index], mixtures, shipped), result

    return [
        done.get() for done in engine.run([partial(judge_target, i) for i in range(len(labels))])
    ]


def choose_mixtures(label: Label, valid: Scored) -> tuple[dict[str, Mixture], dict[str, float]]:
    """The calibrated network, CatBoost as it is, and their blend, with their validation losses."""
    fitted = {"network": {"network": valid.scores["network"]}}
    mixtures, losses = {}, {}
    if "catboost" in valid.scores:
        fitted["blend"] = valid.scores
        mixtures["catboost"] = Mixture.unchanged("catboost", label)
        losses["catboost"] = loss(label, valid.scores["catboost"], valid.targets)
    for name, scores in fitted.items():
        mixtures[name] = fit_mixture(label, scores, valid.targets)
        losses[name] = cross_fitted_loss(label, scores, valid.targets)
    return mixtures, losses


def _result(
    label: Label,
    mixtures: Mapping[str, Mixture],
    valid: dict[str, float],
    shipped: str,
    test: Scored,
) -> TargetResult:
    scores = {"constant": np.tile(label.constant, (len(test.targets), 1))}
    scores |= {name: mixture.apply(test.scores) for name, mixture in mixtures.items()}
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


def _score(folder: Path, members: Sequence[str], token: UUID, table: pa.Table) -> pa.Table:
    """Keeps the held-out rows, with each member's raw scores in place of their features."""
    block = Block.from_arrow(table)
    block = block[(block.part != Part.TRAIN) & block.is_labelled]
    scores = [raw for name in members for raw in _load(folder, token).scores(name, block)]
    packed, nothing = np.hstack(scores, dtype=np.float32), block.places[:, :0]
    kept = Block(block.key, block.part, block.bucket, block.targets, packed, nothing, nothing)
    return kept.to_arrow()


@lru_cache(maxsize=1)
def _load(folder: Path, token: UUID) -> Members:
    """Once in each process. The token tells apart two runs that had the same folder."""
    return Members(folder)


def _select(
    block: Block, part: Part, index: int, labels: Sequence[Label], members: Sequence[str]
) -> Scored:
    block = block[(block.part == part) & ~np.isnan(block.targets[:, index])]
    first = sum(label.n_outputs for label in labels[:index])
    by_member = np.split(block.numbers, len(members), axis=1)
    scores = [raw[:, first : first + labels[index].n_outputs].astype("f8") for raw in by_member]
    return Scored(block.targets[:, index], dict(zip(members, scores, strict=True)))
