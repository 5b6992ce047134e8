"""A table as text, CSV, JSON, Markdown or LaTeX. Users' text stays text in each."""

import csv
import io
import itertools
import json
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest

FORMATS = ("text", "csv", "json", "markdown", "latex")

_NUMERIC = re.compile(r"[-+<]?(\d[\d,]*\.?\d*(e[-+]?\d+)?|inf)( \([\d.e+?-]+\))?[ *†]*")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "†": r"\dag{}"},
    **{"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≠": r"$\ne$", "∞": r"$\infty$", "×": r"$\times$", "√": r"$\surd$"},
    # LaTeX calls the Greek letters by their Unicode names, except for the three in the last line.
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδζηθικμνξπρστυφχψω"},
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
    **{"ε": r"$\varepsilon$", "λ": r"$\lambda$", "Λ": r"$\Lambda$"},
}


def write_table(table: pd.DataFrame, form: str = "text", title: str = "", notes: Sequence[str] = ()) -> str:
    """Columns may have several levels. CSV and JSON hold the values alone, unrounded."""
    if form not in FORMATS:
        raise InputError(f"There is no format '{form}'. {nearest(form, FORMATS)}")
    levels = [[str(part) for part in (name if isinstance(name, tuple) else (name,))] for name in table.columns]
    flat = [" ".join(filter(None, parts)) for parts in levels]
    values = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    if form == "json":
        records = [dict(zip(flat, map(_json_value, row), strict=True)) for row in values]
        return "[\n" + ",\n".join(json.dumps(record, ensure_ascii=False, default=str) for record in records) + "\n]\n"
    if form == "csv":
        file = io.StringIO()
        csv.writer(file, lineterminator="\n").writerows([list(map(_inert, row)) for row in (flat, *values)])
        return file.getvalue()
    rows = [[cell_text(value) for value in row] for row in values]
    right = [all(_NUMERIC.fullmatch(row[j]) for row in rows if row[j]) for j in range(len(flat))]
    headers = [list(level) for level in zip(*levels, strict=True)]
    if form == "markdown":
        return _markdown(flat, rows, right, title, notes)
    return (_latex if form == "latex" else _text)(headers, rows, right, title, notes)


def write_paragraphs(paragraphs: Sequence[str], form: str = "text") -> str:
    """As text, Markdown or LaTeX."""
    escape = {"markdown": _markdown_text, "latex": _latex_text}.get(form, lambda text: textwrap.fill(text, 110))
    return "\n".join(escape(cell_text(paragraph)) + "\n" for paragraph in paragraphs)


def cell_text(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if 1e9 <= abs(value) < 1e15 else f"{value:.10g}"
    return " ".join(str(value).splitlines())


def _spans(headers: list[list[str]], level: int) -> list[tuple[str, int, int]]:
    """The (heading, first column, width) of each run of columns that share this and the higher levels."""
    paths = list(zip(*headers[: level + 1], strict=True))
    runs = [list(run) for _, run in itertools.groupby(range(len(paths)), key=paths.__getitem__)]
    return [(headers[level][run[0]], run[0], len(run)) for run in runs]


def _text(headers: list[list[str]], rows: list[list[str]], right: list[bool], title: str, notes: Sequence[str]) -> str:
    widths = [max(map(len, column)) for column in zip(headers[-1], *rows, strict=True)]
    upper = [_spans(headers, level) for level in range(len(headers) - 1)]
    for heading, first, count in itertools.chain(*reversed(upper)):
        widths[first] += max(0, len(heading) - sum(widths[first : first + count]) - 2 * (count - 1))
    lines = [title, ""] if title else []
    for level in upper:
        room = [(heading, sum(widths[first : first + count]) + 2 * (count - 1)) for heading, first, count in level]
        lines.append(
            "  ".join(f" {text} ".center(n, "-") if 0 < len(text) < n - 3 else text.rjust(n) for text, n in room)
        )
    for row in (headers[-1], ["-" * width for width in widths], *rows):
        cells = zip(row, widths, right, strict=True)
        lines.append("  ".join(cell.rjust(width) if numeric else cell.ljust(width) for cell, width, numeric in cells))
    noted = [line for note in notes for line in note.splitlines()]
    lines += ["", *(textwrap.fill(line, 110, subsequent_indent="  ") for line in noted)] if notes else []
    return "".join(line.rstrip() + "\n" for line in lines)


def _markdown_text(text: str) -> str:
    # An underscore inside a word is never emphasis.
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", lambda found: "\\" + found[0], text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(character) or _typesettable(character) for character in text).replace("--", "-{}-")
    return "$-$" + escaped[1:] if text.startswith("-") and _NUMERIC.fullmatch(text) else escaped


def _markdown(header: list[str], rows: list[list[str]], right: list[bool], title: str, notes: Sequence[str]) -> str:
    escape = _markdown_text
    rule = ["---:" if numeric else ":---" for numeric in right]
    lines = ["| " + " | ".join(row) + " |" for row in (map(escape, header), rule, *(map(escape, r) for r in rows))]
    parts = [f"**{escape(title)}**" if title else "", "\n".join(lines), *map(escape, notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex(headers: list[list[str]], rows: list[list[str]], right: list[bool], title: str, notes: Sequence[str]) -> str:
    escape = _latex_text
    lines = [rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in right)}}}", r"\toprule"]
    for level in range(len(headers) - 1):
        runs = _spans(headers, level)
        lines.append(" & ".join(rf"\multicolumn{{{n}}}{{c}}{{{escape(text)}}}" for text, _, n in runs) + r" \\")
        lines.append(" ".join(rf"\cmidrule(lr){{{first + 1}-{first + n}}}" for text, first, n in runs if text))
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in (headers[-1], *rows))
    lines += [header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    if title:
        lines = [rf"\noindent {escape(title)}\par\smallskip\noindent", *lines]
    if notes:
        lines.append(rf"\par\smallskip\noindent{{\footnotesize {' '.join(map(escape, notes))}\par}}")
    return "\n".join([r"% Needs \usepackage{booktabs}.", *lines]) + "\n"


def _typesettable(character: str) -> str:
    """pdflatex stops at a character that its default fonts lack, so such a one is shown by its number."""
    plain = character in "–—‘’“”…€£§°±µßæÆøØœŒłŁ" or (character.isascii() and character.isprintable())
    letter, *accents = list(unicodedata.normalize("NFD", character))
    accented = letter.isascii() and accents and "\u0328" not in accents and ord(character) < 0x180
    return character if plain or accented else f"{{[}}U+{ord(character):04X}{{]}}"


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula and not _NUMERIC.fullmatch(str(value)) else value


def _json_value(value: object) -> object:
    """JSON has no infinity, but most readers take this spelling for it."""
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
