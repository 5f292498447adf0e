"""The `ensemble` settings, which bound what a search ships."""

from dataclasses import dataclass

from tabray.errors import require_range


@dataclass(frozen=True)
class EnsembleSettings:
    max_models: int = 8  # at 1, a single network or baseline is shipped
    max_mb: float = 1000.0  # of all its models' files
    max_row_ms: float = 0.5  # CPU time for all its models to score a row, in large batches

    def __post_init__(self) -> None:
        require_range(self, max_models=(1, 16), max_mb=(1e-6, 1e9), max_row_ms=(1e-6, 1e9))

    @property
    def limits(self) -> tuple[float, float, float]:
        """In models, bytes and seconds."""
        return self.max_models, 1e6 * self.max_mb, self.max_row_ms / 1000
