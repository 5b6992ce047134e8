"""A formula's outcome and terms, as R's ``terms`` finds them. Each is parsed once a process."""

import functools
import math
import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from simstudy.contract import InputError
from simstudy.methods.formulas.syntax import COMPARISONS, Constant, Node, constant, read_sides, walk, written
from simstudy.tables import alike, find_column, without_row_names

_R_CONSTANTS: dict[str, Constant] = {"T": True, "F": False, "pi": math.pi, "Inf": math.inf, "NA": math.nan}
# Only a dot, a removal or one of those names makes the terms depend on which columns the data has.
_NEEDS_COLUMNS = re.compile(rf"[-.]|\b(?:{'|'.join(_R_CONSTANTS)})\b")
_PRODUCTS = (":", "*", "/", "%in%")
_MOST_TERMS = 5000


Data: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class Factor:
    text: str
    is_code: bool  # as against a column's name
    variables: tuple[str, ...] = field(compare=False)
    code: Node | None = field(default=None, compare=False, repr=False)
    place: int = field(default=0, compare=False)  # in the order in which the formula first names its factors

    def __hash__(self) -> int:
        return hash(self.text)


Term = tuple[Factor, ...]  # a product; the intercept has no factors


@dataclass(frozen=True)
class Formula:
    outcome: Factor
    terms: tuple[Term, ...]


def column_factor(name: str) -> Factor:
    """The factor that is just this column."""
    return Factor(name, False, (name,))


def variables_of(*terms: Term) -> list[str]:
    """The columns that the terms use, each once, as the formula spells them."""
    return list(dict.fromkeys(name for term in terms for factor in term for name in factor.variables))


def read_formula(text: str, data: Data, others: Collection[str | None] = ()) -> Formula:
    """Find the outcome and terms of a formula.

    Parameters
    ----------
    text : str
        A formula in R's notation, such as ``post - pre ~ arm * site``.
    data : DataFrame or mapping
        Only the names of its columns are read.
    others : collection of str
        Columns that a dot leaves out, as it does those of the outcome.

    Returns
    -------
    Formula
        Its terms are in R's order: the intercept, the main effects, and then interactions by their degree.
    """
    if not isinstance(text, str):
        raise InputError(f"formula must be text such as 'y ~ x', not {type(text).__name__}.")
    columns = _columns_for(text, data)
    row_names = columns[: len(columns) - len(without_row_names(data))] if columns else ()
    return _parse(text, columns, (*others, *map(str, row_names)))


def read_terms(texts: Iterable[str], data: Data) -> tuple[Term, ...]:
    """Find the terms of a part of a model that has no formula of its own.

    Parameters
    ----------
    texts : iterable of str
        Each is a column's name or a piece of a formula's right side.
    data : DataFrame or mapping
        Only the names of its columns are read.

    Returns
    -------
    tuple of Term
        In R's order, with no intercept.
    """
    terms: list[Term] = []
    for text in texts:
        terms += [(column_factor(text),)] if text in data else _parse_piece(text, _columns_for(text, data))
    return tuple(sorted(_distinct(terms), key=len))


def _columns_for(text: str, data: Data) -> tuple[Hashable, ...] | None:
    if not _needs_columns(text):
        return None
    if not hasattr(data, "keys"):
        raise InputError(f"The data must be a data frame or a mapping of columns, not {type(data).__name__}.")
    return tuple(data.keys())


@functools.lru_cache(maxsize=256)
def _needs_columns(text: str) -> bool:
    return bool(_NEEDS_COLUMNS.search(re.sub(r"\bnp\.|-\s*\d", " ", text)))


@functools.lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[Hashable, ...] | None, others: tuple[str | None, ...]) -> Formula:
    left, right = read_sides(text)
    expansion = _Expansion(text, columns)
    if left is None or not (outcome := expansion.factor(left)).variables:
        raise InputError(f"The formula '{text}' needs one outcome on the left, as in 'y ~ x'.")
    if columns is not None:
        taken = {find_column(columns, name) for name in (*outcome.variables, *filter(None, others))}
        expansion.dot = [str(name) for name in columns if name not in taken]
    terms = sorted(expansion.terms(right), key=len)
    if (outcome,) in terms:
        raise InputError(f"The formula '{text}' has its outcome on both sides.")
    return Formula(outcome, ((), *terms) if expansion.intercept else tuple(terms))


@functools.lru_cache(maxsize=256)
def _parse_piece(text: str, columns: tuple[Hashable, ...] | None) -> tuple[Term, ...]:
    left, right = read_sides(text)
    if left is not None:
        raise InputError(f"'{text}' must be terms such as 'a + b', with no outcome.")
    return tuple(_Expansion(text, columns).terms(right))


class _Expansion:
    """The operators of one formula's right side, applied by the rules of R's ``terms.formula``."""

    def __init__(self, text: str, columns: tuple[Hashable, ...] | None) -> None:
        self.text, self.columns = text, columns
        self.dot: list[str] | None = None
        self.intercept = True
        self.factors: dict[str, Factor] = {}

    def terms(self, node: Node, removing: bool = False) -> list[Term]:
        if node.kind == "(":
            inside = node.operands[0]
            return [(self.factor(inside),)] if _is_condition(inside) else self.terms(inside, removing)
        if node.kind in ("+", "-"):
            return self._sum(node, removing)
        if node.kind in _PRODUCTS:
            return self._product(node, removing)
        if node.kind == "^":
            return self._power(node, removing)
        if node.kind == "dot":
            if self.dot is None:
                raise InputError(f"In '{self.text}', name the columns: a dot serves only in the main formula.")
            return _distinct((self.factor(Node("column", name=name, spelt=name)),) for name in self.dot)
        if node.kind == "constant":
            if isinstance(node.value, str):
                raise InputError(f"In '{self.text}', write a column's name in backticks, as `{node.value}`.")
            if node.value not in (0, 1):
                raise self._arithmetic_error()
            self.intercept = bool(node.value) != removing
            return []
        self._refuse_loose_operator(node)
        return [(self.factor(node),)]

    def factor(self, node: Node) -> Factor:
        while node.kind == "(":
            node = node.operands[0]
        if node.kind != "column":
            node = self._with_constants(node)
        variables = tuple(dict.fromkeys(part.name for part in walk(node) if part.kind == "column"))
        if node.kind == "column":
            factor = Factor(node.name, False, variables, None, len(self.factors))
        else:
            factor = Factor(written(node), True, variables, node, len(self.factors))
        # Names that find one column are one factor, or 'y ~ . - Age' would leave the column 'age' in the model.
        return self.factors.setdefault(written(self._with_own_names(node)), factor)

    def _sum(self, node: Node, removing: bool) -> list[Term]:
        # A sum of a thousand terms is nested too deeply for recursion.
        steps: list[tuple[str, Node]] = []
        while node.kind in ("+", "-") and len(node.operands) == 2:
            steps.append((node.kind, node.operands[1]))
            node = node.operands[0]
        steps.append((node.kind, node.operands[0]) if node.kind in ("+", "-") else ("+", node))
        terms: dict[frozenset[Factor], Term] = {}
        for sign, operand in reversed(steps):
            for term in self.terms(operand, removing != (sign == "-")):
                if sign == "-":
                    terms.pop(frozenset(term), None)
                else:
                    terms.setdefault(frozenset(term), term)
        return list(terms.values())

    def _product(self, node: Node, removing: bool) -> list[Term]:
        last = node.operands[1]
        if node.kind == "%in%" and (last.kind in ("[", "constant") or (last.kind, last.name) == ("call", "c")):
            raise InputError(f"In '{self.text}', %in% nests terms. To test values, write I(a %in% c('p', 'q')).")
        left, right = (self.terms(operand, removing) for operand in node.operands)
        if not left or not right:
            raise self._arithmetic_error()
        if node.kind == "%in%":
            return self._interactions([sum(right, ())], left)
        if node.kind == "/":
            return _distinct([*left, *self._interactions([sum(left, ())], right)])
        products = self._interactions(left, right)
        return products if node.kind == ":" else _distinct([*left, *right, *products])

    def _power(self, node: Node, removing: bool) -> list[Term]:
        base, power = node.operands
        terms = products = self.terms(base, removing)
        if len(terms) == 1 and not any(part.kind == "dot" for part in walk(base)):
            text, exponent = written(base), written(power)
            inner = text if base.kind != "(" else f"({text})"
            raise InputError(
                f"In a formula, {inner}^{exponent} is just {text}. For a power, write I({inner}**{exponent})."
            )
        if not terms or not isinstance(power.value, int | float) or power.value < 1 or power.value % 1:
            raise self._arithmetic_error()
        for _ in range(min(int(power.value), len(terms)) - 1):
            products = self._interactions(terms, products)
        return products

    def _interactions(self, left: list[Term], right: list[Term]) -> list[Term]:
        terms = _distinct(tuple(dict.fromkeys(one + other)) for one in left for other in right)
        if len(terms) > _MOST_TERMS:
            raise InputError(f"The formula '{self.text}' makes over {_MOST_TERMS:,} terms.")
        return terms

    def _arithmetic_error(self) -> InputError:
        return InputError(f"In '{self.text}', put arithmetic inside I(), as in I(2 * x).")

    def _refuse_loose_operator(self, node: Node) -> None:
        if node.kind == "|":
            raise InputError(
                "A formula here has no '|'. For random intercepts use random_intercept with group=COLUMN. "
                "For 'or', write I(a | b)."
            )
        if node.kind in ("%%", "%/%", ",", "["):
            raise self._arithmetic_error()
        if _is_condition(node):
            for operand in node.operands:
                # R reads 'w + x > 0' as one condition on a sum, which is seldom what was meant.
                if operand.kind in ("+", "-", *_PRODUCTS) and len(operand.operands) == 2:
                    raise InputError(
                        f"In '{self.text}', put the condition inside I(), as in w + I(x > 0) or I(w + x > 0)."
                    )
                if _is_condition(operand):
                    self._refuse_loose_operator(operand)

    def _with_constants(self, node: Node, is_option: bool = False) -> Node:
        """T, F, pi, Inf and NA have R's values unless the data has such a column."""
        if node.kind == "dot":
            raise InputError(f"In '{self.text}', name the columns: a dot serves only as a term on the right.")
        if node.kind == "column" and node.name.startswith("contr."):
            raise InputError("Categories have treatment coding here. Write C(a), or C(a, 'level') for a baseline.")
        if node.spelt in _R_CONSTANTS and self.columns is not None and node.name not in self.columns:
            if not is_option and (similar := alike(list(self.columns), node.name)):
                raise InputError(
                    f"In '{self.text}', {node.name} may be R's constant or the column '{similar[0]}'. "
                    "Spell the column as the data does, or write the constant out, as in TRUE."
                )
            return constant(_R_CONSTANTS[node.name], node.name)
        operands = tuple(self._with_constants(operand, node.kind == "keyword") for operand in node.operands)
        return node._replace(operands=operands)

    def _with_own_names(self, node: Node) -> Node:
        if node.kind == "column":
            column = node.name if self.columns is None else find_column(self.columns, node.name)
            return node._replace(spelt=f"`{column}`")
        return node._replace(operands=tuple(map(self._with_own_names, node.operands)))


def _is_condition(node: Node) -> bool:
    return node.kind in (*COMPARISONS, "&", "!")


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """``a:b`` and ``b:a`` are one term, which keeps its first spelling."""
    found: dict[frozenset[Factor], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return list(found.values())
