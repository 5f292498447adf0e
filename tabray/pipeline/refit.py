"""`--refit`: once the verdict is in, the held-out rows become training rows too."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import Engine, run_one
from tabray.features.block import Block
from tabray.features.encoder import index_new_rows
from tabray.features.labels import Label
from tabray.features.numbers import Distribution
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models import FAMILIES
from tabray.models.saved import SavedModel, TargetSpec
from tabray.models.writer import ModelWriter
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import for_each_target, score_saved
from tabray.pipeline.train import TrainedModels
from tabray.preprocess.encode import PreparedTable, index_rows
from tabray.preprocess.extend import extend_rows
from tabray.preprocess.id_stats import gather_id_stats
from tabray.preprocess.read import sample_training_rows
from tabray.preprocess.vocabulary import save_encoders
from tabray.table.split import Part, Split
from tabray.training.job import TrainingData

logger = logging.getLogger(__name__)


def refit_on_all_rows(
    run: RunContext,
    table: PreparedTable,
    models: TrainedModels,
    earlier: SavedModel | None = None,
    ids_only: Mapping[str, Sequence[int]] | None = None,
) -> bool:
    """Trains each model again, for as long as the validation rows chose. False if that was worse.

    An update goes on from `earlier`. `ids_only` has the targets for which a family only learns ids.
    """
    logger.info("Training again on all rows, so the validation loss below is flattered")
    engine, work, ids_only = run.engine, run.folder.work, ids_only or {}
    rows, sample = _all_rows(run, table)
    if earlier:
        data = extend_rows(run, rows, len(rows), earlier)
    else:
        data = _encode_again(run, table.data.profile, rows, sample)
    data, model = _with_watched_rows(data, table.data.valid, engine), ModelWriter(work / "refit")
    pieces = [piece for source in run.sources.tables for piece in source.pieces]
    save_encoders(model, data, pieces, earlier, engine)
    for name, trained in models.by_family.items():
        task = run.task(table, name, earlier, data=data, folder=model.folder_for(name))
        task = replace(task, checkpoints=run.folder.checkpoints / "refit", scratch=work / "again")
        if len(targets := ids_only.get(name, ())) < len(data.profile.labels):
            FAMILIES[name].refit(task, trained)
        if targets:
            FAMILIES[name].update_ids(task, trained.settings, targets)
    scored = SavedModel(run.model.folder)
    manifest = replace(scored.manifest, is_refitted=True)
    if data.profile.time and "network" not in ids_only:
        specs = map(_uncalibrated, manifest.target_specs, data.profile.labels)
        manifest = replace(manifest, target_specs=tuple(specs))
    run_one(engine, partial(model.write_manifest, manifest))
    if _is_worse(SavedModel(model.folder), scored, table.rows, engine):
        return False
    run.model.move_in(model.folder)
    return True


def _all_rows(run: RunContext, table: PreparedTable) -> tuple[Rows, Block]:
    """Every row as a training row, and a sample. Under --time, the subfolds span them all."""
    engine, seed, profile = run.engine, run.job.run.seed, table.data.profile
    rows = engine.map(table.rows, _as_training_rows)
    sample = sample_training_rows(rows, seed, len(table.sample) / profile.n_rows, engine)
    if (position := profile.time_position) is None:
        return rows, sample
    times = sample.numbers[:, position].astype(np.float64)
    split = Split.from_sample(sample.row_number, times, seed, len(rows), (), {})

    def spread(arrow: pa.Table) -> pa.Table:
        block = Block.from_arrow(arrow)
        subfolds = split.subfolds(block.row_number, block.numbers[:, position].astype(np.float64))
        return replace(block, subfold=subfolds).to_arrow()

    return engine.map(rows, spread), sample


def _encode_again(run: RunContext, profile: Profile, rows: Rows, sample: Block) -> TrainingData:
    """The columns, combinations and units stay, so the settings and the calibration still fit."""
    keys = [key.key for key in profile.keys]
    gathered = gather_id_stats(rows, keys, profile.labels, run.job.run.max_ids, run.engine)
    distributions = tuple(
        Distribution.of(values, max(old.n_missing, np.isnan(values).sum()))
        for old, values in zip(profile.distributions, sample.numbers.T, strict=True)
    )
    grown = tuple(key for key, _ in gathered)
    profile = replace(profile, n_rows=len(rows), distributions=distributions, keys=grown)
    return index_rows(rows, profile, tuple(handle for _, handle in gathered), run.engine)


def _with_watched_rows(data: TrainingData, valid: Rows, engine: Engine) -> TrainingData:
    """The loop needs rows to score, to notice if it diverges. Their loss decides nothing else."""
    profile, id_stats = data.profile, data.id_stats

    def index(table: pa.Table) -> pa.Table:
        totals = [handle.get().totals for handle in id_stats]
        return index_new_rows(Block.from_arrow(table), profile, totals).to_arrow()

    return replace(data, valid=engine.map(valid, index))


def _uncalibrated(spec: TargetSpec, label: Label) -> TargetSpec:
    """Under --time, calibration made up for a drift that the models have now learned."""
    return replace(spec, blends={name: b.uncalibrated(label) for name, b in spec.blends.items()})


def _is_worse(refit: SavedModel, scored: SavedModel, rows: Rows, engine: Engine) -> bool:
    """Whether it loses to the scored model, for any target, on the very rows that it added."""
    new, old = (score_saved(engine, rows, saved) for saved in (refit, scored))
    blends = refit.blends("best")

    def loses(index: int) -> bool:
        after, before = (scores.scored(index, part=None) for scores in (new, old))
        return after.gate.passes(before.apply(blends[index]), after.apply(blends[index]))

    return any(for_each_target(loses, new, engine))


def _as_training_rows(table: pa.Table) -> pa.Table:
    block = Block.from_arrow(table)
    return replace(block, part=np.zeros_like(block.part)).labelled(Part.TRAIN).to_arrow()
