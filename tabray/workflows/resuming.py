"""Lets a run of format 1 go on: its trials and checkpoints fit only its own preparation."""

from collections.abc import Callable
from dataclasses import replace

from tabray.models.documents import FORMAT
from tabray.storage import Location
from tabray.workflows.job import Job

_FORMAT_FILE = "format.json"  # format 1 wrote none


def as_it_was_begun(job: Job, progress: Location, begun: str, say: Callable[[str], None]) -> Job:
    """`progress` is the folder of trials or checkpoints, and `begun` matches a sign of some."""
    if not (progress / _FORMAT_FILE).exists():
        if any(progress.glob(begun)):
            say("An earlier version began this run, so it goes on with that version's defaults")
            return replace(job, resumes_format_1=True)
        progress.mkdir(parents=True, exist_ok=True)
        (progress / _FORMAT_FILE).write_bytes(b'{"format": %d}' % FORMAT)
    return job
