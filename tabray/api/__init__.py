"""The commands from Python, and what they return."""

from tabray.api.functions import evaluate, fit, profile, search, update
from tabray.api.jobs import job_of
from tabray.api.loaded import load
from tabray.api.results import Run

__all__ = ["Run", "evaluate", "fit", "job_of", "load", "profile", "search", "update"]
