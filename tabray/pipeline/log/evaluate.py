"""Scores a finished run's lists against other events."""

from dataclasses import replace

import numpy as np

from tabray.config.job import Job
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel
from tabray.pipeline.log.score import ListScores, score_lists
from tabray.preprocess.events import as_events, hold_out
from tabray.preprocess.log_columns import ParsedLog
from tabray.preprocess.sources import Sources, TableContext, open_sources
from tabray.retrieval.data import LogData, items_of
from tabray.table.source import open_present
from tabray.table.split import Part


def open_new_events(job: Job, earlier: SavedModel) -> Sources:
    """Opens the new log with whichever of the earlier run's columns it has."""
    sides = (earlier.profile, items_of(earlier.profile))
    names = [column.name for side in sides for column in side.fields.columns]
    data = job.in_memory.get("data", job.paths.data or "")
    present = open_present(data, job.table.essential, names, job.csv).schema.names
    return open_sources(job, present)


def score_saved_run(
    run: TableContext, parsed: ParsedLog, saved: SavedModel, newer: LogData | None = None
) -> ListScores:
    """Its lists against all events, or against those that an update's `newer` log is tested on."""
    engine, models, source = run.engine, LogModels(saved.files), parsed.table.layout.fields
    (catalogue,) = engine.run([lambda: models.catalogue])
    (histories,) = engine.run([lambda: models.histories])
    users, item = parsed.users, parsed.items.ids[0].name

    def scored(block: Block) -> Block:
        if newer:
            block = block.labelled(Part.TEST)
            items = newer.catalogue.get().find(source.values(block, item)[:, 0])
            block = block[
                ~newer.histories.get().holds(block.queries[:, 0], items, newer.items.n_rows)
            ]
        events = as_events(block, source, users, item, catalogue.get())
        return replace(events, part=np.full_like(events.part, Part.TEST))

    if not len(events := run.map(parsed.table.rows, scored)):
        raise InputError("No row has both a user and an item.")
    held_out = hold_out(engine, events, Part.TEST, saved.profile, histories)
    return score_lists(engine, models, saved.lists.models, held_out, saved.lists.metric)
