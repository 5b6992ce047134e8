"""A map of the cells, coloured by the estimator to use in each."""

from matplotlib.colors import to_rgba

from simstudy import style
from simstudy.contract import InputError
from simstudy.report.best import NOBODY, best_estimators, rule
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import Subject, cell_factors
from simstudy.report.figures.tiles import Tiling
from simstudy.report.labels import (
    value_texts,
)
from simstudy.report.layout import formatted


def best_map(subject: Subject) -> style.Figure:
    if subject.measures:
        raise InputError("The best_map figure goes by RMSE and coverage, and takes no measures.")
    best = best_estimators(subject.summary, subject.options.level)
    tiling = Tiling(best, cell_factors(best))
    colours = {name: to_rgba(look["color"], 0.5) for name, look in canvas.estimator_styles(subject.summary).items()}
    colours[NOBODY] = to_rgba("0.92")
    names = value_texts(best["estimator"])
    written, (rows, columns) = len(best) <= 80, tiling.shape
    width = max(map(len, names)) / 16 + 0.15
    tile = (max(width, 0.95), 0.45) if written else (min(0.3, 6 / columns), min(0.25, 5 / rows))
    figure = style.new_figure(
        max(0.9 + tiling.margins(written)[0] + columns * tile[0], 4.5),
        tiling.margins(written)[1] + max(rows * tile[1], 1),
    )
    ax = figure.subplots()
    ax.imshow(tiling.fill(best, [colours[name] for name in best["estimator"]]), aspect="auto", interpolation="nearest")
    if written:
        for label, text in formatted(best, "rmse").items():
            ax.text(
                tiling.column[label],
                tiling.row[label],
                f"{names[label]}\n{text}".strip(),
                ha="center",
                va="center",
                fontsize=7,
            )
    tiling.label(ax, written)
    if not written:
        canvas.legend(figure, {name: {"color": colours[name], "linewidth": 6} for name in best["estimator"].unique()})
    canvas.footnote(
        figure,
        subject,
        subject.summary,
        rule(subject.options.level),
        "Tiles give that RMSE with its Monte Carlo SE." * written,
    )
    return figure
