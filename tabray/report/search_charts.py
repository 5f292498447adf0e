"""Charts of a search: loss against time, and against the embeddings' bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from tabray.models import FAMILIES
from tabray.models.network.sizes import Sizing
from tabray.report.drawing import COLOURS, Chart, LegendEntry, draw
from tabray.report.summary import NAMES
from tabray.report.trials import can_win, counted, trial_front
from tabray.training.plan import size
from tabray.tuning.records import TrialRecord

_MAX_DOTS = 1000  # of one kind
_CHOSEN = LegendEntry("chosen", "guide", "star")

Point = tuple[float, float]


def time_chart(trials: Sequence[TrialRecord], best_trials: Mapping[str, int]) -> Chart | None:
    families = {
        family: own for family in FAMILIES if any(map(can_win, own := counted(trials, family)))
    }
    if not families:
        return None

    def plot(axes: Axes) -> None:
        ceiling = _limit_losses(axes, list(families.values()), best_trials)
        for family, own in families.items():
            ends = np.cumsum([trial.cpu_seconds for trial in own])
            timed = [(t, (end, t.loss)) for t, end in zip(own, ends, strict=True)]
            x, y = np.array([point for trial, point in timed if can_win(trial)]).T
            best = np.minimum.accumulate(y)
            axes.step([*x, ends[-1]], [*best, best[-1]], where="post", color=COLOURS[family])
            _plot_trials(axes, family, timed, best_trials, ceiling)
        axes.set_xlim(left=0)

    legend = [LegendEntry(f"{NAMES[family]}, best so far", family) for family in families]
    legend += [
        LegendEntry("trial", "guide", "dot"),
        LegendEntry("stopped early or too large", "guide", "ring"),
    ]
    return draw(plot, "CPU seconds of search", "validation loss", [*legend, _CHOSEN], wide=True)


def bytes_chart(trials: Sequence[TrialRecord], best_trials: Mapping[str, int]) -> Chart | None:
    trained = [trial for trial in counted(trials, "network") if trial.has_model]
    if len({trial.n_bytes for trial in trained}) < 2:
        return None

    def plot(axes: Axes) -> None:
        ceiling = _limit_losses(axes, [trained], best_trials)
        x, y = np.array([(trial.n_bytes, trial.loss) for trial in trial_front(trials)]).T
        sizes = [trial.n_bytes for trial in trained]
        axes.step([*x, max(sizes)], [*y, y[-1]], where="post", color=COLOURS["network"])
        _plot_trials(
            axes, "network", [(t, (t.n_bytes, t.loss)) for t in trained], best_trials, ceiling
        )
        _scale_bytes(axes, sizes)

    legend = [LegendEntry("front", "network"), LegendEntry("trial", "guide", "dot"), _CHOSEN]
    if any(trial.is_over_cap for trial in trained):
        legend.append(LegendEntry("too large", "guide", "ring"))
    return draw(plot, "embeddings", "validation loss", legend)


def estimate_chart(front: Sequence[Sizing], chosen_bytes: int) -> Chart | None:
    """Apart from the trials: a rise is relative to a network that need not be among them."""
    if len(front) < 2:
        return None

    def plot(axes: Axes) -> None:
        sizes = [sizing.n_bytes for sizing in front]
        axes.plot(
            sizes, np.expm1([sizing.rise for sizing in front]), ".-", color=COLOURS["network"]
        )
        axes.axvline(chosen_bytes, linestyle="--", color=COLOURS["guide"], linewidth=1)
        axes.yaxis.set_major_formatter(lambda rise, _: f"{100 * rise:+.3g}%")
        _scale_bytes(axes, [*sizes, chosen_bytes])

    legend = [
        LegendEntry("estimated front", "network"),
        LegendEntry("the saved network", "guide", "dashes"),
    ]
    return draw(plot, "embeddings", "estimated rise in loss", legend)


def _plot_trials(
    axes: Axes,
    family: str,
    placed: Sequence[tuple[TrialRecord, Point]],
    best_trials: Mapping[str, int],
    ceiling: float,
) -> None:
    def dots(points: list[Point], kind: str, marker: str, **style: Any) -> None:
        x, y = np.reshape(points[:: len(points) // _MAX_DOTS + 1], (-1, 2)).T
        gid = f"{kind}-{family}"
        axes.plot(x, np.minimum(y, ceiling), marker, color=COLOURS[family], gid=gid, **style)

    scored = [(trial, point) for trial, point in placed if math.isfinite(trial.loss)]
    dots([point for trial, point in scored if can_win(trial)], "trials", "o", alpha=0.6)
    dots([point for trial, point in scored if not can_win(trial)], "others", "o", fillstyle="none")
    chosen = [point for trial, point in scored if trial.number == best_trials.get(family)]
    dots(chosen, "chosen", "*", markersize=15, markeredgecolor="white")


def _limit_losses(
    axes: Axes, families: Sequence[Sequence[TrialRecord]], best_trials: Mapping[str, int]
) -> float:
    """A few bad trials would flatten all others. Returns the height at which they are drawn."""
    scored = [[trial for trial in own if math.isfinite(trial.loss)] for own in families]
    losses = [trial.loss for own in scored for trial in own]
    # Each side's defaults, its winner and its better half are always in their true place.
    kept = [float(np.median([trial.loss for trial in own])) for own in scored]
    kept += [t.loss for own in scored for t in own if t.number in (0, best_trials.get(t.family))]
    low = min(losses)
    ceiling = min(max(losses), low + 2.5 * (max(kept) - low)) if max(kept) > low else max(losses)
    margin = 0.06 * (ceiling - low) or 0.01 * low or 1
    axes.set_ylim(low - margin, ceiling + margin)
    return ceiling


def _scale_bytes(axes: Axes, sizes: Sequence[int]) -> None:
    if 0 < 10 * min(sizes) < max(sizes):
        axes.set_xscale("log")
        is_narrow = max(sizes) < 300 * min(sizes)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if is_narrow else (1,)))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda n_bytes, _: size(n_bytes))
