"""Figures of the estimates themselves, with a panel for each of a few cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Matrix
from simstudy.report.factors import levels
from simstudy.report.figures import canvas, panels
from simstudy.report.figures.subject import Subject, cell_factors, with_any
from simstudy.report.labels import (
    estimator_text,
)
from simstudy.report.layout import formatted

_MOST_POINTS = 4000  # beyond which a panel shows their density
_MOST_INTERVALS = 500
_COVERS, _MISSES = style.COLOURS[5], style.COLOURS[1]
_CLIPPED = "Values over 5 IQRs beyond the quartiles are off the axes."
_TARGET_ON_TOP: dict[str, Any] = style.TARGET | {"color": "black", "zorder": 3}
_NAMES = {"estimate": "estimate", "se": "SE"}


def zip_plot(subject: Subject) -> style.Figure:
    """Intervals about the truth, ranked by how many of their half-widths the estimate lies from it."""
    summary = with_any(subject.summary, subject.summary["coverage"].notna(), "coverage")
    level = subject.options.level
    shown, factors, note = panels.some_cells(
        summary, summary["estimator"].nunique(), -(summary["coverage"] - level).abs()
    )
    figure, axes, parts = panels.grid(shown, [*factors, "estimator"], sharey=True)
    data, coverages = subject.replications(shown.index), formatted(shown, "coverage")
    for ax, rows in zip(axes, parts, strict=True):
        r, _ = data[rows.index[0]]
        lower, upper, error = ((values - r.truth)[r.judged] for values in (*r.interval, r.estimate))
        covers = r.covers(r.truth)[r.judged]
        rays = r.two_rays[r.judged]
        with np.errstate(all="ignore"):
            order = np.lexsort((np.abs(error / np.where(error > 0, error - lower, upper - error)), ~covers))
        ranks = np.unique(np.linspace(0, len(order) - 1, _MOST_INTERVALS).round().astype(int))
        centile = 100 * (ranks + 0.5) / len(order)
        pick = order[ranks]
        low, high = _range(np.concatenate([lower, upper, [0.0]]))
        colours = np.where(covers[pick], _COVERS, _MISSES)
        width = min(max(130 / len(pick), 0.4), 3)
        # Two rays are drawn from each limit outward.
        for start, stop, which in (
            (lower, np.where(rays, high, upper), pick),
            (np.full(len(upper), low), upper, pick[rays[pick]]),
        ):
            among = np.isin(pick, which)
            ax.hlines(
                centile[among],
                start[which].clip(low, high),
                stop[which].clip(low, high),
                colours[among].tolist(),
                linewidth=width,
                rasterized=True,
            )
        ax.axvline(0, color="black", linewidth=0.6)
        ax.axhline(100 * level, **_TARGET_ON_TOP)
        ax.text(
            0.98,
            0.03,
            coverages[rows.index[0]],
            transform=ax.transAxes,
            ha="right",
            fontsize=7,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
        ax.set(xlim=(low, high), ylim=(0, 100))
    panels.label(axes, "Interval less the truth", "Centile")
    canvas.legend(figure, {"Covers": {"color": _COVERS, "linewidth": 3}, "Misses": {"color": _MISSES, "linewidth": 3}})
    canvas.footnote(
        figure,
        subject,
        shown,
        "Each panel gives coverage with its Monte Carlo SE. The dashed line is the level.",
        note and f"{note}: those with the worst coverage.",
    )
    return figure


def scatter(subject: Subject, of: str = "estimate") -> style.Figure:
    """Each estimator against the reference, on the same data sets."""

    def draw(ax: Axes, own: Matrix, reference: Matrix) -> None:
        limits = _range(np.concatenate([own, reference]))
        _points(ax, reference, own, limits, limits)
        ax.plot(limits, limits, **_TARGET_ON_TOP)

    return _paired(subject, of, draw, "{What} of {reference}", "{What} of {own}", "The dashed line is equality.")


def bland_altman(subject: Subject, of: str = "estimate") -> style.Figure:
    def draw(ax: Axes, own: Matrix, reference: Matrix) -> None:
        difference = own - reference
        middle = (own + reference) / 2
        agreement = difference.mean() + 1.96 * difference.std(ddof=min(1, len(own) - 1)) * np.array([-1, 1])
        _points(ax, middle, difference, _range(middle), _range(np.append(difference, agreement)))
        ax.axhline(difference.mean(), color="black", linewidth=0.8)
        for limit in agreement:
            ax.axhline(limit, **_TARGET_ON_TOP)

    note = "Lines are the mean difference and the 95% limits of agreement."
    return _paired(subject, of, draw, "Mean of the two {what}s", "{own} less {reference}", note)


def distribution(subject: Subject, of: str = "estimate") -> style.Figure:
    """A histogram for each estimator, one above another, on one axis."""
    summary = _having(subject, of)
    shown, factors, note = panels.some_cells(summary, 1)
    looks = canvas.estimator_styles(summary)
    figure, axes, parts = panels.grid(shown, factors, height=max(1.3, 0.7 + 0.3 * len(looks)))
    data = subject.replications(shown.index)
    for ax, rows in zip(axes, parts, strict=True):
        values = {row: _values(data[row][0], of) for row in rows.index}
        limits = _range(np.concatenate(list(values.values())))
        for row, estimator in rows["estimator"].items():
            counts, edges = np.histogram(values[row], int(np.clip(1.3 * len(values[row]) ** 0.5, 10, 80)), limits)
            base = -list(looks).index(estimator)
            ax.stairs(
                base + 0.92 * counts / max(counts.max(), 1),
                edges,
                baseline=base,
                fill=True,
                color=looks[estimator]["color"],
                alpha=0.8,
            )
            mark = (
                rows.loc[row, "empirical_se"] if of == "se" else rows.loc[row, "mean_estimate"] - rows.loc[row, "bias"]
            )
            ax.plot([mark, mark], [base, base + 1], color="black", linewidth=0.8)
        ax.set(yticks=[], ylim=(0.95 - len(looks), 1.05))
        ax.spines["left"].set_visible(False)
    panels.label(axes, _capital(_NAMES[of]), "")
    canvas.legend(figure, {name: {"color": look["color"], "linewidth": 5} for name, look in looks.items()})
    marked = "The line is the empirical SE." if of == "se" else "The line is the truth, or its mean where it varies."
    canvas.footnote(
        figure,
        subject,
        shown,
        "Estimators run from the top in the legend's order.",
        marked,
        _CLIPPED,
        note and f"{note}.",
    )
    return figure


def se_scatter(subject: Subject) -> style.Figure:
    summary = _having(subject, "se")
    shown, factors, note = panels.some_cells(summary, summary["estimator"].nunique())
    figure, axes, parts = panels.grid(shown, [*factors, "estimator"])
    data = subject.replications(shown.index)
    looks = canvas.estimator_styles(summary)
    for ax, rows in zip(axes, parts, strict=True):
        r, _ = data[rows.index[0]]
        both = r.used & np.isfinite(r.se)
        estimate, se = r.estimate[both], r.se[both]
        _points(
            ax,
            estimate,
            se,
            _range(estimate, np.inf),
            _range(np.append(se, rows["empirical_se"]), np.inf),
            looks[rows["estimator"].iloc[0]]["color"],
        )
        ax.axhline(rows["empirical_se"].iloc[0], **_TARGET_ON_TOP)
    panels.label(axes, "Estimate", "SE")
    canvas.footnote(figure, subject, shown, "The dashed line is the empirical SE.", note and f"{note}.")
    return figure


def _paired(
    subject: Subject, of: str, draw: Callable[[Axes, Matrix, Matrix], None], x: str, y: str, explanation: str
) -> style.Figure:
    summary = _having(subject, of)
    reference = subject.options.reference or summary["estimator"].iloc[0]
    cells = [
        rows
        for _, rows in levels(summary, cell_factors(summary))
        if len(rows) > 1 and reference in set(rows["estimator"])
    ]
    if not cells:
        raise InputError("This figure needs two estimators of one estimand.")
    shown, factors, note = panels.some_cells(pd.concat(cells), max(map(len, cells)) - 1)
    data = subject.replications(shown.index)
    partner = {
        row: rows.index[rows["estimator"] == reference][0] for _, rows in levels(shown, factors) for row in rows.index
    }
    figure, axes, parts = panels.grid(shown[shown["estimator"] != reference], [*factors, "estimator"])
    for ax, rows in zip(axes, parts, strict=True):
        (own, own_numbers), (other, other_numbers) = data[rows.index[0]], data[partner[rows.index[0]]]
        if own_numbers is None:
            raise InputError("To match the estimators' results, name the column that numbers them: replication=NAME.")
        _, left, right = np.intersect1d(own_numbers, other_numbers, assume_unique=True, return_indices=True)
        pair = np.array([getattr(own, of)[0, left], getattr(other, of)[0, right]])
        if (complete := np.isfinite(pair).all(axis=0)).any():
            draw(ax, *pair[:, complete])
    others = [estimator_text(name) for name in shown["estimator"].unique() if name != reference]
    names = {
        "what": _NAMES[of],
        "reference": estimator_text(reference),
        "own": others[0] if len(others) == 1 else "the estimator",
    }
    panels.label(axes, *(text.format(**names, What=_capital(_NAMES[of])) for text in (x, y)))
    canvas.footnote(figure, subject, shown, explanation, _CLIPPED, note and f"{note}.")
    return figure


def _having(subject: Subject, of: str) -> pd.DataFrame:
    if of not in _NAMES:
        raise InputError(f"of must be estimate or se, not '{of}'.")
    summary = subject.summary
    summary = with_any(summary, summary[f"mean_{of}"].notna(), f"an {_NAMES[of]}")
    return summary[summary["bias"].notna()] if summary["bias"].notna().any() else summary


def _points(
    ax: Axes,
    x: Matrix,
    y: Matrix,
    x_range: tuple[float, float],
    y_range: tuple[float, float],
    colour: str = style.COLOURS[0],
) -> None:
    if len(x) <= _MOST_POINTS:
        ax.plot(
            x,
            y,
            ".",
            color=colour,
            alpha=min(1.0, 12 / len(x) ** 0.5),
            markersize=3,
            markeredgewidth=0,
            rasterized=True,
        )
    else:
        counts = np.histogram2d(x, y, 70, (x_range, y_range))[0]
        shades = LinearSegmentedColormap.from_list("", ["0.8", colour, "black"])
        ax.imshow(
            counts.T,
            origin="lower",
            extent=(*x_range, *y_range),
            aspect="auto",
            cmap=shades,
            norm=LogNorm(1),
            interpolation="nearest",
        )
    ax.set(xlim=x_range, ylim=y_range)


def _values(r: Replications, of: str) -> Matrix:
    values = getattr(r, of)
    return values[r.used & np.isfinite(values)]


def _range(values: Matrix, iqrs: float = 5.0) -> tuple[float, float]:
    """Limits that hold the values, short of any that lie far out."""
    values = values[np.isfinite(values)]
    least, first, third, most = np.quantile(values, [0, 0.25, 0.75, 1])
    reach = iqrs * (third - first) if third > first else np.inf
    low, high = max(least, first - reach), min(most, third + reach)
    margin = 0.04 * (high - low) if high - low > 1e-9 * max(abs(low), abs(high), 1e-3) else 0.05 * abs(high) + 0.05
    return low - margin, high + margin


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
