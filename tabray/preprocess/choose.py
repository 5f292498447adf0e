"""Chooses, from a sample of the training rows, which combinations and aggregates the ids get."""

from dataclasses import replace
from functools import partial
from itertools import islice

from tabray.engine.protocol import run_one
from tabray.features.aggregates.base import Sample
from tabray.features.aggregates.choice import choose_aggregates
from tabray.features.aggregates.spec import Aggregate
from tabray.features.combinations import CombinationSettings, choose_combinations
from tabray.features.keys import Key
from tabray.features.linear_fit import LinearFit
from tabray.logs import logger
from tabray.preprocess.profile import ProfiledTable
from tabray.preprocess.sources import TableContext
from tabray.report.table_summary import describe_table


def choose_encoders(run: TableContext, table: ProfiledTable, at_least: int = 0) -> ProfiledTable:
    """Finds as many combinations as the settings ask for, or `at_least` so many for a search."""
    job, summary = run.job, table.summary
    logger.info(describe_table(summary))
    logger.info("Choosing combinations of columns, and aggregates")
    count = job.overrides.get(("combinations", "count"), CombinationSettings().count)
    count *= job.uses_statistic("combinations")
    sample = Sample(table.sample, summary.profile, job.options.max_ids)
    choose = partial(_choose, sample, max(count, at_least), not job.resumes_format_1)
    combinations, aggregates = run_one(run.engine, choose)
    summary = replace(summary, profile=replace(summary.profile, aggregates=tuple(aggregates)))
    return replace(table, summary=summary, combinations=tuple(combinations))


def _choose(sample: Sample, count: int, aggregates: bool) -> tuple[list[Key], list[Aggregate]]:
    # Aggregates are chosen beside the default number of combinations, so `count` changes none.
    fit = LinearFit(sample.block, sample.profile)
    combinations = choose_combinations(fit)
    keys = list(islice(combinations, CombinationSettings().count))
    chosen = (
        choose_aggregates(replace(sample, block=fit.sample), fit.copy(), keys) if aggregates else []
    )
    return [*keys, *islice(combinations, max(0, count - len(keys)))][:count], chosen
