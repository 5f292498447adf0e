"""`tabray search`: `fit`, with the best settings that trials find for the network and CatBoost."""

from dataclasses import replace
from typing import Any

from tabray.commands.log import search_log
from tabray.config.job import Job
from tabray.logs import logger
from tabray.pipeline.background import save_background
from tabray.pipeline.best_trials import keep_best_trials
from tabray.pipeline.encoders import save_encoders
from tabray.pipeline.importances import measure_importances
from tabray.pipeline.refit import refit_on_all_rows
from tabray.pipeline.results import Results, write_results
from tabray.pipeline.run import start_run
from tabray.pipeline.score import score_held_out_rows
from tabray.pipeline.search_summary import summarise_search
from tabray.pipeline.select import drop_unused_models, save_selection, select_models
from tabray.pipeline.settings import learn_embedding_sizes, resolve_settings
from tabray.pipeline.tune import (
    Extensions,
    keeping_the_best_on_ctrl_c,
    open_search,
    read_search_space,
    run_trials,
    search_deadline,
)
from tabray.pipeline.verdict import compare_on_test_rows
from tabray.preprocess.choose import choose_encoders
from tabray.preprocess.csv_cells import hold_csv_cells
from tabray.preprocess.encode import encode_table
from tabray.preprocess.profile import profile_table
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import open_sources


def search(job: Job, extensions: Extensions = Extensions()) -> dict[str, Any]:  # noqa: B008 (frozen)
    """Runs the steps in order, and returns the contents of `result.json`."""
    if job.options.cv:  # a job file serves both commands
        logger.warning("A search has one split, so `cv` is left out. Only `tabray fit` takes it.")
        job = replace(job, options=replace(job.options, cv=None))
    if job.table.is_log:
        return search_log(job, extensions)
    deadline = search_deadline(job)
    sources = open_sources(job)
    read_search_space(job, sources)  # refuses a bad one before anything is written
    with start_run(job, sources, is_search=True) as run:
        run = hold_csv_cells(run)
        space = read_search_space(
            run.job, sources
        )  # as it was, if an earlier version began the run

        # Prepare the table once, with every encoder of the ids that any trial may ask for.
        split = read_and_split(run)
        profiled = profile_table(run, split)
        profiled = choose_encoders(run, profiled, space.most_combinations(job.overrides))
        settings = resolve_settings(run, profiled)
        searched = space.aggregates(profiled.summary.profile, job.overrides)
        table = encode_table(run, profiled, settings.aggregates, searched)
        save_encoders(run, table.data)

        # Try settings on the training rows, and keep each family's best and an ensemble.
        settings = learn_embedding_sizes(run, table, settings, deadline)  # only if `learned`
        tuning = open_search(run, table, settings, space, deadline, extensions)
        with keeping_the_best_on_ctrl_c(tuning):
            run_trials(run, table, tuning)
            models = keep_best_trials(run, table, tuning)

        # For each target, calibrate, blend and pick a model on the validation rows. Then test.
        scores = score_held_out_rows(run, table, models)
        selections = select_models(run, table, models, scores)
        summary = summarise_search(run, tuning, models, scores, selections)
        models = drop_unused_models(models, selections)
        save_selection(run, selections)
        save_background(run, table)
        verdicts = compare_on_test_rows(run, scores, selections)
        importances = measure_importances(run, table)

        should_refit = job.options.refit and not tuning.scheduler.is_interrupted
        is_refitted = refit_on_all_rows(run, table, models) if should_refit else None
        results = Results(table.summary, settings, models, verdicts, importances, is_refitted)
        return write_results(run, replace(results, search=summary))
