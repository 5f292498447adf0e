"""What a search came to: its gain over the defaults, why it ended, and what to run next."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tabray.engine.protocol import run_one
from tabray.models import family_of
from tabray.pipeline.next_steps import predicting_step, resuming_step
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import HeldOutScores
from tabray.pipeline.select import Selection, by_size, select_model
from tabray.pipeline.train import TrainedModels
from tabray.pipeline.tune import Search
from tabray.report.search_result import Gain, SearchSummary
from tabray.report.summary import NAMES
from tabray.scoring.metrics import error_name
from tabray.scoring.verdict import paired_difference
from tabray.table.split import Part
from tabray.tuning.records import TrialRecord, was_searched


def summarise_search(
    run: RunContext,
    search: Search,
    models: TrainedModels,
    scores: HeldOutScores,
    selections: Sequence[Selection],
) -> SearchSummary:
    """The gain and the ensemble's weights are those of the first target."""
    families, spec = search.scheduler.searches, selections[0].spec
    trials = [trial for searched in families for trial in searched.records if trial.counts]
    winners = {s.name: winner for s in families if (winner := s.ranking.winner)}
    weights = spec.blends[spec.shipped].uncalibrated(scores.profile.labels[0]).weights
    weights = {winners[n].name if n in winners else n: weight for n, weight in weights.items()}
    best = {name: [trial.number] for name, trial in winners.items()}
    by_name = {trial.name: trial for trial in trials}
    for name in sorted(weights, key=weights.__getitem__, reverse=True):
        if by_name[name] not in winners.values():
            best[family_of(name)].append(by_name[name].number)
    network = families[0]
    is_done = network.has_converged or network.is_exhausted
    n_trials = sum(trial.family == "network" for trial in trials)
    return SearchSummary(
        trials=trials,
        best_trials=best,
        weights=weights,
        error_name=error_name(scores.profile.labels),
        gain=_gain(run, models, scores, selections[0]),
        next_step=predicting_step(run.job) if is_done else resuming_step(run.job, n_trials),
        cpu_seconds={s.name: sum(trial.cpu_seconds for trial in s.records) for s in families},
        notes=tuple(search_notes(search, trials, list(winners))),
    )


def _gain(
    run: RunContext, models: TrainedModels, scores: HeldOutScores, selection: Selection
) -> Gain | None:
    """What is shipped, against what `fit` would have shipped of this run's default trials."""
    if "network" not in models.defaults:
        return None
    spec, defaults = selection.spec, models.defaults
    ranked = by_size(TrainedModels({family: models.by_name[n] for family, n in defaults.items()}))

    def compare() -> Gain:
        valid, test = scores.scored(0), scores.scored(0, Part.TEST)
        shipped = test.apply(spec.blends[spec.shipped])
        valid, test = (
            replace(rows, scores={family: rows.scores[name] for family, name in defaults.items()})
            for rows in (valid, test)
        )
        untuned = select_model(valid, spec.target, ranked).spec
        before = test.apply(untuned.blends[untuned.shipped])
        difference = paired_difference(replace(test, groups=test.draws), before, shipped)
        return Gain(**vars(difference), defaults=test.figure(before))

    return run_one(run.engine, compare)


def search_notes(
    search: Search, trials: Sequence[TrialRecord], families: list[str]
) -> Iterator[str]:
    scheduler, network = search.scheduler, search.scheduler.searches[0]
    if scheduler.is_interrupted:
        yield "The search was interrupted. --resume continues it."
    if names := [NAMES[name] for name in families if not was_searched(trials, name)]:
        named = " and ".join(names).replace("network", "the network")
        which = "" if len(names) == len(families) > 1 else f" for {named}"
        yield (
            f"Nothing was searched{which}: no settings but the defaults ran for long enough. To "
            "search, give the command again with --resume, and a larger --budget or more --trials."
        )
    for searched in (each for each in scheduler.searches if each.has_converged):
        yield (
            f"The {NAMES[searched.name]} search stopped early: its last {searched.patience} trials "
            "gained under 0.1%, so more are unlikely to pay."
        )
    if network.is_exhausted:
        yield "The search stopped early: the space has no new settings within the limits."
    if not network.ranking.leader:
        yield "No trial's embeddings were within search.bytes_share, so the defaults are kept."
    if network.networks and (fidelity := network.networks.fidelity) < 1:
        yield f"The defaults ran only {fidelity:.1%} of their epochs, which flatters the gain."
