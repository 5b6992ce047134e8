"""A formula's text as a tree, by R's grammar.

formulaic's parser reads the left side as a list of terms, and the inside of a call as Python, where ``^``, ``&`` and
the dot in a name mean other things than in R. The Python spellings that R lacks, such as ``x.mean()``, are read too.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from simstudy.contract import InputError

Constant = bool | int | float | str | None

_LETTER = r"(?:[\w.]|[^\x00-\x7f\s])"
_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?(?!{_LETTER}))
    |(?:(?:base|stats|splines)::)?(?P<name>{_LETTER}+)
    |(?P<quoted>`[^`]+`)
    |(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    |(?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||<-|\S)""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# From the loosest to the tightest, as in R's help page on Syntax.
_LEVELS = (
    ("|",),
    ("&",),
    ("not",),
    COMPARISONS,
    ("+", "-"),
    ("*", "/", "%", "//"),
    ("%in%", "%%", "%/%"),
    (":",),
    ("sign",),
    ("^", "**"),
)
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
_SYNONYMS = {"**": "^", "%": "%%", "//": "%/%"}
_CONSTANTS: dict[str, Constant] = {
    "TRUE": True,
    "True": True,
    "FALSE": False,
    "False": False,
    "NULL": None,
    "None": None,
}
_ADVICE = {
    "&&": "Write & for 'and'.",
    "and": "Write & for 'and'.",
    "||": "Write | for 'or' inside I(). For random intercepts use random_intercept with group=COLUMN.",
    "or": "Write | for 'or', inside I().",
    "=": "Write == to compare.",
    "<-": "To compare with a negative number, put a space after <.",
    "$": "Write a column's name by itself, in backticks if it has punctuation.",
    "[": "Choose the rows, or compute the column, beforehand.",
    "~": "A formula has one ~.",
}
_ARITHMETIC = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "^": ast.Pow,
    "%%": ast.Mod,
    "%/%": ast.FloorDiv,
    "&": ast.BitAnd,
    "|": ast.BitOr,
}
_RELATIONS = {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "%in%": ast.In}
_SIGNS = {"+": ast.UAdd, "-": ast.USub, "!": ast.Invert}


class Node(NamedTuple):
    """``kind`` is an operator, a bracket, a comma, or one of column, constant, call, method, keyword and dot."""

    kind: str
    operands: tuple["Node", ...] = ()
    name: str = ""  # of a column, function, method or keyword
    value: Constant = None
    spelt: str = ""  # a column or constant as a coefficient's name shows it


class _Token(NamedTuple):
    kind: str
    text: str


def read_sides(text: str) -> tuple[Node | None, Node]:
    """Parse a formula.

    Parameters
    ----------
    text : str
        A formula, or its right side alone.

    Returns
    -------
    tuple
        The trees of the left side, which is None if there is none, and of the right side.
    """
    parser = _Parser(text)
    parser.accept("~")
    left = None
    right = parser.expression()
    if parser.accept("~"):
        left = right
        right = parser.expression()
    parser.expect("")
    return left, right


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.tokens = [_Token(str(found.lastgroup), found[str(found.lastgroup)]) for found in _TOKEN.finditer(text)]
        self.tokens.append(_Token("end", ""))

    @property
    def token(self) -> _Token:
        return self.tokens[self.position]

    def accept(self, symbol: str) -> bool:
        if self.token.text != symbol:
            return False
        self.position += 1
        return True

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.refuse_token()

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"Cannot read the formula '{self.text}': {reason}")

    def refuse_token(self) -> NoReturn:
        kind, text = self.token
        if kind == "end":
            self.refuse("It ends before a term or a bracket is complete.")
        if kind == "symbol" or text in _ADVICE:
            self.refuse(f"'{text}' is out of place. {_ADVICE.get(text, 'A name with punctuation goes in backticks.')}")
        self.refuse(f"Missing operator before '{text}'. A name with spaces goes in backticks.")

    def expression(self, loosest: int = 0) -> Node:
        left = self.operand()
        while self.token.kind == "symbol" and (level := _PRECEDENCE.get(symbol := self.token.text, -1)) >= loosest:
            if symbol in COMPARISONS and left.kind in COMPARISONS:
                self.refuse("Join two comparisons with &, as in I(0 < x & x < 1).")
            self.position += 1
            kind = _SYNONYMS.get(symbol, symbol)
            # Only powers group from the right.
            left = Node(kind, (left, self.expression(level if kind == "^" else level + 1)))
        return left

    def operand(self) -> Node:
        if self.accept("!"):
            return Node("!", (self.expression(_PRECEDENCE["not"]),))
        for symbol, kind in (("-", "-"), ("+", "+"), ("~", "!")):
            if self.accept(symbol):
                return Node(kind, (self.expression(_PRECEDENCE["sign"]),))
        node = self.atom()
        while self.token.kind == "name" and _is_method(self.token.text) and self.token.text.rfind(".") == 0:
            method = self.token.text[1:]
            self.position += 1
            self.expect("(")
            node = Node("method", (node, *self.arguments(")")), method)
        return node

    def atom(self) -> Node:
        for opening, closing in ("()", "{}"):
            if self.accept(opening):
                inside = self.expression()
                if self.accept(","):  # a Python tuple, as of knots
                    return Node(",", (inside, *self.arguments(closing)))
                self.expect(closing)
                return Node(opening, (inside,))
        if self.accept("["):
            return Node("[", self.arguments("]"))
        kind, text = self.token
        if kind in ("symbol", "end"):
            self.refuse_token()
        self.position += 1
        if kind == "quoted":
            return Node("column", name=text[1:-1], spelt=text)
        if kind == "number":
            digits = text.removesuffix("L")
            return constant(int(digits) if digits.isdigit() else float(digits))
        if kind == "text":
            try:
                return constant(ast.literal_eval(text))
            except SyntaxError:
                self.refuse(f"{text} is not valid text.")
        return self.call(text) if self.accept("(") else _named(text)

    def call(self, name: str) -> Node:
        arguments = self.arguments(")")
        if name == "Q" and len(arguments) == 1 and isinstance(column := arguments[0].value, str):
            return Node("{", (Node("column", name=column, spelt=f"Q({column!r})"),))
        if _is_method(name) and not name.startswith(("np.", "as.", "is.")):
            owner, _, method = name.rpartition(".")
            return Node("method", (_named(owner), *arguments), method)
        return Node("call", arguments, name)

    def arguments(self, closing: str) -> tuple[Node, ...]:
        found = []
        while not self.accept(closing):
            kind, name = self.token
            if kind == "name" and self.tokens[self.position + 1].text == "=":
                self.position += 2
                found.append(Node("keyword", (self.expression(),), name))
            else:
                found.append(self.expression())
            if self.token.text != closing:
                self.expect(",")
        return tuple(found)


def constant(value: Constant, spelt: str = "") -> Node:
    """The node of a number, text or truth value, which names show as ``spelt`` if that is given."""
    return Node("constant", value=value, spelt=spelt or repr(value))


def _named(name: str) -> Node:
    if name in _CONSTANTS:
        return constant(_CONSTANTS[name])
    if name.startswith("np.") and isinstance(number := getattr(np, name[3:], None), float):
        return constant(number, name)
    return Node("dot", spelt=".") if name == "." else Node("column", name=name, spelt=name)


def _is_method(name: str) -> bool:
    _, dot, method = name.rpartition(".")
    return bool(dot) and not method.startswith("_") and (hasattr(np.ndarray, method) or hasattr(pd.Categorical, method))


def walk(node: Node) -> Iterator[Node]:
    """The node and all beneath it, from left to right."""
    yield node
    for operand in node.operands:
        yield from walk(operand)


def written(node: Node) -> str:
    """The text of an expression in Python's notation, so that ``I(x^2)`` and ``I(x**2)`` have one name."""
    return ast.unparse(_as_python(node))


def _as_python(node: Node) -> ast.expr:
    if node.spelt:
        return ast.Name(node.spelt)
    operands = [_as_python(operand) for operand in node.operands if operand.kind != "keyword"]
    keywords = [ast.keyword(k.name, _as_python(k.operands[0])) for k in node.operands if k.kind == "keyword"]
    if node.kind in ("(", "{"):
        return operands[0]
    if node.kind == "[":
        return ast.List(operands)
    if node.kind == ",":
        return ast.Tuple(operands)
    if node.kind in ("call", ":"):
        return ast.Call(ast.Name(node.name or "seq"), operands, keywords)
    if node.kind == "method":
        return ast.Call(ast.Attribute(operands[0], node.name), operands[1:], keywords)
    if len(operands) == 1:
        return ast.UnaryOp(_SIGNS[node.kind](), operands[0])
    if node.kind in _RELATIONS:
        return ast.Compare(operands[0], [_RELATIONS[node.kind]()], operands[1:])
    return ast.BinOp(operands[0], _ARITHMETIC[node.kind](), operands[1])
