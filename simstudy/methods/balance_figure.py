"""The figure of covariate balance, for principal scores and for propensity scores."""

import textwrap
from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from simstudy import style

_LONGEST_LINE = 36
_LINE_INCHES, _GAP_INCHES = 0.14, 0.05


def balance_figure(
    names: Sequence[str], before: Sequence[float], after: Sequence[float], label: str, band: float
) -> style.Figure:
    """Draw each covariate's standardised difference, before and after weighting or matching.

    Parameters
    ----------
    names
        The covariates.
    before, after
        Their standardised differences.
    label
        What the differences compare.
    band
        The size of difference that counts as balanced.

    Returns
    -------
    Figure
        With a row for each covariate.
    """
    # Long names are wrapped, or they would squeeze the axis until its numbers ran together.
    wrapped = [textwrap.wrap(name, _LONGEST_LINE) for name in names]
    figure = style.new_figure(6.4, 1.2 + (_GAP_INCHES + _LINE_INCHES * max(map(len, wrapped))) * len(names))
    ax = figure.subplots()
    ax.axvspan(-band, band, color="#EEEEEE")
    ax.axvline(0, **style.TARGET)
    for values, (when, look) in zip((after, before), style.series_styles(["after", "before"]).items(), strict=True):
        ax.plot(values, range(len(names)), linestyle="", label=when, **look)
    ax.set_yticks(range(len(names)), ["\n".join(lines) for lines in wrapped])
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.set(xlabel=textwrap.fill(f"{label}; the band is ±{band}", 70), ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=2, reverse=True)
    return figure
