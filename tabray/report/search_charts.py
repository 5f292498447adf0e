"""Charts of a search: loss against time, and against the embeddings' bytes."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from tabray.models import FAMILIES
from tabray.models.network.sizes import Sizing
from tabray.report.drawing import COLOURS, Chart, LegendEntry, draw
from tabray.report.summary import NAMES
from tabray.training.plan import size
from tabray.tuning.records import TrialRecord, ended_trials, pareto_front

_MAX_DOTS = 1000  # of one kind
_CHOSEN = LegendEntry("chosen", "guide", "star")

Point = tuple[float, float]


def time_chart(
    trials: Sequence[TrialRecord], best_trials: Mapping[str, int], error: str
) -> Chart | None:
    ended = {family: ended_trials(trials, family) for family in FAMILIES}
    families = {family: group for family, group in ended.items() if any(t.can_win for t in group)}
    if all(len(group) < 2 for group in families.values()):
        return None

    def plot(axes: Axes) -> None:
        ceiling = _limit_losses(axes, list(families.values()), best_trials)
        for family, group in families.items():
            ends = np.cumsum([trial.cpu_seconds for trial in group])
            timed = [(t, (end, t.loss)) for t, end in zip(group, ends, strict=True)]
            x, y = np.array([point for trial, point in timed if trial.can_win]).T
            best = np.minimum.accumulate(y)
            axes.step([*x, ends[-1]], [*best, best[-1]], where="post", color=COLOURS[family])
            _plot_trials(axes, family, timed, best_trials, ceiling)
        axes.set_xlim(left=0)

    legend = [LegendEntry(f"{NAMES[family]}, best so far", family) for family in families]
    legend += [
        LegendEntry("trial", "guide", "dot"),
        LegendEntry("stopped early or too large", "guide", "ring"),
    ]
    return draw(plot, "CPU seconds of search", error, [*legend, _CHOSEN])


def bytes_chart(
    trials: Sequence[TrialRecord], best_trials: Mapping[str, int], error: str
) -> Chart | None:
    trained = [trial for trial in ended_trials(trials, "network") if trial.has_model]
    if len({trial.n_bytes for trial in trained}) < 2:
        return None

    def plot(axes: Axes) -> None:
        ceiling = _limit_losses(axes, [trained], best_trials)
        x, y = np.array([(trial.n_bytes, trial.loss) for trial in pareto_front(trials)]).T
        sizes = [trial.n_bytes for trial in trained]
        axes.step([*x, max(sizes)], [*y, y[-1]], where="post", color=COLOURS["network"])
        plotted = [(trial, (trial.n_bytes, trial.loss)) for trial in trained]
        _plot_trials(axes, "network", plotted, best_trials, ceiling)
        _scale_bytes(axes, sizes)

    legend = [LegendEntry("front", "network"), LegendEntry("trial", "guide", "dot"), _CHOSEN]
    if any(trial.is_over_cap for trial in trained):
        legend.append(LegendEntry("too large", "guide", "ring"))
    return draw(plot, "embeddings", error, legend)


def estimate_chart(front: Sequence[Sizing], chosen_bytes: int) -> Chart | None:
    """The estimated rise in loss by size, from a network that need not be among the trials."""
    if len(front) < 2:
        return None

    def plot(axes: Axes) -> None:
        sizes = [sizing.n_bytes for sizing in front]
        rises = np.expm1([sizing.rise for sizing in front])
        axes.plot(sizes, rises, ".-", color=COLOURS["network"])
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
    plotted: Sequence[tuple[TrialRecord, Point]],
    best_trials: Mapping[str, int],
    ceiling: float,
) -> None:
    def dots(points: list[Point], kind: str, marker: str, **style: Any) -> None:
        x, y = np.reshape(points[:: len(points) // _MAX_DOTS + 1], (-1, 2)).T
        gid = f"{kind}-{family}"
        axes.plot(x, np.minimum(y, ceiling), marker, color=COLOURS[family], gid=gid, **style)

    scored = [(trial, point) for trial, point in plotted if math.isfinite(trial.loss)]
    dots([point for trial, point in scored if trial.can_win], "trials", "o", alpha=0.6)
    dots([point for trial, point in scored if not trial.can_win], "others", "o", fillstyle="none")
    chosen = [point for trial, point in scored if trial.number == best_trials.get(family)]
    dots(chosen, "chosen", "*", markersize=15, markeredgecolor="white")


def _limit_losses(
    axes: Axes, families: Sequence[Sequence[TrialRecord]], best_trials: Mapping[str, int]
) -> float:
    """Limits the axis so that bad trials do not flatten it. Returns the height for those."""
    scored = [[trial for trial in group if math.isfinite(trial.loss)] for group in families]
    losses = [trial.loss for trial in chain(*scored)]
    # Each family's defaults, its winner and its better half are always at their true height.
    kept = [float(np.median([trial.loss for trial in group])) for group in scored]
    kept += [t.loss for t in chain(*scored) if t.number in (0, best_trials.get(t.family))]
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
