"""What a search's trials add up to."""

from collections.abc import Sequence

from tabray.tuning.records import DEFAULTS, TrialRecord


def counted(trials: Sequence[TrialRecord], family: str) -> list[TrialRecord]:
    """One side's trials that came to an end."""
    return [t for t in trials if t.family == family and t.state not in ("lost", "running")]


def was_searched(trials: Sequence[TrialRecord], family: str) -> bool:
    """Whether any settings but the defaults ran for long enough to be judged."""
    judged = ("finished", "pruned")
    return any(t.family == family and t.role != DEFAULTS and t.state in judged for t in trials)


def can_win(trial: TrialRecord) -> bool:
    return trial.has_model and not trial.is_over_cap


def trial_front(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The networks that no other beats in both bytes and loss, smallest first."""
    trained = [trial for trial in counted(trials, "network") if trial.has_model]
    front: list[TrialRecord] = []
    for trial in sorted(trained, key=lambda trial: (trial.n_bytes, trial.loss)):
        if trial.loss < (front[-1].loss if front else float("inf")):
            front.append(trial)
    return front
