"""Regression and classification trees from a formula."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from simstudy.contract import Estimate, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.parameters import Formula
from simstudy.methods.regression.model import Model, Train
from simstudy.methods.regression.partition import Grower, Node
from simstudy.methods.regression.prediction import ClassFit, NumberFit, Predictor
from simstudy.methods.wording import significant
from simstudy.tables import Category, Variables

_COMPLEXITIES = 25
_MOST_LISTED = 63


class TreeFit(Predictor):
    report = "simstudy.methods.regression.tree_report"
    root: Node
    predictors: dict[Any, Any]  # each factor's values in the fitted rows
    levels: tuple[Any, ...] = ()  # the classes

    def predicted(self, variables: Variables | None) -> Floats:
        columns = []
        for factor, fitted in self.predictors.items():
            values = fitted if variables is None else self.model.factors.at(factor, variables)
            if isinstance(fitted, Category) and variables is not None:
                values = (
                    values.recoded(fitted.levels, factor.text) if fitted.ordered else _with_new_levels(values, fitted)
                )
            columns.append(getattr(values, "codes", values))
        out = np.empty((len(self.root.value), len(columns[0])))
        self.root.predict(columns, np.arange(out.shape[1]), out)
        return out if self.levels else out[0]

    def rules(self, node: Node) -> list[str]:
        """What sends a row to each child."""
        factor, values = list(self.predictors.items())[node.predictor]
        if not isinstance(values, Category):
            signs = ("<", ">=") if node.left_is_below else (">=", "<")
            return [f"{factor.text} {sign} {node.cut:.11g}" for sign in signs]
        sides = node.goes_right(np.arange(len(values.levels))) if node.sides is None else node.sides
        members = (
            [str(level) for level, at in zip(values.levels, sides, strict=False) if at == side] for side in (0, 1)
        )
        return [f"{factor.text} = {', '.join(levels)}" for levels in members]

    def prediction(self, node: Node) -> Any:
        return self.levels[node.value.argmax()] if self.levels else float(node.value[0])

    def _described(self) -> list[tuple[int, str, Node]]:
        rules, nodes = {1: "root"}, dict(self.root.numbered())
        for number, node in nodes.items():
            rules |= dict(enumerate(self.rules(node), 2 * number)) if node.children else {}
        return [(number, rules[number], node) for number, node in nodes.items()]

    def nodes(self) -> pd.DataFrame:
        """The children of node k are 2k and 2k + 1. The risk is the sum of squares, or the number misclassified."""
        rows = [
            (
                number,
                rule,
                node.rows,
                node.risk,
                self.prediction(node),
                not node.children,
                *node.value[: len(self.levels)],
            )
            for number, rule, node in self._described()
        ]
        shares = [f"share[{level}]" for level in self.levels]
        return pd.DataFrame(rows, columns=["node", "split", "rows", "risk", "prediction", "leaf", *shares])

    def listing(self) -> str:
        summary = "misclassified; class (shares)" if self.levels else "sum of squares; mean"
        lines = [f"node) split; rows; {summary}; * is a leaf"]
        for number, rule, node in self._described():
            shares = " ".join(f"{share:.3f}" for share in node.value)
            value = f"{self.prediction(node)} ({shares})" if self.levels else significant(node.value[0], 4)
            risk = f"{node.risk:.0f}" if self.levels else significant(node.risk, 4)
            indent, star = "  " * (number.bit_length() - 1), " *" * (not node.children)
            lines.append(f"{indent}{number}) {rule}; {node.rows}; {risk}; {value}{star}")
        return "\n".join(lines)


class RegressionTree(TreeFit, NumberFit):
    """Predicts a leaf's mean."""


class ClassificationTree(TreeFit, ClassFit):
    """Predicts a leaf's class shares."""


def _with_new_levels(values: Category, fitted: Category) -> Any:
    return np.array([fitted.levels.index(level) if level in fitted.levels else -1 for level in values.levels])[
        values.codes
    ]


def tree(
    data: Any,
    formula: Formula,
    kind: Literal["auto", "regression", "classification"] = "auto",
    *,
    cp: Annotated[float, Ge(0), Le(1)] = 0.01,
    min_split: Annotated[int, Ge(2)] = 20,
    min_leaf: Annotated[int, Ge(1)] | None = None,
    max_depth: Annotated[int, Ge(1), Le(30)] = 30,
    folds: Annotated[int, Ge(2), Le(100)] | None = None,
    categorical: Sequence[str] = (),
    train: Train = None,
    rng: np.random.Generator | None = None,
    estimands: Sequence[str] | None = None,
) -> TreeFit:
    """A regression tree for a numeric outcome, or a classification tree, with rpart's rules and defaults.

    A split must, with those below it, cut the root's risk by ``cp`` for each. With ``folds``, cross-validation
    chooses the complexity, down to ``cp``. ``train`` holds rows out, for the test error.
    """
    rng = rng or np.random.default_rng(1)
    model = Model(data, formula, categorical, None, train, rng)
    if kind not in ("auto", "regression", "classification"):
        raise InputError(f"kind must be auto, regression or classification, not {kind}.")
    classifies = isinstance(model.outcome(), Category) if kind == "auto" else kind == "classification"
    fit = ClassificationTree(model) if classifies else RegressionTree(model)
    outcome = model.classes() if classifies else model.numeric_outcome()
    fit.predictors, fit.not_resampled = _predictors(model), "a tree's measures have no bootstrap interval"
    named = {factor.text: values for factor, values in fit.predictors.items()}
    grower = Grower(named, outcome, min_split, min_leaf or max(1, round(min_split / 3)), max_depth)
    if folds:
        cp = _cross_validated(grower, cp, folds, rng)
        fit.add({"cp": Estimate(cp)})
    fit.root = root = grower.grow(np.array([cp]))
    leaves = [node for _, node in root.numbered() if not node.children]
    fit.add({"leaves": Estimate(len(leaves))})
    fit.add({f"root[{name}]": Estimate(float(number == root.predictor)) for number, name in enumerate(named)})
    if isinstance(fit, ClassificationTree) and isinstance(outcome, Category):
        fit.classes, fit.levels = outcome, outcome.levels
        fit.add_accuracy(estimands)
    elif isinstance(fit, RegressionTree):
        fit.add({"rmse": Estimate(math.sqrt(sum(leaf.risk for leaf in leaves) / root.rows))})
        fit.add_test_error()
    if not estimands:
        fit.notes.append(fit.listing() if 2 * len(leaves) - 1 <= _MOST_LISTED else "The report lists the nodes.")
    return fit


def _predictors(model: Model) -> dict[Any, Any]:
    terms = [term for term in model.formula.terms if term]
    if not terms or any(len(term) > 1 or getattr(model.factors[term[0]], "ndim", 1) > 1 for term in terms):
        raise InputError("A tree finds interactions and curves itself. List its predictors with +.")
    found = {factor: model.factors[factor] for (factor,) in terms}
    for factor, values in found.items():
        if isinstance(values, Category):  # only an ordered categorical is split by its order
            values = replace(
                values, ordered=values.ordered and not factor.is_code and factor.text not in model.categorical
            )
            found[factor] = values if values.ordered else values.observed()
    return found


def _cross_validated(grower: Grower, smallest: float, folds: int, rng: np.random.Generator) -> float:
    """The complexity with the least risk on left-out rows. Of equals, the middle one."""
    complexities = np.geomspace(1, max(smallest, 1e-6), _COMPLEXITIES)
    fold, losses = rng.permutation(len(grower.outcome)) % folds, np.zeros(_COMPLEXITIES)
    for number in np.unique(fold):
        root = grower.grow(complexities, np.flatnonzero(fold != number))
        losses += root.losses(grower.columns, grower.outcome, np.flatnonzero(fold == number))
    best = np.flatnonzero(losses <= losses.min() * (1 + 1e-12))
    return float(complexities[best[len(best) // 2]])
