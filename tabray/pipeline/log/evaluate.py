"""Scores a finished run's lists against other events."""

from tabray.config.job import Job, Paths
from tabray.engine.protocol import Engine
from tabray.errors import naming
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel
from tabray.pipeline.log.score import ListScores, list_result, score_lists
from tabray.preprocess.events import as_events, hold_out
from tabray.preprocess.log_columns import ParsedLog, read_log_again
from tabray.preprocess.sources import Sources, TableContext, open_sources
from tabray.report.result import TargetResult
from tabray.retrieval.data import items_of
from tabray.table.options import CsvOptions, TableOptions
from tabray.table.source import open_present
from tabray.table.split import Part


def evaluate_lists(
    saved: SavedModel, data: str, csv: CsvOptions, engine: Engine
) -> dict[str, TargetResult]:
    """Scores every row of `data` as a test row."""
    user, item = (side.fields.ids[0].name for side in (saved.profile, items_of(saved.profile)))
    job = Job(Paths(data), TableOptions(user=user, item=item), csv)
    run = TableContext(job, open_new_events(job, saved), engine)
    parsed = read_log_again(run, saved.profile, splits=False)
    with naming(data):
        return {item: list_result(score_saved_run(run, parsed, saved, None), saved.lists)}


def open_new_events(job: Job, earlier: SavedModel) -> Sources:
    """Opens the new log with whichever of the earlier run's columns it has."""
    sides = (earlier.profile, items_of(earlier.profile))
    names = [column.name for side in sides for column in side.fields.columns]
    data = job.in_memory.get("data", job.paths.data or "")
    present = open_present(data, job.table.essential, names, job.csv).schema.names
    return open_sources(job, present)


def score_saved_run(
    run: TableContext, parsed: ParsedLog, earlier: SavedModel, part: Part | None
) -> ListScores:
    """Its lists against one part's events, or all, by its own catalogue and histories."""
    engine, models, source = run.engine, LogModels(earlier.files), parsed.table.layout.fields
    (catalogue,) = engine.run([lambda: models.catalogue])
    (histories,) = engine.run([lambda: models.histories])
    users, item = parsed.users, parsed.items.ids[0].name
    events = run.map(
        parsed.table.rows, lambda b: as_events(b, source, users, item, catalogue.get())
    )
    held_out = hold_out(engine, events, part, earlier.profile, histories)
    return score_lists(engine, models, earlier.lists.models, held_out, earlier.lists.metric)
