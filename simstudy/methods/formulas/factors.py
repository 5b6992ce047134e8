"""The values of a formula's factors, such as ``age``, ``log(income)`` or ``C(grade)``, for any rows."""

import functools
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from simstudy.contract import FitError, InputError, nearest
from simstudy.methods.formulas import functions
from simstudy.methods.formulas.functions import Value, numbers, truth
from simstudy.methods.formulas.parsing import Factor
from simstudy.methods.formulas.syntax import Node, written
from simstudy.methods.formulas.transforms import TRANSFORMS, FormulaicTransform, Transform
from simstudy.tables import Category, Orders, Variable, Variables, read_column


class Factors:
    """Transforms such as ``scale(x)`` keep what they learnt from the data that this was made with."""

    def __init__(self, variables: Variables, orders: Orders | None = None) -> None:
        """``mo()`` is allowed if there are ``orders``."""
        self.variables, self.orders = variables, orders
        self.fitted: dict[Factor, Variable] = {}
        self.learnt: dict[str, Transform] = {}
        self.row_wise: set[Factor] = set()
        # R codes these as categories, though they are held as 0 and 1. Each has the labels of those two values.
        self.indicators: dict[Factor, tuple[Hashable, Hashable]] = {}
        # The columns of these splines add up to one, so they too can do without their first.
        self.whole_bases: set[Factor] = set()
        self.monotonic: set[Factor] = set()

    def __getitem__(self, factor: Factor) -> Variable:
        """A vector, a matrix with a row for each of the data's, or a Category."""
        if (value := self.fitted.get(factor)) is None:
            value = self.fitted[factor] = self._evaluate(factor, self.variables)
            if not factor.is_code and isinstance(value, np.ndarray):
                if factor.text in self.variables.logical:
                    self.indicators[factor] = (False, True)
                elif (arms := self.variables.arms.get(factor.text)) and isinstance(arms[0], str):
                    self.indicators[factor] = arms
        return value

    def at(self, factor: Factor, variables: Variables) -> Variable:
        """For other rows."""
        fitted = self[factor]
        if factor.is_code and factor not in self.row_wise:
            for row in ([0], [-1]):
                if not _same(self._evaluate(factor, self.variables.take(row)), fitted[row]):
                    raise _depends_on_other_rows(factor)
            self.row_wise.add(factor)
        return self._evaluate(factor, variables)

    def _evaluate(self, factor: Factor, variables: Variables) -> Variable:
        value = variables[factor.text] if factor.code is None else self._run(factor, factor.code, variables)
        if isinstance(value, np.ndarray) and not np.isfinite(value).all():
            wrong = np.count_nonzero(~np.isfinite(value))
            raise FitError(f"'{factor.text}' is infinite or undefined in {wrong:,} row(s)")
        return value

    def _run(self, factor: Factor, code: Node, variables: Variables) -> Variable:
        try:
            with np.errstate(all="ignore"):
                value = _Evaluation(self, factor, variables).value(code)
        except InputError:
            raise
        except FitError as error:
            raise FitError(f"'{factor.text}' {error}") from None
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, RuntimeError) as error:
            # Python starts a complaint about arguments with the inner name of the function.
            reason = re.sub(r"^\S+\(\) ", "the function ", str(error).partition("\n")[0].rstrip("."))
            raise InputError(f"Cannot compute '{factor.text}': {reason}.") from None
        if isinstance(value, Category):
            return value
        value = np.asarray(value)
        if value.ndim not in (1, 2) or len(value) != len(variables) or not factor.variables:
            raise InputError(f"'{factor.text}' must have one value for each row.")
        if value.dtype.kind not in "fiub":
            return read_column(value, factor.text, True)
        if value.dtype.kind == "b" and value.ndim == 1:
            self.indicators[factor] = (False, True)
        if code.kind == "call" and code.name in ("cr", "cc"):
            transform = self.learnt[repr(code)]
            if isinstance(transform, FormulaicTransform) and transform.spans_intercept:
                self.whole_bases.add(factor)
        return np.asarray(value, float)


class _Evaluation:
    """One factor's code, run on some rows."""

    def __init__(self, factors: Factors, factor: Factor, variables: Variables) -> None:
        self.factors, self.factor, self.variables = factors, factor, variables
        self.fitting = variables is factors.variables

    def value(self, node: Node) -> Value:
        if node.kind == "constant":
            return node.value
        if node.kind == "column":
            column = self.variables[node.name]
            is_logical = node.name in self.factors.variables.logical and isinstance(column, np.ndarray)
            # A prediction may hold a logical column at a share, such as 0.5.
            return column == 1 if is_logical and ((column == 0) | (column == 1)).all() else column
        if node.kind in ("call", "method"):
            if node.name in functions.ADVICE:
                raise ValueError(functions.ADVICE[node.name])
            return self._transform(node) if node.kind == "call" and node.name in TRANSFORMS else self._call(node)
        if node.kind == "keyword":
            raise ValueError(f"{node.name}= is out of place. Write == to compare")
        return self._operation(node.kind, [self.value(operand) for operand in node.operands])

    def _operation(self, kind: str, operands: list[Value]) -> Value:
        if kind in ("(", "{"):
            return operands[0]
        if kind in ("[", ","):
            return operands
        if kind == "!":
            return ~truth(operands[0])
        if len(operands) == 1:
            return -numbers(operands[0]) if kind == "-" else +numbers(operands[0])
        left, right = operands
        if kind in functions.ARITHMETIC:
            return functions.ARITHMETIC[kind](numbers(left), numbers(right))
        if kind in functions.RELATIONS:
            return functions.compare(kind, left, right, self.fitting)
        if kind == "%in%":
            return functions.is_among(left, right, self.fitting)
        if kind == ":":
            return functions.sequence(left, right)
        return truth(left) & truth(right) if kind == "&" else truth(left) | truth(right)

    def _arguments(self, nodes: tuple[Node, ...]) -> tuple[list[Value], dict[str, Value]]:
        arguments = [self.value(node) for node in nodes if node.kind != "keyword"]
        return arguments, {node.name: self.value(node.operands[0]) for node in nodes if node.kind == "keyword"}

    def _transform(self, node: Node) -> Value:
        if not node.operands:
            raise ValueError(f"{node.name} needs a column")
        first = node.operands[0]
        key = repr(node)
        x = functions.defined(self.value(first.operands[0] if (first.kind, first.name) == ("keyword", "x") else first))
        if x.ndim == 0 or (x.ndim > 1 and node.name not in ("center", "scale", "standardize")):
            raise ValueError(f"{node.name} needs one column")
        # The other arguments are read only once, so that knots=quantile(x, ...) stay those of the fitted rows.
        if key not in self.factors.learnt:
            arguments, options = self._arguments(node.operands[1:])
            self.factors.learnt[key] = TRANSFORMS[node.name](x, *arguments, **options)
        return self.factors.learnt[key](x)

    def _call(self, node: Node) -> Value:
        name, (arguments, options) = node.name, self._arguments(node.operands)
        if node.kind == "method" or name.startswith("np."):
            value = _call_python(node, arguments, options)
        elif name in functions.CATEGORIES:
            if unknown := options.keys() - {"x", "levels", "ref", "baseline"}:
                raise ValueError(f"leave out {min(unknown)}=. Write factor(x), or C(x, 'level') for a baseline")
            return functions.CATEGORIES[name](*arguments, **options, name=self.factor.text, fitting=self.fitting)
        elif name == "mo":
            return self._monotonic(node, *arguments, **options)
        elif name in functions.FUNCTIONS:
            if name in functions.SUMMARIES and options.pop("na.rm", False):
                # The columns have no missing values by now, but an expression such as log(x) may make some.
                arguments = [functions.defined(argument) for argument in arguments]
            value = functions.FUNCTIONS[name](*arguments, **options)
        else:
            known = [*functions.FUNCTIONS, *functions.CATEGORIES, *TRANSFORMS]
            raise ValueError(f"'{name}' is not defined, so compute that column beforehand. {nearest(name, known)}")
        if not self.fitting and _summarises([*arguments, *options.values()], value):
            raise _depends_on_other_rows(self.factor)
        return value

    def _monotonic(self, node: Node, column: Value) -> Category:
        if self.factors.orders is None:
            raise InputError("mo() serves only in the formula of a cumulative link model.")
        if self.factor.text not in (written(node), f"I({written(node)})"):
            raise ValueError("mo() cannot stand inside another function")
        self.factors.monotonic.add(self.factor)
        column = column if isinstance(column, Category) else read_column(column, self.factor.text)
        return self.factors.orders.apply(column, self.factor.variables[0], is_outcome=False)


def _call_python(node: Node, arguments: list[Value], options: dict[str, Value]) -> Value:
    """A function of NumPy's, or a method of a column."""
    arguments = list(map(_for_numpy, arguments))
    options = {key: _for_numpy(value) for key, value in options.items()}
    if node.kind == "method":
        value = getattr(arguments[0], node.name)(*arguments[1:], **options)
    else:
        value = functools.reduce(getattr, node.name.split(".")[1:], np)(*arguments, **options)  # type: ignore[operator]
    return read_column(value, node.name) if isinstance(value, pd.Categorical) else value


def _for_numpy(value: Value) -> Value:
    """A copy, since a call may write to its argument, and of floats, since NumPy's exp of a boolean has 16 bits."""
    if isinstance(value, Category):
        return value.to_pandas()
    if isinstance(value, np.ndarray):
        return value.astype(float) if value.dtype.kind == "b" else value.copy()
    return value


def _summarises(arguments: list[Value], value: Value) -> bool:
    """Whether a call made one number of a column, which comparing a few rows cannot tell for ``x > median(x)``."""
    return np.isscalar(value) and any(isinstance(argument, np.ndarray) and argument.ndim for argument in arguments)


def _depends_on_other_rows(factor: Factor) -> InputError:
    return InputError(
        f"'{factor.text}' depends on the other rows, so it has no value for new ones. "
        "Use center() or scale(), or compute it beforehand."
    )


def _same(one: Variable, other: Variable) -> bool:
    """Whether two values for one row agree."""
    if isinstance(one, Category) and isinstance(other, Category):
        return bool(one.levels[one.codes[0]] == other.levels[other.codes[0]])
    return bool(np.allclose(numbers(one), numbers(other), rtol=1e-9, atol=1e-12 * np.abs(numbers(other)).max()))
