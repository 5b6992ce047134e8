"""The share of a measure's variation that each factor and each pair explains."""

import numpy as np

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of
from simstudy.measures.columns import varying
from simstudy.report.explanation import SMALLEST_SHOWN, term_text
from simstudy.report.factors import caption, levels
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import BAND, Subject
from simstudy.report.labels import (
    estimator_text,
)

_MOST_TERMS = 10
_MOST_PANELS = 12


def explain(subject: Subject) -> style.Figure:
    """A panel for each measure and estimand."""
    exploration = subject.explore()
    shares = exploration.shares(exploration.explained(subject.measures))
    drawn = shares[shares["share"].notna()]
    if drawn.empty:
        raise InputError("Nothing varies beyond Monte Carlo error, so there is nothing to explain.")
    factors = ["measure", *varying(drawn, ["estimand"])]
    parts = levels(drawn, factors)
    if len(parts) > _MOST_PANELS:
        raise InputError(f"That makes {len(parts)} panels. Select fewer measures or estimands.")
    looks = canvas.estimator_styles(subject.summary)
    largest = [rows.groupby("term")["share"].max().nlargest(_MOST_TERMS) for _, rows in parts]
    terms = [list(own.index[own >= SMALLEST_SHOWN]) for own in largest]
    height = max(map(len, terms)) * (0.06 + 0.06 * drawn["estimator"].nunique())
    figure, axes = canvas.panels(len(parts), 2, max(height, 1.2))
    figure.set_figwidth(canvas.PAGE_WIDTH if len(parts) > 1 else 4.5)
    for ax, ((measure, *estimand), rows), shown in zip(axes, parts, terms, strict=True):
        estimators = list(drawn["estimator"].unique())
        thickness = 0.8 / len(estimators)
        for (estimator,), own in levels(rows, ["estimator"]):
            bars = own.set_index("term").reindex(shown)
            places = np.arange(len(shown)) - 0.4 + thickness * (estimators.index(estimator) + 0.5)
            reach = {"xerr": 100 * BAND * bars["share_mcse"], "error_kw": {"linewidth": 0.7}}
            ax.barh(places, 100 * bars["share"], thickness, color=looks[str(estimator)]["color"], **reach)
        ax.set_yticks(range(len(shown)), [canvas.wrapped(term_text(term, " × "), 28) for term in shown])
        ax.set(xlim=(0, 100), ylim=(len(shown) - 0.5, -0.5), xlabel="Share of the variation (%)")
        ax.set_title(", ".join(filter(None, [label_of(str(measure)), caption(factors[1:], estimand)])))
    canvas.legend(figure, {name: {"color": looks[name]["color"], "linewidth": 6} for name in estimators})
    flat = shares[shares["share"].isna()].drop_duplicates(["measure", "estimator"])
    without = "; ".join(f"{estimator_text(row.estimator)}, {label_of(str(row.measure))}" for row in flat.itertuples())
    canvas.footnote(
        figure,
        subject,
        shares,
        "Modelled." * bool(exploration.ranges),
        "Shares are net of Monte Carlo error, and lines are their 95% intervals.",
        f"No clear variation, or no model, for {without}." * bool(without),
    )
    return figure
