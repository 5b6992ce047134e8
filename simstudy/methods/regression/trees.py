"""rpart's regression and classification trees (Breiman et al. 1984), grown by scikit-learn and pruned here."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from simstudy.contract import Estimate, InputError
from simstudy.methods.formulas.parsing import Data, Factor
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers
from simstudy.methods.parameters import Formula
from simstudy.methods.regression.model import RegressionModel, Train
from simstudy.methods.regression.prediction import ClassFit, NumberFit, PredictiveFit
from simstudy.methods.wording import significant
from simstudy.tables import Category, Variable, Variables

Column = Floats | Integers  # A category is held as its codes.
_COMPLEXITIES = 25
_MOST_LISTED = 63
MOST_LEVELS = 12
_MOST_VALUES = 1_000_000_000
_EXACT_RANKS = 2**24  # scikit-learn splits on single-precision numbers, which hold no larger ranks.


@dataclass
class Node:
    rows: int
    value: Floats  # the mean, or each class's share
    risk: float  # the sum of squares, or the number misclassified
    # The rest describes its split. For each complexity that it was pruned at, whether the split is kept:
    kept: Booleans | bool = False
    predictor: int = -1
    cut: float = np.nan
    sides: Integers | None = None  # for each level of a category: 0 for left, 1 for right, or −1 if the node has none
    left_is_below: bool = True
    children: tuple["Node", ...] = ()

    def goes_right(self, values: Column) -> Booleans:
        """A level that the node never saw goes with the majority, as in rpart."""
        if self.sides is None:
            return (values < self.cut) != self.left_is_below
        left, right = self.children
        return np.where(self.sides < 0, right.rows > left.rows, self.sides == 1)[np.asarray(values, int)]

    def route(self, columns: list[Column], rows: Integers) -> Iterator[tuple["Node", Integers]]:
        right = self.goes_right(columns[self.predictor][rows])
        return zip(self.children, (rows[~right], rows[right]), strict=True)

    def predict(self, columns: list[Column], rows: Integers, out: Floats) -> None:
        if not self.children:
            out[:, rows] = self.value[:, None]
            return
        for child, own in self.route(columns, rows):
            child.predict(columns, own, out)

    def losses(self, columns: list[Column], outcome: Column, rows: Integers) -> Floats:
        """The risk on other rows, at each complexity."""
        y = outcome[rows]
        own = ((y - self.value[0]) ** 2).sum() if len(self.value) == 1 else (y != self.value.argmax()).sum()
        if not self.children:
            return own
        if_split = sum(child.losses(columns, outcome, part) for child, part in self.route(columns, rows))
        return np.where(self.kept, if_split, own)

    def numbered(self, number: int = 1) -> Iterator[tuple[int, "Node"]]:
        """The children of node k are 2k and 2k + 1."""
        yield number, self
        for side, child in enumerate(self.children):
            yield from child.numbered(2 * number + side)


class TreeBuilder:
    """Each number becomes its ranks, and each category a 0/1 column for every way of splitting its levels in two."""

    def __init__(
        self, predictors: dict[str, Variable], outcome: Variable, min_split: int, min_leaf: int, max_depth: int
    ) -> None:
        self.predictors, self.classes = list(predictors.values()), len(getattr(outcome, "levels", ()))
        self.columns = [_column(values) for values in self.predictors]
        self.outcome = _column(outcome)
        self.limits = {"min_samples_split": min_split, "min_samples_leaf": min_leaf, "max_depth": max_depth}
        widths = [_width(name, values) for name, values in predictors.items()]
        if len(self.outcome) > _EXACT_RANKS or sum(widths) * len(self.outcome) > _MOST_VALUES:
            raise InputError(f"A tree takes {_EXACT_RANKS:,} rows, and {_MOST_VALUES:,} rows times candidate columns.")
        self.source = np.repeat(np.arange(len(widths)), widths)
        self.coded = np.empty((sum(widths), len(self.outcome)), np.float32)
        for number, values in enumerate(self.predictors):
            block = self.coded[sum(widths[:number]) :][: widths[number]]
            if not isinstance(values, Category):
                block[0] = np.unique(values, return_inverse=True)[1]
            elif values.ordered:
                block[0] = values.codes
            else:
                subsets = (np.arange(1, len(block) + 1)[:, None] >> np.arange(len(values.levels))) & 1
                np.take(subsets.astype(np.float32), values.codes, axis=1, out=block, mode="clip")

    def grow(self, complexities: Floats, rows: Integers | None = None) -> Node:
        """The tree at the last and smallest complexity."""
        import sklearn
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        coded, y = (self.coded, self.outcome) if rows is None else (self.coded[:, rows], self.outcome[rows])
        smallest = max(self.limits["min_samples_split"], self._fewest_worth_splitting(y, complexities[-1]))
        kind = DecisionTreeClassifier if self.classes else DecisionTreeRegressor
        estimator = kind(random_state=0, **self.limits | {"min_samples_split": smallest})
        response = y if self.classes else (y - y.mean()) / (y.std() or 1)
        with sklearn.config_context(skip_parameter_validation=True):
            grown = estimator.fit(coded.T, response, check_input=False).tree_
        risks = grown.n_node_samples * (1 - grown.value[:, 0].max(axis=1) if self.classes else grown.impurity)
        kept: dict[int, Booleans] = {}
        _prune(grown.children_left, grown.children_right, risks, complexities * risks[0] * (1 + 1e-9), 0, kept)
        return self._node(grown, kept, 0, np.arange(len(y)) if rows is None else rows)

    def _fewest_worth_splitting(self, y: Column, complexity: float) -> int:
        """Fewer rows cannot hold as much risk as a split costs, so growing them would only be pruned away."""
        if self.classes:
            return int(complexity * (len(y) - np.bincount(y).max()) * self.classes / (self.classes - 1))
        risks = np.sort((y - y.mean()) ** 2)[::-1].cumsum()
        return int(np.searchsorted(risks, complexity * risks[-1]))

    def _node(self, grown: Any, kept: dict[int, Booleans], place: int, rows: Integers) -> Node:
        y = self.outcome[rows]
        if self.classes:
            counts = np.bincount(y, minlength=self.classes)
            node = Node(len(y), counts / len(y), float(len(y) - counts.max()))
        else:
            errors = y - (mean := y.sum() / len(y))
            node = Node(len(y), np.array([mean]), float(errors @ errors))
        if place not in kept:
            return node
        node.kept, node.predictor = kept[place], int(self.source[feature := grown.feature[place]])
        below = self.coded[feature, rows] <= grown.threshold[place]
        parts = [rows[below], rows[~below]]
        places = (grown.children_left[place], grown.children_right[place])
        children = [self._node(grown, kept, child, part) for child, part in zip(places, parts, strict=True)]
        # The child with the lower mean, or mean class number, goes left.
        means = [child.value @ np.arange(self.classes) if self.classes else child.value[0] for child in children]
        node.left_is_below = bool(means[0] <= means[1])
        node.children = tuple(children if node.left_is_below else children[::-1])
        predictor = self.predictors[node.predictor]
        low, high = (self.columns[node.predictor][part] for part in parts)
        if isinstance(predictor, Category) and not predictor.ordered:
            node.sides = np.full(len(predictor.levels) + 1, -1)  # The last is for levels that are new.
            node.sides[low] = not node.left_is_below
            node.sides[high] = node.left_is_below
        else:
            node.cut = float(low.max() + high.min()) / 2
        return node


def _prune(
    left: Integers, right: Integers, risks: Floats, prices: Floats, place: int, kept: dict[int, Booleans]
) -> Floats:
    """The least risk plus price × splits below a node. So a weak split can survive above a strong one."""
    risk = risks[place]
    if left[place] < 0 or risk <= prices[-1]:
        return risk
    cost = prices + sum(_prune(left, right, risks, prices, side[place], kept) for side in (left, right))
    if cost[-1] < risk:
        kept[place] = cost < risk
    return np.minimum(cost, risk)


def _column(values: Column | Category) -> Column:
    return values.codes if isinstance(values, Category) else values


def _width(name: str, values: Variable) -> int:
    if not isinstance(values, Category) or values.ordered:
        return 1
    if len(values.levels) > MOST_LEVELS:
        raise InputError(
            f"'{name}' has {len(values.levels)} categories, and a tree takes {MOST_LEVELS}. "
            "Merge some, or give them an order."
        )
    return max(1, 2 ** (len(values.levels) - 1) - 1)


class TreeFit(PredictiveFit):
    """The result of :func:`tree`.

    ``plot`` draws ``diagram``, and also ``residuals`` for numbers, or ``confusion`` and ``roc`` for classes.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import surface, tree
    >>> data = surface(np.random.default_rng(1), shape="step").data
    >>> fit = tree(data, "y ~ x1 + x2 + x3", train="train")
    >>> fit.nodes()["node"].tolist()
    [1, 2, 3, 6, 7]
    """

    report = "simstudy.methods.regression.tree_report"
    root: Node
    predictors: dict[Factor, Variable]  # each factor's values in the fitted rows
    levels: tuple[Hashable, ...] = ()  # the classes

    def predicted(self, variables: Variables | None) -> Floats:
        columns = [self._column_at(factor, variables) for factor in self.predictors]
        out = np.empty((len(self.root.value), len(columns[0])))
        self.root.predict(columns, np.arange(out.shape[1]), out)
        return out if self.levels else out[0]

    def _column_at(self, factor: Factor, variables: Variables | None) -> Column:
        """A predictor's numbers or fitted codes. A new level has the code −1, unless the levels are ordered."""
        fitted = self.predictors[factor]
        values = fitted if variables is None else self.model.factors.at(factor, variables)
        if not isinstance(values, Category) or not isinstance(fitted, Category):
            return _column(values)
        if fitted.ordered or variables is None:
            return values.recoded(fitted.levels, factor.text).codes
        places = [fitted.levels.index(level) if level in fitted.levels else -1 for level in values.levels]
        return np.array(places)[values.codes]

    def rules(self, node: Node) -> list[str]:
        """What sends a row to each child."""
        factor, values = list(self.predictors.items())[node.predictor]
        if not isinstance(values, Category):
            signs = ("<", ">=") if node.left_is_below else (">=", "<")
            return [f"{factor.text} {sign} {node.cut:.11g}" for sign in signs]
        sides = node.goes_right(np.arange(len(values.levels))) if node.sides is None else node.sides
        members = (itertools.compress(values.levels, sides == side) for side in (0, 1))
        return [f"{factor.text} = {', '.join(map(str, levels))}" for levels in members]

    def prediction(self, node: Node) -> Hashable:
        return self.levels[node.value.argmax()] if self.levels else float(node.value[0])

    def _described(self) -> list[tuple[int, str, Node]]:
        rules = {1: "root"}
        nodes = dict(self.root.numbered())
        for number, node in nodes.items():
            if node.children:
                rules.update(enumerate(self.rules(node), 2 * number))
        return [(number, rules[number], node) for number, node in nodes.items()]

    def nodes(self) -> pd.DataFrame:
        """The nodes as a table. The children of node k are 2k and 2k + 1.

        Returns
        -------
        DataFrame
            The columns ``node``, ``split``, ``rows``, ``risk``, ``prediction``, ``leaf`` and each class's share.
            The risk is the sum of squares, or the number misclassified.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import surface, tree
        >>> fit = tree(surface(np.random.default_rng(1)).data, "y ~ x1 + x2", train="train")
        >>> fit.nodes()[["node", "rows", "leaf"]]
           node  rows   leaf
        0     1  1000  False
        1     2   544   True
        2     3   456  False
        3     6   231   True
        4     7   225   True
        """
        rows = []
        for number, rule, node in self._described():
            by_class = node.value if self.levels else ()
            rows.append((number, rule, node.rows, node.risk, self.prediction(node), not node.children, *by_class))
        shares = [f"share[{level}]" for level in self.levels]
        return pd.DataFrame(rows, columns=["node", "split", "rows", "risk", "prediction", "leaf", *shares])

    def listing(self) -> str:
        """The tree as text, as rpart prints it.

        Returns
        -------
        str
            A line for each node, indented by its depth.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import surface, tree
        >>> fit = tree(surface(np.random.default_rng(1)).data, "y ~ x1 + x2", train="train")
        >>> print(fit.listing())
        node) split; rows; sum of squares; mean; * is a leaf
        1) root; 1000; 1761; 0.4415
          2) x2 < 0.51487790264; 544; 561.9; -0.03823 *
          3) x2 >= 0.51487790264; 456; 924.2; 1.014
            6) x1 < 0.50139470125; 231; 206.5; -0.009013 *
            7) x1 >= 0.50139470125; 225; 228.1; 2.064 *
        """
        summary = "misclassified; class (shares)" if self.levels else "sum of squares; mean"
        lines = [f"node) split; rows; {summary}; * is a leaf"]
        for number, rule, node in self._described():
            shares = " ".join(f"{share:.3f}" for share in node.value)
            value = f"{self.prediction(node)} ({shares})" if self.levels else significant(node.value[0], 4)
            risk = f"{node.risk:.0f}" if self.levels else significant(node.risk, 4)
            indent = "  " * (number.bit_length() - 1)
            star = "" if node.children else " *"
            lines.append(f"{indent}{number}) {rule}; {node.rows}; {risk}; {value}{star}")
        return "\n".join(lines)


class RegressionTree(TreeFit, NumberFit):
    """Predicts a leaf's mean."""


class ClassificationTree(TreeFit, ClassFit):
    """Predicts a leaf's class shares."""


def tree(
    data: Data,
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

    The tree is pruned to the least risk + cp × the root's risk × the number of splits. The risk is the sum of squares,
    or the number misclassified.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the predictors, joined by ``+``. A tree finds interactions itself.
    kind : {"auto", "regression", "classification"}
        With ``auto``, an outcome of labels gets a classification tree.
    cp : float
        The complexity: the share of the root's risk that each split must save.
    min_split : int
        The fewest rows in a node that is split.
    min_leaf : int, optional
        The fewest rows in a leaf, by default a third of ``min_split``.
    max_depth : int
        The most splits between the root and a leaf.
    folds : int, optional
        If given, cross-validation with so many folds chooses the complexity, down to ``cp``.
    categorical : sequence of str
        Numeric columns to treat as categories.
    train : str or float, optional
        A 0/1 column that marks the rows to fit, or the share of rows to draw for that. The others test the fit.
    rng : numpy.random.Generator, optional
        Draws the folds, and the rows if ``train`` is a share. By default it has a fixed seed.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    TreeFit
        ``leaves``, ``root[predictor]`` (1 for the first split's predictor), and with ``folds`` the chosen ``cp``.
        A regression tree has ``rmse``, and with ``train`` also ``test_rmse`` and ``test_mse``. A classification tree
        has the measures of accuracy of :func:`multinomial`.

    References
    ----------
    Breiman, Friedman, Olshen & Stone (1984). Classification and Regression Trees.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import surface, tree
    >>> data = surface(np.random.default_rng(1), shape="step").data
    >>> fit = tree(data, "y ~ x1 + x2 + x3", train="train")
    >>> fit["leaves"].value
    3
    """
    rng = rng or np.random.default_rng(1)
    model = RegressionModel(data, formula, categorical, None, train, rng)
    if kind not in ("auto", "regression", "classification"):
        raise InputError(f"kind must be auto, regression or classification, not {kind}.")
    classifies = isinstance(model.outcome(), Category) if kind == "auto" else kind == "classification"
    fit = ClassificationTree(model) if classifies else RegressionTree(model)
    outcome = model.classes() if classifies else model.numeric_outcome()
    fit.predictors = _predictors(model)
    fit.not_resampled = "a tree's measures have no bootstrap interval"
    named = {factor.text: values for factor, values in fit.predictors.items()}
    builder = TreeBuilder(named, outcome, min_split, min_leaf or max(1, round(min_split / 3)), max_depth)
    if folds:
        cp = _cross_validated(builder, cp, folds, rng)
        fit.add({"cp": Estimate(cp)})
    fit.root = root = builder.grow(np.array([cp]))
    leaves = [node for _, node in root.numbered() if not node.children]
    fit.add({"leaves": Estimate(len(leaves))})
    fit.add({f"root[{name}]": Estimate(float(number == root.predictor)) for number, name in enumerate(named)})
    if isinstance(fit, ClassificationTree) and isinstance(outcome, Category):
        fit.classes = outcome
        fit.levels = outcome.levels
        fit.add_accuracy(estimands)
    elif isinstance(fit, RegressionTree):
        fit.add({"rmse": Estimate(math.sqrt(sum(leaf.risk for leaf in leaves) / root.rows))})
        fit.add_test_error()
    if not estimands:
        fit.notes.append(fit.listing() if 2 * len(leaves) - 1 <= _MOST_LISTED else "The report lists the nodes.")
    return fit


def _predictors(model: RegressionModel) -> dict[Factor, Variable]:
    terms = [term for term in model.formula.terms if term]
    if not terms or any(len(term) > 1 or getattr(model.factors[term[0]], "ndim", 1) > 1 for term in terms):
        raise InputError("A tree finds interactions and curves itself. List its predictors with +.")
    found = {factor: model.factors[factor] for (factor,) in terms}
    for factor, values in found.items():
        if isinstance(values, Category):
            # Only an ordered categorical column is split by its order. Numbers that were made categories are not.
            keeps_order = values.ordered and not factor.is_code and factor.text not in model.categorical
            found[factor] = values if keeps_order else replace(values, ordered=False).observed()
    return found


def _cross_validated(builder: TreeBuilder, smallest: float, folds: int, rng: np.random.Generator) -> float:
    """The complexity with the least risk on left-out rows. Of equals, the middle one."""
    complexities = np.geomspace(1, max(smallest, 1e-6), _COMPLEXITIES)
    fold = rng.permutation(len(builder.outcome)) % folds
    losses = np.zeros(_COMPLEXITIES)
    for number in np.unique(fold):
        root = builder.grow(complexities, np.flatnonzero(fold != number))
        losses += root.losses(builder.columns, builder.outcome, np.flatnonzero(fold == number))
    best = np.flatnonzero(losses <= losses.min() * (1 + 1e-12))
    return float(complexities[best[len(best) // 2]])
