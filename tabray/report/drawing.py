"""The look that all charts share, and their way into a page as SVG."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tabray.models import EXTRA_BASELINES

COLOURS = {
    **dict.fromkeys(EXTRA_BASELINES, "#2f9e6e"),
    "network": "#2563c9",
    "catboost": "#d9730d",
    "catboost_default": "#b08d68",
    "guide": "#8a93a3",
}
_MUTED = "#566072"
_STYLE: dict = {
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "svg.hashsalt": "tabray",  # the same run gives the same file
    "text.parse_math": False,
    "text.hinting": "no_hinting",
    "font.size": 9,
    "axes.edgecolor": "#c9ced8",
    "axes.labelcolor": _MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 7),
    "grid.color": "#eceef3",
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    **{f"{axis}tick.labelcolor": _MUTED for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
}
_HEIGHT, _HALF_WIDTH = 3.1, 4.9  # inches
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.78, 0.22, 0.5, 0.2


@dataclass(frozen=True)
class LegendEntry:
    text: str
    colour: str  # a name in `COLOURS`
    mark: Literal["line", "dashes", "dot", "ring", "star"] = "line"


@dataclass(frozen=True)
class Chart:
    """A drawn chart. The page sets its legend, so that users' words are escaped and wrapped."""

    svg: Markup
    legend: Sequence[LegendEntry]


def draw(
    plot: Callable[[Axes], None],
    x: str,
    y: str,
    legend: Sequence[LegendEntry] = (),
    wide: bool = False,
) -> Chart:
    # matplotlib reads its SVG options from its settings alone; these are restored on the way out.
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
        width = _HALF_WIDTH * (2 if wide else 1)
        height = _HEIGHT * (1.25 if wide else 1)
        figure = Figure((width, height))
        # Fixed margins: a layout engine would draw everything twice.
        size = (1 - (_LEFT + _RIGHT) / width, 1 - (_BOTTOM + _TOP) / height)
        axes = figure.add_axes((_LEFT / width, _BOTTOM / height, *size))
        axes.locator_params(nbins=8 if wide else 5)
        axes.set(xlabel=x, ylabel=y)
        plot(axes)
        text = io.StringIO()
        figure.savefig(text, format="svg", transparent=True)
    return Chart(_inline(text.getvalue()), legend)


def _inline(document: str) -> Markup:
    """The SVG without its prolog, its metadata, and the ids that charts would have in common."""
    svg = document[document.index("<svg") :]
    unwanted = r'<metadata>.*?</metadata>| id="[\w.]+_\d+"|font-family: [^;"]*;?'
    return Markup(re.sub(r"\s+", " ", re.sub(unwanted, "", svg, flags=re.DOTALL)))
