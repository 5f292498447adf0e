"""The lines that a search logs as it goes."""

import math

from tabray.models import FAMILIES
from tabray.tuning.records import TrialRecord

_REMARKS = {"running": " so far", "pruned": " when stopped", "cut": " when cut short"}


def trial_line(trial: TrialRecord, error_name: str, is_best: bool, seconds_left: float) -> str:
    """Says what the trial changed, how it did, and how long the search has to go."""
    title = f"{FAMILIES[trial.family].title} trial {trial.number}, {trial.role}"
    outcome = f"validation {error_name} {trial.loss:.5g}{_REMARKS.get(trial.state, '')}"
    if trial.state == "failed":
        outcome = "failed; it diverged, or ray.log has the reason"
    change = f" ({trial.change})" if trial.change else ""
    return f"  {title}{change}: {outcome}{' (best)' * is_best}. {_time_left(seconds_left)}".rstrip()


def _time_left(seconds: float) -> str:
    if not math.isfinite(seconds):
        return ""
    minutes, rest = divmod(round(max(0, seconds)), 60)
    return f"About {minutes}:{rest:02} left"
