"""The look that all charts share, and their way into a page as SVG."""

import io
import re
import warnings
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
    "blend": "#7c4dbe",
    "guide": "#8a93a3",
}
_MUTED = "#566072"
_STYLE: dict = {
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "svg.hashsalt": "tabray",  # the same run gives the same file
    "text.parse_math": False,
    "text.hinting": "no_hinting",
    "font.size": 10.5,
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
_WIDTH = 4.9  # inches. No chart is wider, or its text would be too small on a phone
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.9, 0.25, 0.55, 0.2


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
    height: float = 3.1,
) -> Chart:
    # matplotlib reads its SVG options from its settings alone; these are restored on the way out.
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
        figure = Figure((_WIDTH, height))
        # Fixed margins: a layout engine would draw everything twice.
        size = (1 - (_LEFT + _RIGHT) / _WIDTH, 1 - (_BOTTOM + _TOP) / height)
        axes = figure.add_axes((_LEFT / _WIDTH, _BOTTOM / height, *size))
        axes.locator_params(nbins=5)
        axes.set(xlabel=x, ylabel=y)
        plot(axes)
        text = io.StringIO()
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Glyph|Matplotlib currently"
            )  # the browser has the fonts
            figure.savefig(text, format="svg", transparent=True)
    return Chart(_inline(text.getvalue()), legend)


def _inline(document: str) -> Markup:
    """The SVG without its prolog, its metadata, and the ids that charts would have in common."""
    svg = document[document.index("<svg") :]
    unwanted = r'<metadata>.*?</metadata>| id="[\w.]+_\d+"|(?<=[" ])font-family: [^;"<>]*;?'
    return Markup(re.sub(r"\s+", " ", re.sub(unwanted, "", svg, flags=re.DOTALL)))
