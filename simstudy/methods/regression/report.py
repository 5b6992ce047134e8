"""The figures of fits that predict numbers or classes, and the sections of their reports."""

from collections.abc import Callable

import numpy as np

from simstudy import style
from simstudy.contract import FitError, Section
from simstudy.methods.regression.prediction import ClassFit, NumberFit, PredictiveFit

_MOST_POINTS = 5000


def confusion(fit: PredictiveFit, held_out: bool = False) -> style.Figure:
    table = _classifier(fit).confusion(held_out)
    figure = style.new_figure(max(4.2, 1.6 + 0.4 * len(table)), max(3.2, 1.2 + 0.35 * len(table)))
    ax, counts = figure.subplots(), table.to_numpy()
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > 0.6 * counts.max() else "black"
        ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    labels = [str(level) for level in table.index]
    style.label_levels(ax, labels)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="Predicted", ylabel="Observed", title=_rows(held_out))
    return figure


def roc(fit: PredictiveFit, held_out: bool = False) -> style.Figure:
    """Each class against the rest."""
    from sklearn.metrics import auc, roc_curve

    observed, chances = _classifier(fit).scored(held_out)
    figure = style.new_figure(5.4, 3.4)
    ax = figure.subplots()
    first = 1 if len(observed.levels) == 2 else 0  # Two classes have the same curve, mirrored.
    for k, level in enumerate(observed.levels[first:], first):
        if 0 < np.count_nonzero(observed.codes == k) < len(observed):
            false, true, _ = roc_curve(observed.codes == k, chances[k].round(12))
            ax.plot(false, true, linestyle=style.LINES[k // 8 % 4], label=f"{level} (AUC {auc(false, true):.3f})")
    ax.plot([0, 1], [0, 1], **style.TARGET)
    ax.set(xlabel="False positive rate", ylabel="True positive rate", title=_rows(held_out))
    figure.legend(loc="outside right upper", title="Against the rest")
    return figure


def residuals(fit: PredictiveFit) -> style.Figure:
    if not isinstance(fit, NumberFit):
        raise FitError("residuals are for a numeric outcome")
    fitted = np.asarray(fit.predict())
    figure = style.new_figure(6.4, 3)
    rows = np.random.default_rng(0).permutation(len(fitted))[:_MOST_POINTS]
    ax = figure.subplots()
    ax.plot(fitted[rows], (fit.model.numeric_outcome() - fitted)[rows], ".", alpha=0.4, markeredgewidth=0)
    ax.axhline(0, **style.TARGET)
    title = f"{_MOST_POINTS:,} random rows" if len(fitted) > _MOST_POINTS else ""
    ax.set(xlabel=f"Fitted {fit.model.outcome_name}", ylabel="Residual", title=title)
    return figure


FIGURES: dict[str, Callable[..., style.Figure]] = {"confusion": confusion, "roc": roc, "residuals": residuals}


def sections(fit: PredictiveFit, level: float) -> list[Section]:
    if not isinstance(fit, ClassFit):
        return [Section("Residuals", lambda: [fit.plot("residuals")], adds=True)]
    parts = [False] if fit.model.held_out is None else [False, True]

    def section(title: str, kind: str) -> Section:
        return Section(title, lambda: [fit.plot(kind, held_out=part) for part in parts], adds=True)

    return [section("Observed and predicted classes", "confusion"), section("ROC curves", "roc")]


def _classifier(fit: PredictiveFit) -> ClassFit:
    if not isinstance(fit, ClassFit):
        raise FitError("this figure is for an outcome of classes")
    return fit


def _rows(held_out: bool) -> str:
    return "Held-out rows" if held_out else "Fitted rows, which flatter the model"
