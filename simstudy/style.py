"""The look of every figure."""

import io
import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure as MatplotlibFigure

# Okabe & Ito's palette, which colour-blind readers can tell apart. Markers carry the same information.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
LINES = ("-", "--", ":", "-.")
GREY = "#555555"
TARGET: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": (0, (4, 3)), "zorder": 1}

_SETTINGS: Any = {
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "figure.titlesize": 9.5,
    "figure.labelsize": 8.5,
    "savefig.dpi": 300,
    "text.parse_math": False,  # a $ in a user's label is a dollar sign
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "simstudy",
}


def look() -> AbstractContextManager[None]:
    """Draw inside this. It changes no setting of the caller's."""
    return mpl.rc_context(_SETTINGS)


class Figure(MatplotlibFigure):
    """A Matplotlib figure that keeps its look when saved, and shows in a notebook without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with look():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=130)
        return file.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """Sizes are in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def series_styles(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """A colour and a marker for each name. The pairs repeat only after 56."""
    pairs = zip(names, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return {name: {"color": colour, "marker": marker} for name, colour, marker in pairs}


def label_levels(ax: Any, levels: Sequence[Any]) -> None:
    """Name the x positions 0, 1, 2, ..., slanted and thinned where they would collide."""
    step = math.ceil(len(levels) / 20)
    labels = [str(level) for level in levels[::step]]
    room = 13 * ax.figure.get_figwidth() * ax.get_position().width  # in characters
    slanted = {"rotation": 35, "ha": "right"} if len(labels) * max(map(len, labels)) > room else {}
    ax.set_xticks(range(0, len(levels), step), labels, **slanted)
