"""What R's scenarios and estimators return, as the truths and the estimates of the contract."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from simstudy.contract import ESTIMATE_FIELDS, Estimate, Fit, InputError
from simstudy.r.decoding import Node, as_floats, classes, decode, labels_of, size

# Each name that an R list may give a field of an Estimate. The dotted ones are broom's.
_FIELDS = {name: name for name in (*ESTIMATE_FIELDS[1:], "two_rays")} | {
    "estimate": "value",
    "std.error": "se",
    "conf.low": "lower",
    "conf.high": "upper",
    "p.value": "p_value",
}
_TELLING = {"estimate", "p_value", "p.value", "reject"}  # An estimate has at least one of these.
_ALLOWED = "numbers or lists by estimand, a tidy data frame or an htest"


def read_truths(node: Node, count: int) -> list[dict[str, Any] | InputError]:
    """The truths of ``count`` replications, or for each why it cannot be read."""
    return _or_errors(_truths, node, count)


class ResultReader:
    """Reads an estimator's results. ``vectors`` are the estimands whose truths are vectors.

    In R a number is a vector of one element, and often has a name. It counts as a vector only if it has one
    and its truth is a vector.
    """

    def __init__(self, vectors: Collection[str], lone_is_vector: bool, level: float) -> None:
        self.vectors = vectors
        self.lone_is_vector = lone_is_vector
        self.level = level
        self.used_level = False

    def read(self, node: Node, count: int) -> list[Any]:
        """The results of ``count`` fits, or for each why it cannot be read."""
        return _or_errors(self._results, node, count)

    def _results(self, node: Node, count: int) -> list[Any]:
        parts = _parts(node, count)
        if parts is None or classes(node):
            return self._estimates(node, count, None)
        if self.lone_is_vector and "values" in node and not parts.keys() & _TELLING:  # such as coef(fit)
            import pandas as pd

            return [pd.Series(row, list(parts)) for row in as_floats(node, count)]
        extras = parts.pop("extras", None)
        if parts.keys() & _TELLING and not any("fields" in part for part in parts.values()):
            results: list[Any] = self._from_fields(parts, count, None)
        else:
            each = [self._estimates(part, count, name) for name, part in parts.items() if "null" not in part]
            names = [name for name, part in parts.items() if "null" not in part]
            results = [dict(zip(names, row, strict=True)) for row in zip(*each, strict=True)] if each else [{}] * count
        if extras is None:
            return results
        pairs = zip(results, _extras(extras, count), strict=True)
        return [Fit(result, extras=own) for result, own in pairs]

    def _estimates(self, node: Node, count: int, name: str | None) -> list[Any]:
        """One estimand's. Without a ``name`` it is all that the estimator returned."""
        what = "the result" if name is None else f"'{name}'"
        if "each" in node:
            return [self._estimates(single, 1, name)[0] for single in node["each"]]
        if "rows" in node:
            return decode(node, count)
        parts = _parts(node, count)
        if "htest" in classes(node) and parts:
            return self._from_test(parts, count)
        if (
            parts
            and parts.keys() & _TELLING
            and ("fields" in node or parts.keys() <= _FIELDS.keys())
            and not classes(node)
        ):
            return self._from_fields(parts, count, name)
        if "fields" in node or "values" not in node:
            kind = next(iter([*classes(node), *node.get("other", ())]), "NULL" if "null" in node else "a list")
            if kind == "a list" and parts:
                raise InputError(f"{what} needs estimate, p_value or reject, and has {', '.join(parts)}")
            raise InputError(f"an R estimator must return {_ALLOWED}, but {what} is {kind}")
        return _numbers(node, count, self._is_vector(name), what)

    def _is_vector(self, name: str | None) -> bool:
        return self.lone_is_vector if name is None else name in self.vectors

    def _from_fields(self, parts: dict[str, Node], count: int, name: str | None) -> list[Estimate]:
        if unknown := parts.keys() - _FIELDS.keys():
            raise InputError(f"an estimate has no field '{min(unknown)}'. Its fields are {', '.join(_FIELDS)}")
        columns = {_FIELDS[key]: _numbers(part, count, self._is_vector(name), key) for key, part in parts.items()}
        estimates = list(map(Estimate, *(columns.pop(field, [None] * count) for field in ESTIMATE_FIELDS[:6])))
        for field, values in columns.items():  # These can be given only by keyword.
            for estimate, value in zip(estimates, values, strict=True):
                if value is not None:
                    setattr(estimate, field, value)
        return estimates

    def _from_test(self, parts: dict[str, Node], count: int) -> list[Estimate]:
        def numbers(key: str) -> list[list[float]]:
            part = parts.get(key, {})
            if "each" in part:
                return [as_floats(one, 1)[0].tolist() if "values" in one else [] for one in part["each"]]
            return list(as_floats(part, count).tolist()) if "values" in part else [[]] * count

        limits = parts.get("conf.int", {})
        for single in limits.get("each", [limits]):
            if "conf.level" in single and not math.isclose(single["conf.level"][0], self.level):
                raise InputError(
                    f"the test's interval is at level {single['conf.level'][0]:g}, and the study's is {self.level:g}. "
                    "Give the estimator an argument named level, and pass conf.level = level"
                )
        self.used_level |= bool(limits)
        is_t = labels_of(parts.get("statistic", {})) == ["t"]
        estimates = []
        for p, value, interval, se, df in zip(
            *map(numbers, ("p.value", "estimate", "conf.int", "stderr", "parameter")), strict=True
        ):
            estimate = Estimate(p_value=p[0] if p else math.nan)
            # t.test and prop.test give each group's estimate, and an interval for the difference.
            if len(value) == 1 or (len(value) == 2 and interval):
                estimate.value = value[0] - sum(value[1:])
                estimate.se = se[0] if se else None
                estimate.df = df[0] if se and df and is_t else None
                estimate.lower, estimate.upper = interval or (None, None)
            estimates.append(estimate)
        return estimates


def _or_errors(read: Callable[[Node, int], list[Any]], node: Node, count: int) -> list[Any]:
    if "each" in node:
        return [_or_errors(read, single, 1)[0] for single in node["each"]]
    try:
        return read(node, count)
    except InputError as error:
        return [error] * count


def _parts(node: Node, count: int) -> dict[str, Node] | None:
    """A list's fields, or a vector's elements, by their names. None if it has no names."""
    labels = labels_of(node)
    if not labels or not all(labels):
        return None
    if len(set(labels)) < len(labels):
        raise InputError(f"the name '{next(label for label in labels if labels.count(label) > 1)}' is repeated")
    if "fields" in node:
        return dict(zip(labels, node["fields"], strict=True))
    values = node["values"]
    return {label: {"length": [1], "values": values[k :: len(labels)]} for k, label in enumerate(labels)}


def _numbers(node: Node, count: int, is_vector: bool, what: str) -> list[Any]:
    """Each value as a number, an array, a mapping by label or, for a matrix with names, a data frame."""
    if "each" in node:
        return [_numbers(single, 1, is_vector, what)[0] for single in node["each"]]
    if "null" in node:
        return [None] * count
    if "values" not in node or isinstance(node["values"], list) or "factor" in classes(node):
        raise InputError(f"{what} must be numbers")
    if np.iscomplexobj(node["values"]):
        raise InputError(f"{what} must be real numbers")
    rows = as_floats(node, count)
    if size(node) == 0:  # No term was selected.
        return [{}] * count
    if size(node) == 1 and not (is_vector and labels_of(node)):
        return list(rows[:, 0].tolist())
    shape = node["dim"].tolist() if "dim" in node else [size(node)]
    axes = node.get("dimnames") or [labels_of(node)] + [None] * (len(shape) - 1)
    if len(shape) == 2 and 1 in shape:  # R gives many a vector as a matrix of one row or column.
        axes = [axes[shape.index(1) - 1]] if shape != [1, 1] else axes[:1]
        shape = [size(node)]
    if len(shape) == 1 and axes[0] and all(axes[0]):
        if len(set(axes[0])) < size(node):
            raise InputError(f"{what} has a repeated name")
        return [dict(zip(axes[0], row, strict=True)) for row in rows.tolist()]
    arrays = [row.reshape(shape, order="F") for row in rows]
    if len(shape) == 2 and all(axes):
        import pandas as pd

        return [pd.DataFrame(array, *axes) for array in arrays]
    return arrays


def _truths(node: Node, count: int) -> list[dict[str, Any]]:
    if "null" in node or node.get("length", [1])[0] == 0:
        return [{}] * count
    parts = _parts(node, count)
    if parts is None:
        raise InputError("truth must name each estimand, as in truth = c(mean = 0) or truth = list(beta = beta)")
    each = [_numbers(part, count, False, f"the truth of '{name}'") for name, part in parts.items()]
    return [dict(zip(parts, row, strict=True)) for row in zip(*each, strict=True)]


def _extras(node: Node, count: int) -> list[dict[str, Any]]:
    if "each" in node:
        return [_extras(single, 1)[0] for single in node["each"]]
    parts = _parts(node, count)
    if parts is None:
        raise InputError("extras must be a list with names")
    return [
        dict(zip(parts, row, strict=True))
        for row in zip(*(decode(part, count) for part in parts.values()), strict=True)
    ]
