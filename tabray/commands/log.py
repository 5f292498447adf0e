"""`fit`, `search` and `update` on a log of positives, each as its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tabray.config.job import Job
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel
from tabray.pipeline.log.evaluate import open_new_events, score_saved_run
from tabray.pipeline.log.results import LogResults, write_log_results
from tabray.pipeline.log.score import choose_model, list_result, score_held_out_events
from tabray.pipeline.log.search import (
    baselines_limit,
    keep_best_towers,
    open_log_search,
    summarise_log_search,
)
from tabray.pipeline.log.train import (
    refit_on_whole_log,
    resolve_log_settings,
    save_choice,
    save_shared_files,
    train_log_models,
)
from tabray.pipeline.log.update import (
    compared_with_earlier,
    log_update_job,
)
from tabray.pipeline.run import start_run
from tabray.pipeline.tune import (
    Extensions,
    keeping_the_best_on_ctrl_c,
    read_search_space,
    run_trials,
    search_deadline,
)
from tabray.preprocess.csv_cells import hold_csv_cells
from tabray.preprocess.log import prepare_log
from tabray.preprocess.log_columns import read_log, read_log_again
from tabray.preprocess.sources import open_sources


def fit_log(job: Job) -> dict[str, Any]:
    with start_run(job, open_sources(job)) as run:
        run = hold_csv_cells(run)

        # Tell the item's attributes from the context, and gather the catalogue and the histories.
        parsed = read_log(run)
        log = prepare_log(run, parsed)
        settings = resolve_log_settings(run, log)
        save_shared_files(run, log)

        # Train on the training rows, and pick a model on the validation rows. Then test.
        models = train_log_models(run, log, settings, settings.by_family)
        valid, test = score_held_out_events(run, log, models)
        save_choice(run, spec := choose_model(valid, models, log.data.metric))
        result = list_result(test, spec, valid)

        if job.options.refit:
            refit_on_whole_log(run, parsed, models, spec)
        return write_log_results(
            run, LogResults(log.summary, settings, models, result, job.options.refit)
        )


def search_log(job: Job, extensions: Extensions) -> dict[str, Any]:
    deadline, sources = search_deadline(job), open_sources(job)
    space = read_search_space(job, sources)
    with start_run(job, sources, is_search=True) as run:
        run = hold_csv_cells(run)
        parsed = read_log(run)
        log = prepare_log(run, parsed)
        settings = resolve_log_settings(run, log)
        save_shared_files(run, log)

        # The baselines tune themselves, and the network's trials get the rest of the time.
        tuning = open_log_search(
            run, log, settings.by_family["network"], space, deadline, extensions
        )
        limit = baselines_limit(deadline)
        models = train_log_models(run, log, settings, settings.baselines, limit=limit)
        with keeping_the_best_on_ctrl_c(tuning):
            run_trials(run, log, tuning)
            networks = keep_best_towers(run, log, tuning)

        valid, test = score_held_out_events(run, log, models | networks)
        models["network"] = networks["network"]
        save_choice(run, spec := choose_model(valid, models, log.data.metric))
        summary = summarise_log_search(run, tuning, spec, valid, test)
        result = list_result(test, spec, valid)

        if refits := job.options.refit and not tuning.scheduler.is_interrupted:
            refit_on_whole_log(run, parsed, models, spec)
        results = LogResults(log.summary, settings, models, result, refits, summary)
        return write_log_results(run, results)


def update_log(saved: SavedModel, flags: Mapping[str, Any], sets: Sequence[str]) -> dict[str, Any]:
    job, earlier = log_update_job(saved, flags, sets), LogModels(saved.files)
    with start_run(job, open_new_events(job, saved)) as run:
        run = hold_csv_cells(run)

        # The new events join the earlier histories, and every model learns from all of them.
        parsed = read_log_again(run, saved.profile)
        log = prepare_log(run, parsed, earlier)
        settings = resolve_log_settings(run, log, earlier)
        save_shared_files(run, log)
        models = train_log_models(run, log, settings, settings.by_family, earlier)

        # The shipped family stays, unless another beats it by more than noise.
        valid, test = score_held_out_events(run, log, models)
        spec, before = choose_model(valid, models, log.data.metric), saved.lists.shipped
        if before in models and not valid.beats(spec.shipped, before):
            spec = replace(spec, shipped=before)
        save_choice(run, spec)
        old = score_saved_run(run, parsed, saved, log.data)
        result = compared_with_earlier(list_result(test, spec, valid), old, saved.lists)

        if job.options.refit:
            refit_on_whole_log(run, parsed, models, spec, earlier)
        return write_log_results(
            run, LogResults(log.summary, settings, models, result, job.options.refit)
        )
