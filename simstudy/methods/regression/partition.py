"""rpart's trees (Breiman et al. 1984), grown by scikit-learn and pruned here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.contract import InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.tables import Category

MOST_LEVELS = 12
_MOST_VALUES = 1_000_000_000
_EXACT_RANKS = 2**24  # scikit-learn splits on single-precision numbers


@dataclass
class Node:
    rows: int
    value: Floats  # the mean, or each class's share
    risk: float  # the sum of squares, or the number misclassified
    # The rest describes its split. For each complexity that it was pruned at, whether the split is kept:
    kept: Any = None
    predictor: int = -1
    cut: float = np.nan
    sides: Any = None  # for each level of a category: 0 for left, 1 for right, or −1 if the node has none
    left_is_below: bool = True
    children: tuple["Node", ...] = ()

    def goes_right(self, values: Any) -> Any:
        """A level that the node never saw goes with the majority, as in rpart."""
        if self.sides is None:
            return (values < self.cut) != self.left_is_below
        return np.where(self.sides < 0, self.children[1].rows > self.children[0].rows, self.sides)[values] == 1

    def route(self, columns: list[Any], rows: Any) -> Iterator[tuple["Node", Any]]:
        right = self.goes_right(columns[self.predictor][rows])
        return zip(self.children, (rows[~right], rows[right]), strict=True)

    def predict(self, columns: list[Any], rows: Any, out: Floats) -> None:
        if not self.children:
            out[:, rows] = self.value[:, None]
        for child, own in self.route(columns, rows) if self.children else ():
            child.predict(columns, own, out)

    def losses(self, columns: list[Any], outcome: Any, rows: Any) -> Any:
        """The risk on other rows, at each complexity."""
        y = outcome[rows]
        own = ((y - self.value[0]) ** 2).sum() if len(self.value) == 1 else (y != self.value.argmax()).sum()
        if not self.children:
            return own
        return np.where(
            self.kept, sum(child.losses(columns, outcome, part) for child, part in self.route(columns, rows)), own
        )

    def numbered(self, number: int = 1) -> Iterator[tuple[int, "Node"]]:
        """The children of node k are 2k and 2k + 1."""
        yield number, self
        for side, child in enumerate(self.children):
            yield from child.numbered(2 * number + side)


class Grower:
    """Each number becomes its ranks, and each category a 0/1 column for every way of splitting its levels in two."""

    def __init__(self, predictors: dict[str, Any], outcome: Any, min_split: int, min_leaf: int, max_depth: int) -> None:
        self.predictors, self.classes = list(predictors.values()), len(getattr(outcome, "levels", ()))
        self.columns = [getattr(values, "codes", values) for values in self.predictors]
        self.outcome = getattr(outcome, "codes", outcome)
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

    def grow(self, complexities: Floats, rows: Any = None) -> Node:
        """The tree at the last and smallest complexity."""
        import sklearn
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        coded, y = (self.coded, self.outcome) if rows is None else (self.coded[:, rows], self.outcome[rows])
        smallest = max(self.limits["min_samples_split"], self._fewest_worth_splitting(y, complexities[-1]))
        estimator = (DecisionTreeClassifier if self.classes else DecisionTreeRegressor)(
            random_state=0, **self.limits | {"min_samples_split": smallest}
        )
        with sklearn.config_context(skip_parameter_validation=True):
            grown = estimator.fit(
                coded.T, y if self.classes else (y - y.mean()) / (y.std() or 1), check_input=False
            ).tree_
        risks = grown.n_node_samples * (1 - grown.value[:, 0].max(axis=1) if self.classes else grown.impurity)
        kept: dict[int, Any] = {}
        _prune(grown.children_left, grown.children_right, risks, complexities * risks[0] * (1 + 1e-9), 0, kept)
        return self._node(grown, kept, 0, np.arange(len(y)) if rows is None else rows)

    def _fewest_worth_splitting(self, y: Any, complexity: float) -> int:
        """Fewer rows cannot hold as much risk as a split costs, so growing them would only be pruned away."""
        if self.classes:
            return int(complexity * (len(y) - np.bincount(y).max()) * self.classes / (self.classes - 1))
        risks = np.sort((y - y.mean()) ** 2)[::-1].cumsum()
        return int(np.searchsorted(risks, complexity * risks[-1]))

    def _node(self, grown: Any, kept: dict[int, Any], place: int, rows: Any) -> Node:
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
        parts, places = [rows[below], rows[~below]], (grown.children_left[place], grown.children_right[place])
        children = [self._node(grown, kept, child, part) for child, part in zip(places, parts, strict=True)]
        # The child with the lower mean, or mean class number, goes left.
        means = [child.value @ np.arange(self.classes) if self.classes else child.value[0] for child in children]
        node.left_is_below = bool(means[0] <= means[1])
        node.children = tuple(children if node.left_is_below else children[::-1])
        predictor, (low, high) = self.predictors[node.predictor], (self.columns[node.predictor][part] for part in parts)
        if isinstance(predictor, Category) and not predictor.ordered:
            node.sides = np.full(len(predictor.levels) + 1, -1)  # the last is for levels that are new
            node.sides[low], node.sides[high] = not node.left_is_below, node.left_is_below
        else:
            node.cut = float(low.max() + high.min()) / 2
        return node


def _prune(left: Any, right: Any, risks: Floats, prices: Floats, place: int, kept: dict[int, Any]) -> Any:
    """The least risk plus price × splits below a node. So a weak split can survive above a strong one."""
    risk = risks[place]
    if left[place] < 0 or risk <= prices[-1]:
        return risk
    cost = prices + sum(_prune(left, right, risks, prices, side[place], kept) for side in (left, right))
    if cost[-1] < risk:
        kept[place] = cost < risk
    return np.minimum(cost, risk)


def _width(name: str, values: Any) -> int:
    if not isinstance(values, Category) or values.ordered:
        return 1
    if len(values.levels) > MOST_LEVELS:
        raise InputError(
            f"'{name}' has {len(values.levels)} categories, and a tree takes {MOST_LEVELS}. "
            "Merge some, or give them an order."
        )
    return max(1, 2 ** (len(values.levels) - 1) - 1)
