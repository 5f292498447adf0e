"""`--refit`: once the verdict is in, the held-out rows become training rows too."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.features.encoder import place_new_rows
from tabray.features.labels import Label
from tabray.features.numbers import Distribution
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.saved import Answer, Manifest, Saved
from tabray.table.split import Part, Split
from tabray.training.job import TrainingData
from tabray.workflows.encode import place_rows
from tabray.workflows.engine import Engine
from tabray.workflows.ingest import sample_training_rows
from tabray.workflows.judge import for_each_target
from tabray.workflows.scores import score_held_out
from tabray.workflows.survey import Survey
from tabray.workflows.tallies import gather_tallies

REFIT_NOTE = "The saved models were then trained again on all rows. These scores are from before."
WORSE_REFIT_NOTE = "Training again on all rows gave a worse model, so the one scored here is saved."


def all_rows(survey: Survey, seed: int, engine: Engine) -> tuple[Rows, Block]:
    """With a sample of them. Under --time, the buckets are spread over the whole span."""
    profile = survey.findings.profile
    rows = engine.map(survey.rows, _as_training_rows)
    share = len(survey.sample) / profile.n_rows
    sample = sample_training_rows(rows, seed, share, engine)
    if (position := profile.time_position) is None:
        return rows, sample
    times = sample.numbers[:, position].astype(np.float64)
    split = Split.from_sample(sample.key, times, seed, len(rows), (), {})

    def spread(table: pa.Table) -> pa.Table:
        block = Block.from_arrow(table)
        buckets = split.buckets(block.key, block.numbers[:, position].astype(np.float64))
        return replace(block, bucket=buckets).to_arrow()

    return engine.map(rows, spread), sample


def encode_again(
    profile: Profile, rows: Rows, sample: Block, max_ids: int, engine: Engine
) -> TrainingData:
    """The columns, combinations and units stay, so the settings and the calibration still fit."""
    keys = [key.key for key in profile.keys]
    gathered = gather_tallies(rows, keys, profile.labels, max_ids, engine)
    distributions = tuple(
        Distribution.of(values, max(old.n_missing, np.isnan(values).sum()))
        for old, values in zip(profile.distributions, sample.numbers.T, strict=True)
    )
    grown = tuple(key for key, _ in gathered)
    profile = replace(profile, n_rows=len(rows), distributions=distributions, keys=grown)
    return place_rows(rows, profile, tuple(handle for _, handle in gathered), engine)


def with_watched_rows(data: TrainingData, valid: Rows, engine: Engine) -> TrainingData:
    """The loop needs rows to score, to notice if it diverges. Their loss decides nothing else."""
    profile, tallies = data.profile, data.tallies

    def place(table: pa.Table) -> pa.Table:
        totals = [handle.get().totals for handle in tallies]
        return place_new_rows(Block.from_arrow(table), profile, totals).to_arrow()

    return replace(data, valid=engine.map(valid, place))


def refitted(manifest: Manifest, profile: Profile, learned_drift: bool) -> Manifest:
    """Under --time, calibration made up for a drift that the models may now have learned."""

    def uncalibrated(answer: Answer, label: Label) -> Answer:
        mixtures = {name: own.uncalibrated(label) for name, own in answer.mixtures.items()}
        return replace(answer, mixtures=mixtures)

    answers = manifest.answers
    if profile.time and learned_drift:
        answers = tuple(map(uncalibrated, answers, profile.labels))
    return replace(manifest, answers=answers, is_refitted=True)


def has_gone_wrong(refit: Saved, scored: Saved, rows: Rows, engine: Engine) -> bool:
    """Whether it loses to the scored model, for any target, on the very rows that it added."""
    ours, theirs = (score_held_out(s.folder, s.member_names, rows, engine) for s in (refit, scored))
    mixtures = refit.mixtures("best")

    def loses(index: int) -> bool:
        after, before = (own.scored(index, part=None) for own in (ours, theirs))
        return after.gate.passes(before.apply(mixtures[index]), after.apply(mixtures[index]))

    return any(for_each_target(loses, ours, engine))


def _as_training_rows(table: pa.Table) -> pa.Table:
    block = Block.from_arrow(table)
    return replace(block, part=np.zeros_like(block.part)).labelled(Part.TRAIN).to_arrow()
