"""`--refit`: once the verdict is in, the held-out rows become training rows too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tabray.engine.protocol import Engine, run_one
from tabray.features.block import Block
from tabray.features.key_stats import KeyStats
from tabray.features.labels import Label
from tabray.features.numbers import Distribution
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.logs import logger
from tabray.models import FAMILIES, family_of
from tabray.models.background import read_background
from tabray.models.saved import SavedModel, TargetSpec
from tabray.models.writer import ModelWriter
from tabray.pipeline.encoders import save_encoders
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import for_each_target, score_saved
from tabray.pipeline.train import TrainedModels
from tabray.preprocess.encode import PreparedTable, extend_profile, index_rows
from tabray.preprocess.id_stats import gather_aggregates, gather_id_stats
from tabray.preprocess.read import sample_training_rows
from tabray.table.split import Part, Split


def refit_on_all_rows(
    run: RunContext,
    table: PreparedTable,
    models: TrainedModels,
    earlier: SavedModel | None = None,
    ids_only: Mapping[str, Sequence[int]] | None = None,
) -> bool:
    """Trains each model again, for as long as the validation rows chose. False if that was worse.

    An update goes on from `earlier`. `ids_only` has the targets for which a model only learns ids.
    """
    logger.info("Training again on all rows, so the validation loss below is flattered")
    work, ids_only = run.folder.work, ids_only or {}
    rows, sample = _all_rows(run, table)
    if earlier:
        profile, id_stats = extend_profile(run, rows, len(rows), earlier)
    else:
        profile, id_stats = _profile_again(run, table.data.profile, rows, sample)
    # The validation rows show if training diverges. Their loss decides nothing else.
    table = replace(table, data=index_rows(run, profile, id_stats, rows, table.data.valid))

    again = replace(run, model=ModelWriter(work / "refit"))
    save_encoders(again, table.data, earlier, is_refit=True)
    for name, trained in models.saved.items():
        task, family = again.task(table, name, earlier), FAMILIES[family_of(name)]
        checkpoints = run.folder.checkpoints / f"refit{task.model_name or ''}"
        task = replace(task, checkpoints=checkpoints, scratch=work / "again")
        if len(targets := ids_only.get(name, ())) < len(profile.labels):
            family.refit(task, trained)
        if targets:
            family.update_ids(task, trained.settings, targets)

    scored = SavedModel(run.model.folder)
    if background := read_background(scored):  # no row is held out any more, to take its place
        again.model.write_background(background)
    manifest = replace(scored.manifest, is_refitted=True)
    if profile.time and "network" not in ids_only:
        specs = map(_uncalibrated, manifest.target_specs, profile.labels)
        manifest = replace(manifest, target_specs=tuple(specs))
    run_one(run.engine, partial(again.model.write_manifest, manifest))
    if _is_worse(SavedModel(again.model.folder), scored, table.rows, run.engine):
        return False
    run.model.move_in(again.model.folder)
    return True


def _all_rows(run: RunContext, table: PreparedTable) -> tuple[Rows, Block]:
    """Every row as a training row, and a sample. Under --time, the subfolds span them all."""
    profile = table.data.profile
    rows = run.map(table.rows, _as_training_rows)
    sample = sample_training_rows(run, rows, len(table.sample) / profile.n_rows)
    if (position := profile.time_position) is None:
        return rows, sample
    times = sample.numbers[:, position].astype(np.float64)
    split = Split.from_sample(sample.row_number, times, run.job.options.seed, len(rows), (), {})

    def spread(block: Block) -> Block:
        subfolds = split.subfolds(block.row_number, block.numbers[:, position].astype(np.float64))
        return replace(block, subfold=subfolds)

    return run.map(rows, spread), sample


def _profile_again(
    run: RunContext, profile: Profile, rows: Rows, sample: Block
) -> tuple[Profile, tuple[KeyStats, ...]]:
    """Counts anew. The columns, combinations and units stay, so settings and blends still fit."""
    keys, id_stats = gather_id_stats(run, rows, [key.key for key in profile.keys], profile.labels)
    distributions = tuple(
        Distribution.of(values, max(old.n_missing, np.isnan(values).sum()))
        for old, values in zip(profile.distributions, sample.numbers.T, strict=True)
    )
    profile = replace(profile, n_rows=len(rows), distributions=distributions, keys=keys)
    return profile, id_stats + gather_aggregates(run, rows, profile)


def _uncalibrated(spec: TargetSpec, label: Label) -> TargetSpec:
    """The spec without calibration, which under --time made up for a drift that is now learned."""
    return replace(spec, blends={name: b.uncalibrated(label) for name, b in spec.blends.items()})


def _is_worse(refit: SavedModel, scored: SavedModel, rows: Rows, engine: Engine) -> bool:
    """Whether it loses to the scored model, for any target, on the very rows that it added."""
    new, old = (score_saved(engine, rows, saved) for saved in (refit, scored))
    blends = refit.blends("best")

    def loses(index: int) -> bool:
        after, before = (scores.scored(index, part=None) for scores in (new, old))
        return after.gate.passes(before.apply(blends[index]), after.apply(blends[index]))

    return any(for_each_target(loses, new, engine))


def _as_training_rows(block: Block) -> Block:
    return replace(block, part=np.zeros_like(block.part)).labelled(Part.TRAIN)
