"""The figure of covariate balance, for principal scores and for propensity scores."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simstudy import style

_LONGEST_LINE = 36
_LINE_INCHES, _GAP_INCHES = 0.14, 0.05


def balance_height(names: Sequence[str]) -> float:
    """Find the room that :func:`draw_balance` needs.

    Parameters
    ----------
    names
        The covariates.

    Returns
    -------
    float
        A height in inches.
    """
    lines = max(len(textwrap.wrap(name, _LONGEST_LINE)) for name in names)
    return 1.2 + (_GAP_INCHES + _LINE_INCHES * lines) * len(names)


def draw_balance(
    ax: Axes, names: Sequence[str], before: Sequence[float], after: Sequence[float], label: str, band: float
) -> None:
    """Draw each covariate's standardised difference, before and after weighting or matching.

    Parameters
    ----------
    ax
        Axes that have the figure's whole width.
    names
        The covariates.
    before, after
        Their standardised differences.
    label
        What the differences compare.
    band
        The size of difference that counts as balanced.
    """
    ax.axvspan(-band, band, color="#EEEEEE")
    ax.axvline(0, **style.TARGET)
    for values, (when, look) in zip((after, before), style.series_styles(["after", "before"]).items(), strict=True):
        ax.plot(values, range(len(names)), linestyle="", label=when, **look)
    # Long names are wrapped, or they would squeeze the axis until its numbers ran together.
    ax.set_yticks(range(len(names)), [textwrap.fill(name, _LONGEST_LINE) for name in names])
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.set(xlabel=textwrap.fill(f"{label}; the band is ±{band}", 70), ylim=(len(names) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, reverse=True)
