"""One measure against another, such as RMSE against the time of a fit."""

from simstudy import style
from simstudy.measures.catalogue import label_of
from simstudy.report.factors import find_measures, levels
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import BAND, Subject, cell_factors, with_any
from simstudy.report.labels import (
    name_text,
)


def cost(subject: Subject, x: str = "seconds") -> style.Figure:
    """Each point is a cell. A line joins those that differ only in the parameter with the most values."""
    summary, measures = subject.measured(["rmse"])
    x = find_measures(summary, [x])[0]
    summary = with_any(summary, summary[x].notna(), label_of(x).lower())
    factors = cell_factors(summary)
    parameters = [name for name in factors if name != "estimand"]
    along = max(reversed(parameters), key=lambda name: summary[name].nunique(), default=None)
    parts = levels(summary, ["estimand"] if "estimand" in factors else [])[:4]
    figure, axes = canvas.panels(len(parts) * len(measures), len(parts) if len(parts) > 1 else 3, 1.9)
    looks = canvas.estimator_styles(summary)
    drawn = [(measure, *part) for measure in measures for part in parts]
    for ax, (measure, values, rows) in zip(axes, drawn, strict=True):
        for (estimator, *_), line in levels(rows, ["estimator", *(name for name in parameters if name != along)]):
            line = line.sort_values(along) if along else line
            errors = (BAND * line[f"{name}_mcse"].fillna(0) for name in (measure, x))
            ax.errorbar(line[x], line[measure], *errors, elinewidth=0.6, **looks[str(estimator)])
        if 0 < 10 * rows[x].min() < rows[x].max():
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")  # The usual labels are mathematical text, which is turned off.
            ax.xaxis.set_minor_formatter("")
        if (target := canvas.target(subject, measure)) is not None:
            ax.axhline(target, **style.TARGET)
        ax.set(xlabel=label_of(x), ylabel=canvas.wrapped(label_of(measure)))
        canvas.title(ax, ["estimand"][: len(values)], values)
    canvas.legend(figure, looks)
    estimands = summary["estimand"].nunique()
    canvas.footnote(
        figure,
        subject,
        summary,
        "Bars are 95% Monte Carlo intervals.",
        f"Lines join the values of {name_text(along)}." if along else "",
        f"Shows {len(parts)} of {estimands:,} estimands." if estimands > len(parts) else "",
    )
    return figure
