"""`tabray fit`: trains a network and CatBoost, compares them, and picks the one to predict with."""

from typing import Any

from tabray.commands.log import fit_log
from tabray.config.job import Job
from tabray.pipeline.background import save_background
from tabray.pipeline.encoders import save_encoders
from tabray.pipeline.folds import cross_validate
from tabray.pipeline.importances import measure_importances
from tabray.pipeline.refit import refit_on_all_rows
from tabray.pipeline.results import Results, write_results
from tabray.pipeline.run import RunContext, start_run
from tabray.pipeline.score import HeldOutScores, score_held_out_rows
from tabray.pipeline.select import save_selection, select_models
from tabray.pipeline.settings import learn_embedding_sizes, resolve_settings
from tabray.pipeline.train import train_models
from tabray.pipeline.verdict import compare_on_test_rows
from tabray.preprocess.choose import choose_encoders
from tabray.preprocess.csv_cells import hold_csv_cells
from tabray.preprocess.encode import encode_table
from tabray.preprocess.profile import profile_table
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import open_sources


def fit(job: Job) -> dict[str, Any]:
    """Runs the steps in order, and returns the contents of `result.json`."""
    if job.table.is_log:
        return fit_log(job)
    with start_run(job, open_sources(job)) as run:
        run = hold_csv_cells(run)
        results = cross_validate(run, _steps) if job.options.cv else _steps(run)[0]
        return write_results(run, results)


def _steps(run: RunContext) -> tuple[Results, HeldOutScores]:
    """All that is done on one split of the table."""
    # Prepare the table. Aggregates describe an id by its other rows, such as its last ones.
    split = read_and_split(run)
    profiled = profile_table(run, split)
    profiled = choose_encoders(run, profiled)
    settings = resolve_settings(run, profiled)
    table = encode_table(run, profiled, settings.aggregates)
    save_encoders(run, table.data)

    # Train on the training rows.
    settings = learn_embedding_sizes(run, table, settings)  # only if set to `learned`
    models = train_models(run, table, settings)

    # For each target, calibrate, blend and pick a model on the validation rows. Then test.
    scores = score_held_out_rows(run, table, models)
    selections = select_models(run, table, models, scores)
    save_selection(run, selections)
    verdicts = compare_on_test_rows(run, scores, selections)

    importances, is_refitted = {}, None
    if not run.job.fold or run.job.fold.is_last:  # whose model is the one that is saved
        save_background(run, table)
        importances = measure_importances(run, table)
        is_refitted = refit_on_all_rows(run, table, models) if run.job.options.refit else None
    return Results(table.summary, settings, models, verdicts, importances, is_refitted), scores
