"""The operators and functions of a formula that treat each row by itself or summarise a column, as R has them."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from simstudy.contract import FitError, InputError, listed
from simstudy.methods.formulas.syntax import Constant
from simstudy.methods.numerics.compiled import Booleans, Floats
from simstudy.tables import Category, as_category, place_of, read_column, spelling

Scalar: TypeAlias = Constant | np.generic
# What a piece of a formula can give. A sequence comes from c(), seq() or brackets.
Value: TypeAlias = Scalar | np.ndarray | Category | Sequence["Value"]

ARITHMETIC: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": operator.pow,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def numbers(value: Value) -> Floats:
    """As floats. True and false are 1 and 0, and other labels have no numbers."""
    if isinstance(value, Category):
        truths = [str(level).lower() for level in value.levels]
        if not set(truths) <= {"true", "false"}:
            raise ValueError(f"labels such as '{value.levels[0]}' are not numbers. Compare them, as in I(a == 'label')")
        return np.array([truth == "true" for truth in truths], float)[value.codes]
    if value is None or np.asarray(value).dtype.kind not in "fiub":
        raise ValueError("it needs a number where it has text. Write numbers, TRUE and FALSE without quotes")
    return np.asarray(value, float)


def defined(value: Value) -> Floats:
    """As floats, none of them NaN, which a comparison would turn into false and hide."""
    if wrong := np.count_nonzero(np.isnan(found := numbers(value))):
        raise FitError(f"is infinite or undefined in {wrong:,} row(s)")
    return found


def truth(value: Value) -> Booleans:
    """Whether each number is other than zero."""
    return defined(value) != 0


def category_of(value: Value, name: str) -> Category:
    """As a category, whose levels are sorted unless it is one already."""
    if isinstance(value, Category):
        return value
    return as_category(read_column(value if _is_text(value) else defined(value), name, True))


def compare(symbol: str, left: Value, right: Value, strict: bool) -> Value:
    """Apply one of the ``RELATIONS``. If ``strict``, a label that the category lacks is taken for a misspelling."""
    relation = RELATIONS[symbol]
    left, right = _comparable(left), _comparable(right)
    category, other = (left, right) if isinstance(left, Category) else (right, left)
    if not isinstance(category, Category):
        return relation(defined(left), defined(right))
    sides: tuple[np.ndarray, np.ndarray | int]
    if all(isinstance(level, int | float) for level in category.levels) and isinstance(other, np.ndarray):
        sides = category.as_numbers("the category"), defined(other)
    elif isinstance(other, Category) and symbol in ("==", "!="):
        sides = _spellings(category), _spellings(other)
    elif other is None or not isinstance(other, Scalar):
        raise ValueError("a category is compared with one label. For several, write I(a %in% c('p', 'q'))")
    elif symbol in ("==", "!="):
        return relation(is_among(category, other, strict), np.True_)
    elif category.ordered:
        sides = category.codes, _place(other, category.levels, strict=True)
    else:
        raise ValueError("these labels have no order. State it with order=, or list them, as in I(a %in% c('p', 'q'))")
    return relation(*sides) if category is left else relation(*reversed(sides))


def is_among(value: Value, choices: Value, strict: bool) -> Booleans:
    """R's ``%in%``. See :func:`compare` for ``strict``."""
    if isinstance(choices, Category):
        raise ValueError("%in% inside a function needs a list, as in I(a %in% c('p', 'q'))")
    if not isinstance(value, Category) and not _is_text(value):
        return np.isin(defined(value), defined(choices))
    category = category_of(value, "the text")
    return np.isin(category.codes, [_place(label, category.levels, strict) for label in _items(choices)])


def _comparable(value: Value) -> Value:
    if isinstance(value, list):
        if len(value) != 1:
            raise ValueError("a column is compared with one value. For several, write I(a %in% c('p', 'q'))")
        return value[0]
    return category_of(value, "the text") if isinstance(value, np.ndarray) and _is_text(value) else value


def _items(value: Value) -> list[Scalar]:
    return value.tolist() if isinstance(value, np.ndarray) and value.ndim else listed(value)


def _is_text(value: Value) -> bool:
    return not isinstance(value, Category) and np.asarray(value).dtype.kind in "UO"


def _spellings(category: Category) -> np.ndarray:
    return np.array(list(map(spelling, category.levels)))[category.codes]


def _place(label: Scalar, levels: Sequence[Hashable], strict: bool) -> int:
    try:
        return place_of(label, levels, "the category")
    except InputError as error:
        if strict:
            # A simulated data set may lack a rare level, so this is one failed fit.
            raise FitError(f"names a label that no row has: {error}") from None
        return -1


def baseline_first(x: Value, baseline: Scalar = None, *, name: str, fitting: bool) -> Category:
    """``C(x, baseline)``. Other rows are recoded to the fitted levels later, and need not hold the baseline."""
    category = category_of(x, name)
    return category.starting_at(baseline, name) if fitting and baseline is not None else category


def factor(x: Value, levels: Value = None, *, name: str, fitting: bool) -> Category:
    """R's ``factor``. One level alone, which R could not fit, is the baseline."""
    category = category_of(x, name).observed()
    if isinstance(levels, Scalar):
        return baseline_first(category, levels, name=name, fitting=fitting)
    # A level keeps the data's spelling, and one that no row has is dropped, as in lm.
    places = [place for level in _items(levels) if (place := _place(level, category.levels, strict=False)) >= 0]
    if left_out := [level for place, level in enumerate(category.levels) if place not in places]:
        raise ValueError(f"levels leaves out '{left_out[0]}'. List every level, or drop those rows beforehand")
    return replace(category.recoded([category.levels[place] for place in dict.fromkeys(places)], name), ordered=False)


def relevel(x: Value, ref: Scalar, *, name: str, fitting: bool) -> Category:
    """R's ``relevel``, in which a number is the position of a level and not its value."""
    if not isinstance(x, Category):
        raise ValueError("relevel needs a category. Write relevel(factor(x), ref='level'), or C(x, level)")
    if fitting and not isinstance(ref, str):
        if ref not in range(1, len(x.levels) + 1):
            raise ValueError(f"a number is a position from 1 to {len(x.levels)}. For a level, write ref='{ref}'")
        ref = x.levels[int(numbers(ref)) - 1]
    return baseline_first(x, ref, name=name, fitting=fitting)


def sequence(start: Value, stop: Value, by: Value = None) -> list[float]:
    """R's ``start:stop`` and ``seq(start, stop, by)``."""
    if any(isinstance(end, Category) or np.asarray(end).ndim for end in (start, stop)):
        raise ValueError("inside a function, a:b counts from a to b. For a product, write a * b")
    first, last = float(numbers(start)), float(numbers(stop))
    step = (1 if last >= first else -1) if by is None else float(numbers(by))
    return [first + step * count for count in range(int((last - first) / step + 1e-10) + 1)]


def _log(x: Value, base: Value = None) -> Floats:
    # As in R, these two are exact at the powers of their base.
    if np.isscalar(base) and base in (2, 10):
        return np.log2(numbers(x)) if base == 2 else np.log10(numbers(x))
    return np.log(numbers(x)) if base is None else np.log(numbers(x)) / np.log(numbers(base))


def _round(x: Value, digits: int = 0) -> Floats:
    """R takes the nearer of the two candidates as they are stored, so 0.15 gives 0.1 where NumPy gives 0.2."""
    x = numbers(x)
    unit = 10.0**digits
    count = np.floor(x * unit)
    down = count / unit
    up = np.ceil(x * unit) / unit
    return np.where((x - down < up - x) | ((x - down == up - x) & (count % 2 == 0)), down, up)


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    yes, no = (np.array(v.levels, object)[v.codes] if isinstance(v, Category) else v for v in (yes, no))
    if _is_text(yes) != _is_text(no):
        raise ValueError("ifelse must give two numbers or two labels")
    return np.where(truth(test), np.asarray(yes), np.asarray(no))


def _of_numbers(function: Callable[[Floats], Value]) -> Callable[[Value], Value]:
    """NumPy would take a second argument as the place to write its result."""
    return lambda x: function(numbers(x))


def _parallel(function: np.ufunc) -> Callable[..., Floats]:
    return lambda *values: function.reduce(np.broadcast_arrays(*map(numbers, values)))


_OF_ONE_NUMBER: dict[str, Callable[[Floats], Value]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log2", "log10", "log1p", "sqrt", "abs", "sign")},
    **{name: getattr(np, name) for name in ("floor", "trunc", "sin", "cos", "tan", "tanh")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "asinh", "atanh")},
    **{name: getattr(np, name) for name in ("mean", "median", "sum", "min", "max")},
    "ceiling": np.ceil,
    "qlogis": lambda p: np.log(p / (1 - p)),
    "plogis": lambda q: 1 / (1 + np.exp(-q)),
    "sd": lambda x: np.std(x, ddof=1),
    "var": lambda x: np.var(x, ddof=1),
    "as.numeric": np.asarray,
    "as.double": np.asarray,
    "as.integer": np.trunc,
    "as.logical": truth,
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _of_numbers(function) for name, function in _OF_ONE_NUMBER.items()},
    "I": lambda x: x,
    "c": lambda *values: [item for value in values for item in _items(value)],
    "seq": sequence,
    "log": _log,
    "round": _round,
    "ifelse": _ifelse,
    "xor": lambda x, y: truth(x) != truth(y),
    "pmin": _parallel(np.minimum),
    "pmax": _parallel(np.maximum),
    "quantile": lambda x, probs: np.quantile(numbers(x), probs),
    "Treatment": lambda reference: reference,
}
SUMMARIES = ("mean", "median", "sum", "min", "max", "sd", "var", "quantile")
CATEGORIES: dict[str, Callable[..., Category]] = {
    "C": baseline_first,
    "factor": factor,
    "as.factor": lambda x, *, name, fitting: category_of(x, name),
    "relevel": relevel,
}

_MISSING = "Rows with a missing value are dropped first, so fill or mark the missing values beforehand"
ADVICE = {
    "offset": "There are no offsets. In a linear model, subtract it from the outcome, as in 'y - w ~ x'",
    "cbind": (
        "A model has one outcome, so fit each in turn. For counts of successes and failures, give each a row "
        "of its own, with weights=. On the right, write (x + w)"
    ),
    "interaction": "Write a:b, or a * b",
    "cut": "Compute the groups beforehand, or write factor((x > 1) + (x > 2))",
    "s": "There are no penalised smooths. For a spline, write ns(x, df=4)",
    "Error": "For random intercepts use random_intercept with group=COLUMN",
    "cluster": "Give the clusters as cluster=COLUMN",
    **dict.fromkeys(("ordered", "as.ordered", "as.character", "strata"), "For a category, write factor(x)"),
    **dict.fromkeys(("is.na", "np.isnan", "np.nan_to_num", "isna", "isnull", "notna", "notnull", "fillna"), _MISSING),
}
