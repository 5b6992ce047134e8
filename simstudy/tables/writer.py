"""A table as text, CSV, JSON, Markdown or LaTeX. Users' text stays text in each."""

import csv
import io
import itertools
import json
import math
import re
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.tables.cells import NUMERIC, spans
from simstudy.tables.latex import latex_table, latex_text

FORMATS = ("text", "csv", "json", "markdown", "latex")


def write_table(
    table: pd.DataFrame, form: str = "text", title: str = "", notes: Sequence[str] = (), stubs: int = 0
) -> str:
    """Columns may have several levels. CSV and JSON hold the values alone, unrounded.

    The first ``stubs`` columns name the rows, and LaTeX repeats them in each part of a large table.
    """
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
    right = [all(NUMERIC.fullmatch(row[j]) for row in rows if row[j]) for j in range(len(flat))]
    headers = [list(level) for level in zip(*levels, strict=True)]
    if form == "markdown":
        return _markdown(flat, rows, right, title, notes)
    if form == "latex":
        return latex_table(headers, rows, right, title, notes, stubs)
    return _text(headers, rows, right, title, notes)


def write_paragraphs(paragraphs: Sequence[str], form: str = "text") -> str:
    """As text, Markdown or LaTeX."""
    escape = {"markdown": _markdown_text, "latex": latex_text}.get(form, lambda text: textwrap.fill(text, 110))
    return "\n".join(escape(cell_text(paragraph)) + "\n" for paragraph in paragraphs)


def cell_text(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if 1e9 <= abs(value) < 1e15 else f"{value:.10g}"
    return " ".join(str(value).splitlines())


def _text(headers: list[list[str]], rows: list[list[str]], right: list[bool], title: str, notes: Sequence[str]) -> str:
    widths = [max(map(len, column)) for column in zip(headers[-1], *rows, strict=True)]
    upper = [spans(headers, level) for level in range(len(headers) - 1)]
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


def _markdown(header: list[str], rows: list[list[str]], right: list[bool], title: str, notes: Sequence[str]) -> str:
    escape = _markdown_text
    rule = ["---:" if numeric else ":---" for numeric in right]
    lines = ["| " + " | ".join(row) + " |" for row in (map(escape, header), rule, *(map(escape, r) for r in rows))]
    parts = [f"**{escape(title)}**" if title else "", "\n".join(lines), *map(escape, notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula and not NUMERIC.fullmatch(str(value)) else value


def _json_value(value: object) -> object:
    """JSON has no infinity, but most readers take this spelling for it."""
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
