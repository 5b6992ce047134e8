"""Where a measure keeps within limits: how much of the design that is, a rule for the rest, and the worst point."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.fields import Field
from simstudy.measures.statistic import Flags, Floats
from simstudy.tables import cell_text

Limit = tuple[float, float]
_LEAVES = 6
_SMALLEST_GAIN = 0.01  # in the share of the design that a rule gets right, for one more condition
_Condition = tuple[int, bool, float]  # a feature, whether it is above, and the threshold


@dataclasses.dataclass(frozen=True)
class Verdict:
    share: float = math.nan
    share_lower: float = math.nan
    share_upper: float = math.nan
    rule: str = ""  # for where the limit is not met
    rule_accuracy: float = math.nan
    worst: float = math.nan
    worst_lower: float = math.nan
    worst_upper: float = math.nan
    point: dict[str, Any] = dataclasses.field(default_factory=dict)


def default_limit(column: str, level: float) -> Limit | None:
    """Bradley's (1978) liberal band: an error rate within half of the nominal one."""
    known = bundled_measure(column)
    alpha = 1 - level
    if known and known.name in ("coverage", "bias_eliminated_coverage", "simultaneous_coverage"):
        return round(1 - 1.5 * alpha, 12), round(1 - 0.5 * alpha, 12)
    return (round(0.5 * alpha, 12), round(1.5 * alpha, 12)) if known and known.name == "size" else None


def read_limit(given: Sequence[float | None] | None, column: str, level: float) -> Limit | None:
    if given is None:
        return default_limit(column, level)
    ends = list(given) if isinstance(given, list | tuple) else []
    if len(ends) == 2 and all(end is None or isinstance(end, int | float) for end in ends):
        lower, upper = (-math.inf if ends[0] is None else ends[0]), (math.inf if ends[1] is None else ends[1])
        if lower < upper and np.isfinite([lower, upper]).any():
            return float(lower), float(upper)
    raise InputError("limit must be the lowest and the highest value to allow, as in [-0.1, 0.1] or [0.8, inf].")


def interval(values: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """95% limits from the draws on each side, so that a skewed error gives a skewed interval."""
    below, above = (np.sqrt(2 * (np.maximum(side * errors, 0) ** 2).mean(axis=-1)) for side in (-1, 1))
    return values - 1.96 * below, values + 1.96 * above


def judge(field: Field, limit: Limit, corners: Field | None = None) -> Verdict:
    """A place with no value does not meet the limit. The worst is also looked for among the ``corners``."""

    def excess(values: Floats) -> Floats:
        return np.asarray(
            np.maximum(limit[0] - values, values - limit[1]) - 1e-12 * np.abs(values)
        )  # Limits are closed.

    if np.isnan(field.values).all():
        return Verdict()
    meets = excess(field.values) <= 0
    share = float(meets.mean())
    lower, upper = np.quantile((excess(field.values[:, None] + field.errors) <= 0).mean(axis=0), [0.025, 0.975])
    candidates = [one for one in (field, corners) if one and not np.isnan(one.values).all()]
    worst = max(candidates, key=lambda one: np.nanmax(excess(one.values)))
    row = int(np.nanargmax(excess(worst.values)))
    point = worst.factors.iloc[[row]].to_dict("records") or [{}]
    rule, accuracy = _rule(field, ~meets)
    ends = np.clip(interval(worst.values[row], worst.errors[row]), *field.bounds).tolist()
    place = {str(name): value for name, value in point[0].items()}
    return Verdict(
        share, min(lower, share), max(upper, share), rule, accuracy, float(worst.values[row]), ends[0], ends[1], place
    )


def _rule(field: Field, fails: Flags) -> tuple[str, float]:
    """A small classification tree (Breiman et al. 1984), in words, and how often it is right."""
    text, accuracy = "", max(fails.mean(), 1 - fails.mean())
    if accuracy == 1:
        return text, math.nan
    from sklearn.tree import DecisionTreeClassifier

    features = _features(field.factors)
    table = np.column_stack([values for *_, values in features])
    worthwhile = min(_SMALLEST_GAIN, (1 - accuracy) / 10)
    for leaves in range(2, _LEAVES + 1):
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(table, fails)
        if (score := tree.score(table, fails)) > accuracy + worthwhile:
            paths = _without_implied(list(map(_tightest, _failing_paths(tree.tree_, 0, []))))
            parts = [_joined([_worded(field, features, *part) for part in path]) for path in paths]
            text, accuracy = ", or ".join(parts), float(score)
    return text, accuracy if text else math.nan


def _features(factors: pd.DataFrame) -> list[tuple[str, object, Floats]]:
    """A factor's name, a label of it or None, and the numbers that the tree splits."""
    features: list[tuple[str, object, Floats]] = []
    for name, column in factors.items():
        if column.dtype.kind in "iuf" and np.isfinite(column).all():
            features.append((str(name), None, column.rank(method="dense").to_numpy()))  # The tree has few digits.
        else:
            labels = column.map(lambda value: cell_text(value) or "null")
            features += [(str(name), label, (labels == label).to_numpy(float)) for label in labels.unique()]
    return features


def _failing_paths(tree: Any, node: int, path: list[_Condition]) -> Iterator[list[_Condition]]:
    def verdicts(node: int) -> set[int]:
        left, right = tree.children_left[node], tree.children_right[node]
        return {int(tree.value[node].argmax())} if left < 0 else verdicts(left) | verdicts(right)

    if (found := verdicts(node)) == {1}:
        yield path
    elif found != {0}:
        sides = [(False, tree.children_left[node]), (True, tree.children_right[node])]
        for is_above, child in sides:
            # If all of the other side fails, this side's rule need not exclude it.
            is_needed = verdicts(sides[not is_above][1]) != {1}
            condition = [(int(tree.feature[node]), is_above, float(tree.threshold[node]))] * is_needed
            yield from _failing_paths(tree, child, path + condition)


def _tightest(path: list[_Condition]) -> list[_Condition]:
    """A later split of a feature on the same side lies within the earlier one."""
    return list({condition[:2]: condition for condition in path}.values())


def _without_implied(paths: list[list[_Condition]]) -> list[list[_Condition]]:
    def lies_within(path: list[_Condition], other: list[_Condition]) -> bool:
        cuts = {(feature, is_above): cut for feature, is_above, cut in path}
        return all(
            (feature, is_above) in cuts and (cuts[feature, is_above] - cut) * (1 if is_above else -1) >= 0
            for feature, is_above, cut in other
        )

    return [path for path in paths if not any(other is not path and lies_within(path, other) for other in paths)]


def _joined(conditions: list[str]) -> str:
    """A value that is both the least and the most is the value."""
    exact = {text.replace(" >= ", " = ") for text in conditions if " >= " in text} & {
        text.replace(" <= ", " = ") for text in conditions if " <= " in text
    }
    equalities = [text.replace(" >= ", " = ").replace(" <= ", " = ") for text in conditions]
    merged = (equality if equality in exact else text for text, equality in zip(conditions, equalities, strict=True))
    return " and ".join(dict.fromkeys(merged))


def _worded(field: Field, features: list[tuple[str, object, Floats]], feature: int, is_above: bool, cut: float) -> str:
    name, label, ranks = features[feature]
    if label is not None:
        others = [other for own, other, _ in features if own == name and other != label]
        if not is_above and len(others) > 1:
            return f"{name} is not {label}"
        return f"{name} = {label if is_above else others[0]}"
    side = field.factors[name][(ranks > cut) == is_above]
    edge = side.min() if is_above else side.max()
    edge = field.ranges[name].rounded(edge) if name in field.ranges else edge
    return f"{name} {'>=' if is_above else '<='} {cell_text(edge)}"
