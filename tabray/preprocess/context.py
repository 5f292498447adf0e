"""What every step of preprocessing is given."""

from dataclasses import dataclass

from tabray.config.job import Job
from tabray.engine.protocol import Engine
from tabray.preprocess.sources import Sources


@dataclass(frozen=True)
class TableContext:
    """A job, its opened tables, and the engine that reads them."""

    job: Job
    sources: Sources
    engine: Engine
