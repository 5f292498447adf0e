"""Charts of the trained models: how they learned, their calibration, and an embedding."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from tabray.models.trees.boosting import TreeFit
from tabray.report.drawing import COLOURS, Chart, LegendEntry, draw
from tabray.report.embedding_map import EmbeddingMap
from tabray.table.schema import Target
from tabray.training.history import Evaluation

SCALE = ("#3b2a7a", "#2c7fb8", "#41b6a6", "#f2c230")  # from a low mean target to a high one
_MAX_POINTS, _MAX_NAMES = 300, 14
_CHARACTER, _LINE = 0.026, 0.06  # as shares of the map's width and height
_CALIBRATION_AXES = {
    "binary": ("predicted probability", "observed share"),
    "multiclass": ("probability of the likeliest class", "share that was right"),
    "regression": ("mean prediction", "mean actual value"),
    "quantiles": ("predicted quantile", "share of rows at or below it"),
}


def learning_charts(
    history: Sequence[Evaluation],
    epochs: float,
    fits: Mapping[str, Sequence[TreeFit]],
    names: Mapping[str, str],
    error: str,
) -> list[Chart]:
    """The learning curves of the network and of the trees, as two charts on one scale."""
    network = np.array([(epochs * point.done, point.loss) for point in history]).T
    trees = {model: _joint_curve(by_target) for model, by_target in fits.items()}
    curves = [network[1], *(losses for _, losses in trees.values())]
    low = min(curve.min() for curve in curves)
    # The steep start would flatten the part where the models differ.
    high = max(curve[len(curve) // 12 :].max() for curve in curves)
    margin = 0.08 * (high - low) or 0.01 * high or 1

    def chart(lines: Mapping[str, np.ndarray], unit: str, marker: str) -> Chart:
        def plot(axes: Axes) -> None:
            for model, (x, y) in lines.items():
                axes.plot(x, y, marker=marker, color=COLOURS[model], gid=f"learning-{model}")
                axes.plot(x[y.argmin()], y.min(), "*", markersize=12, color=COLOURS[model])
            axes.set(xlim=(0, None), ylim=(low - margin, high + margin))

        legend = [LegendEntry(names[model], model) for model in lines]
        legend.append(LegendEntry("lowest", "guide", "star"))
        return draw(plot, unit, error, legend)

    both = (({"network": network}, "epochs", "o"), (trees, "trees", ""))
    return [chart(*each) for each in both if any(len(x) > 1 for x, _ in each[0].values())]


def calibration_chart(
    target: Target, curves: Mapping[str, Mapping[str, list[float]]], names: Mapping[str, str]
) -> Chart:
    def plot(axes: Axes) -> None:
        values = [value for curve in curves.values() for axis in curve.values() for value in axis]
        ends = [min(values), max(values)]
        axes.plot(ends, ends, "--", color=COLOURS["guide"], linewidth=1)
        for model, curve in curves.items():
            gid = f"calibration-{model}"
            axes.plot(curve["predicted"], curve["observed"], "o-", color=COLOURS[model], gid=gid)

    legend = [LegendEntry(names[model], model) for model in curves]
    legend.append(LegendEntry("perfect", "guide", "dashes"))
    return draw(plot, *_CALIBRATION_AXES["quantiles" if target.quantiles else target.task], legend)


def colour_range(embedding: EmbeddingMap) -> tuple[float, float]:
    """The ends of the colour scale, which leave out a few extreme ids."""
    low, high = np.quantile(embedding.means, [0.05, 0.95])
    return float(low), float(high)


def map_chart(embedding: EmbeddingMap) -> Chart:
    def plot(axes: Axes) -> None:
        low, high = colour_range(embedding)
        axes.scatter(
            embedding.points[:, 0],
            embedding.points[:, 1],
            s=14 + 110 * np.sqrt(embedding.counts / embedding.counts.max()),
            c=embedding.means,
            cmap=LinearSegmentedColormap.from_list("means", SCALE),
            vmin=low,
            vmax=high,
            alpha=0.85,
            linewidths=0,
            gid="ids",
        )
        axes.set(xticks=[], yticks=[])
        for index in _named_points(embedding):
            is_left = embedding.points[index, 0] < embedding.points[:, 0].mean()
            name, side = embedding.names[index], "left" if is_left else "right"
            axes.annotate(name, embedding.points[index], ha=side, va="bottom", gid=f"name-{index}")

    x, y = (
        f"{which} component ({share:.0%} of the variance)"
        for which, share in zip(("first", "second"), embedding.shares, strict=True)
    )
    return draw(plot, x, y, height=4.2)


def _named_points(embedding: EmbeddingMap) -> list[int]:
    """The most frequent ids whose names have room."""
    places = embedding.points / np.maximum(np.ptp(embedding.points, axis=0), 1e-12)
    chosen: list[int] = []
    for index, name in enumerate(embedding.names):
        room = (_CHARACTER * (len(name) + len(embedding.names[at])) for at in chosen)
        gaps = np.abs(places[chosen] - places[index])
        if name and all(x > needed or y > _LINE for (x, y), needed in zip(gaps, room, strict=True)):
            chosen.append(index)
    return chosen[:_MAX_NAMES]


def _joint_curve(fits: Sequence[TreeFit]) -> np.ndarray:
    """Trees and loss [2, n]: the geometric mean over targets, as the network's loss is."""
    n_trees = max(len(fit.curve) for fit in fits)
    # A target whose model has stopped stays at its best.
    curves = [fit.curve + [fit.loss] * (n_trees - len(fit.curve)) for fit in fits]
    joint = np.exp(np.log(np.maximum(curves, 1e-12)).mean(axis=0))
    kept = np.union1d(np.linspace(0, n_trees - 1, _MAX_POINTS).astype(int), [joint.argmin()])
    return np.array([kept + 1, joint[kept]])
