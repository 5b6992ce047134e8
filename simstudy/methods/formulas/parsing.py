"""Formulas, read by formulaic. Each is parsed once a process, however many fits use it."""

import ast
import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from simstudy.contract import InputError
from simstudy.startup import without_garbage_collection


class Factor(NamedTuple):
    text: str
    is_code: bool  # as against a column's name
    variables: tuple[str, ...]


Term = tuple[Factor, ...]  # a product; the intercept has no factors


@dataclass(frozen=True)
class Formula:
    outcome: Factor
    terms: tuple[Term, ...]


def column_factor(name: str) -> Factor:
    return Factor(name, False, (name,))


def variables_of(*terms: Term) -> list[str]:
    return list(dict.fromkeys(name for term in terms for factor in term for name in factor.variables))


def read_formula(text: str, data: Any, others: Any = ()) -> Formula:
    """A dot stands for all the data's columns but the outcome and ``others``."""
    if not isinstance(text, str):
        raise InputError(f"formula must be text such as 'y ~ x', not {type(text).__name__}.")
    dotted = re.search(r"[~+(]\s*\.(?![\w.])", text)
    return _parse(text, tuple(name for name in data.keys() if name not in others) if dotted else ())  # noqa: SIM118


def read_terms(texts: Any, data: Any) -> tuple[Term, ...]:
    """Terms given one by one, each a column's name or a piece of a formula."""
    terms = [((column_factor(text),),) if text in data else _parse(f"_ ~ 0 + {text}", ()).terms for text in texts]
    return tuple(dict.fromkeys(term for group in terms for term in group))


@functools.lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...]) -> Formula:
    with without_garbage_collection():
        import formulaic
        from formulaic.errors import FormulaicError

    if "|" in _outside_calls(text):
        raise InputError("A formula here has no '|'. For random intercepts use random_intercept with group=COLUMN.")
    if power := re.search(r"([^\W\d][\w.]*) *(?:\*\*|\^) *(\d+)", _outside_calls(text)):
        raise InputError(f"In a formula, {power[0]} is just {power[1]}. For a power, write I({power[1]}**{power[2]}).")
    try:
        parsed: Any = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"Cannot read the formula '{text}': {str(error).splitlines()[0]}") from None
    outcome = [_term(term, text) for term in getattr(parsed, "lhs", ())]
    if len(outcome) != 1 or len(outcome[0]) != 1:
        raise InputError(f"The formula '{text}' needs one outcome on the left, as in 'y ~ x'.")
    terms = tuple(_term(term, text) for term in parsed.rhs)
    if outcome[0] in terms:
        raise InputError(f"The formula '{text}' has its outcome on both sides.")
    return Formula(outcome[0][0], terms)


def _outside_calls(text: str) -> str:
    """The formula's own operators and names, without its Python."""
    kept, depth = "", 0
    for piece in re.findall(r"[\w.]+\(|.", re.sub(r"`.*?`|\{.*?\}", "_", text)):
        inside = depth > 0 or len(piece) > 1
        depth += inside * (piece.endswith("(") - (piece == ")"))
        kept += "#" if inside else piece
    return kept


def _term(term: Any, formula: str) -> Term:
    factors = []
    for factor in term.factors:
        if (method := factor.eval_method.value) == "python":
            factors.append(Factor(factor.expr, True, _columns_in(factor.expr)))
        elif method == "lookup":
            factors.append(column_factor(factor.expr))
        elif len(term.factors) > 1:
            raise InputError(f"In '{formula}', put arithmetic inside I(), as in I(2 * x).")
    return tuple(factors)


def _columns_in(code: str) -> tuple[str, ...]:
    """formulaic's own list misses the arguments of scale() and the like, and columns with a transform's name."""
    nodes = list(ast.walk(ast.parse(re.sub(r"`(.*?)`", lambda found: f"Q({found[1]!r})", code))))
    sums = [(node.left, node.right) for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)]
    if any(all(isinstance(side, ast.Compare) for side in sides) for sides in sums):
        raise InputError(
            f"In '{code}', NumPy would add comparisons as 'or'. Write 1 * (a > 0) + 1 * (b > 0), or use |."
        )
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = {call.func for call in calls}
    plain = [node.id for node in nodes if isinstance(node, ast.Name) and node not in functions and node.id != "np"]
    quoted = [getattr(node, "value", "") for call in calls if getattr(call.func, "id", "") == "Q" for node in call.args]
    return tuple(dict.fromkeys([*plain, *quoted]))


@functools.lru_cache(maxsize=256)
def codings(terms: tuple[Term, ...], categorical: frozenset[Factor]) -> list[tuple[tuple[Factor, bool], ...]]:
    """The products that span the terms with no redundancy: for each factor, whether it leaves out its first level.

    That depends only on which factors are categories, so formulaic works it out on a table of two rows.
    """
    import formulaic

    factors = {f"f{number}": factor for number, factor in enumerate(dict.fromkeys(f for term in terms for f in term))}
    names = {factor: name for name, factor in factors.items()}
    table = pd.DataFrame({name: ["a", "b"] if f in categorical else [0.0, 1.0] for name, f in factors.items()}, [0, 1])
    formula = formulaic.Formula([":".join(map(names.__getitem__, term)) or "1" for term in terms], _ordering="none")
    structure: Any = formula.get_model_matrix(table).model_spec.structure
    return [
        tuple((factors[part.factor.expr], part.reduced) for part in product.factors)
        for term in structure
        for product in term.scoped_terms
    ]
