"""`tabray update`: a run's models go on learning from new rows, into a new run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tabray.commands.log import update_log
from tabray.models.saved import SavedModel
from tabray.pipeline.background import save_background
from tabray.pipeline.encoders import save_encoders
from tabray.pipeline.importances import measure_importances
from tabray.pipeline.refit import refit_on_all_rows
from tabray.pipeline.results import Results, write_results
from tabray.pipeline.run import start_run
from tabray.pipeline.score import score_held_out_rows, score_saved
from tabray.pipeline.select import drop_unused_models, save_selection
from tabray.pipeline.train import train_models
from tabray.pipeline.update import (
    UpdateGate,
    compare_with_earlier,
    fine_tuning_settings,
    keep_what_gains,
    restore_earlier_model,
    select_updated_models,
    update_job,
)
from tabray.pipeline.verdict import compare_on_test_rows
from tabray.preprocess.csv_cells import hold_csv_cells
from tabray.preprocess.encode import extend_table
from tabray.preprocess.read import Layout, read_and_split
from tabray.preprocess.sources import open_sources


def update(earlier_run: str, flags: Mapping[str, Any], sets: Sequence[str] = ()) -> dict[str, Any]:
    """Runs the steps in order, and returns the contents of `result.json`."""
    earlier = SavedModel(earlier_run)
    if earlier.manifest.lists:
        return update_log(earlier, flags, sets)
    job = update_job(earlier, flags, sets)
    sources = open_sources(job, [column.name for column in earlier.profile.fields.columns])
    with start_run(job, sources) as run:
        run = hold_csv_cells(run)

        # Prepare the new rows as the earlier ones were, adding their ids.
        parsed = read_and_split(run, Layout.of(earlier, job.csv))
        table = extend_table(run, parsed, earlier)
        save_encoders(run, table.data, earlier)

        # Train on, and keep only what gains on the validation rows.
        settings = fine_tuning_settings(run, table, earlier)
        models = train_models(run, table, settings, earlier)
        gate = UpdateGate(earlier, score_saved(run.engine, table.rows, earlier))
        kept = keep_what_gains(run, table, models, gate)

        # Choose what to ship. If that is worse than the earlier model, go back to it.
        scores = score_held_out_rows(run, table, kept.models)
        if selections := select_updated_models(run, kept, scores, gate):
            models = drop_unused_models(kept.models, selections)
            extent, summary = kept.extent, table.summary
            save_selection(run, selections, replace(earlier.manifest, is_refitted=False))
            save_background(run, table, earlier)
        else:
            models, selections = kept.models, restore_earlier_model(run, gate)
            scores, extent = gate.old, "rejected"
            summary = replace(table.summary, profile=earlier.profile)
            save_selection(run, selections, earlier.manifest)

        verdicts = compare_on_test_rows(run, scores, selections)
        verdicts = compare_with_earlier(run, scores, verdicts, gate)
        importances, is_refitted = measure_importances(run, table), None
        if job.options.refit and extent != "rejected":
            is_refitted = refit_on_all_rows(run, table, models, earlier, kept.ids_only)
        results = Results(summary, settings, models, verdicts, importances, is_refitted, extent)
        return write_results(run, results)
