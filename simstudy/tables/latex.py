"""A table as LaTeX that fits the page and needs only booktabs.

A wide table is set smaller, and then cut into parts that each repeat the rows' names. A long one is cut into parts that
each repeat the headings, and pages break between them. Unlike longtable, that also works in two columns.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from simstudy.tables.cells import NUMERIC, spans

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

# Widths are in ems. These are the line's at each size, in the standard classes at 10 to 12 points.
_LINE = {"normalsize": 32.5, "footnotesize": 38.5, "scriptsize": 42.5, "tiny": 50.0}
_USUAL_GAP, _NARROW_GAP = 1.2, 0.7  # between columns
_LONGEST_UNWRAPPED = 12.0
_LINES_ON_A_PAGE = {"normalsize": 32, "footnotesize": 40, "scriptsize": 50, "tiny": 60}
_WIDTHS = {
    **dict.fromkeys("0123456789$*_aceghknopqrsuvxyzbd", 0.52),
    **dict.fromkeys(" .,:;!'|[]fijl", 0.31),
    **dict.fromkeys("()t", 0.39),
    **dict.fromkeys("mMW%", 0.95),
}
_OTHER_WIDTH = 0.78
# Widths are only estimated, and a journal's line may be shorter. graphicx can take up the rest, if it is loaded.
_SHRINK = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"


@dataclass(frozen=True)
class _Column:
    headings: tuple[str, ...]
    cells: list[str]
    is_numeric: bool
    width: float
    wraps: bool


def latex_table(
    headers: list[list[str]], rows: list[list[str]], right: list[bool], title: str, notes: Sequence[str], stubs: int
) -> str:
    """The first ``stubs`` columns name the rows. A name that is left blank is the one above it."""
    columns = _columns(headers, rows, right, wrapping=False)
    if _total(columns) > _LINE["footnotesize"]:
        columns = _columns(headers, rows, right, wrapping=True)
    names, body = columns[:stubs], columns[stubs:]
    size = _size(names, body)
    parts = []
    for panel in _panels(body, _LINE[size] - _total(names)):
        shown = [*names, *panel]
        heading = _heading(shown)
        room = _LINES_ON_A_PAGE[size] - sum(1 + line.count(r"\strut\\") for line in heading if line.endswith(r"\\"))
        parts += [_tabular(shown, heading, page, stubs, size) for page in _pages(shown, stubs, max(room, 10))]
    lines = [r"% Needs \usepackage{booktabs}."]
    for number, part in enumerate(parts):
        caption = f"{title} (continued)".strip() if number else title
        lines += [r"\par\bigskip"] if number else []
        lines += [rf"\noindent {latex_text(caption)}\par\nopagebreak\smallskip"] if caption else []
        lines += part
    if notes:
        lines.append(rf"\par\nopagebreak\smallskip\noindent{{\footnotesize {' '.join(map(latex_text, notes))}\par}}")
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(character) or _typesettable(character) for character in text).replace("--", "-{}-")
    return "$-$" + escaped[1:] if text.startswith("-") and NUMERIC.fullmatch(text) else escaped


def _columns(headers: list[list[str]], rows: list[list[str]], right: list[bool], wrapping: bool) -> list[_Column]:
    """With ``wrapping``, long text takes several lines, as does a heading that is wider than its cells."""
    widths = [0.0] * len(right)
    for level in range(len(headers)):
        for text, first, count in spans(headers, level):
            needed = _width(text)
            if wrapping and text:
                needed = min(max(0.4 * needed, *(_width(word.rstrip()) for word in _words(text))), _LONGEST_UNWRAPPED)
            # Each column of the lowest level has its own heading, even if its neighbour's is the same.
            share = needed if level == len(headers) - 1 else (needed + _NARROW_GAP) / count - _NARROW_GAP
            widths[first : first + count] = [max(width, share) for width in widths[first : first + count]]
    columns = []
    for j, headings in enumerate(zip(*headers, strict=True)):
        cells = [row[j] for row in rows]
        widest = max(map(_width, set(cells)), default=0.0)
        wraps = wrapping and widest > _LONGEST_UNWRAPPED and not right[j]
        columns.append(
            _Column(headings, cells, right[j], max(_LONGEST_UNWRAPPED if wraps else widest, widths[j]), wraps)
        )
    return columns


def _size(names: list[_Column], body: list[_Column]) -> str:
    """The largest at which the whole table fits; or else at which each part has room beside the names."""
    if _total([*names, *body], _USUAL_GAP) <= _LINE["normalsize"]:
        return "normalsize"
    widest = sorted(body, key=lambda column: -column.width)
    for needed in (body, max([widest[:3], *_groups(body)], key=_total), widest[:3]):
        for size in ("footnotesize", "scriptsize"):
            if _total([*names, *needed]) <= _LINE[size]:
                return size
    return "scriptsize" if _total([*names, *widest[:1]]) <= _LINE["scriptsize"] else "tiny"


def _groups(body: list[_Column], level: int = 0) -> list[list[_Column]]:
    return [list(group) for _, group in itertools.groupby(body, lambda column: column.headings[: level + 1])]


def _panels(body: list[_Column], room: float, level: int = 0) -> list[list[_Column]]:
    """Columns under one heading stay together, if they fit."""
    panels: list[list[_Column]] = [[]]
    for group in _groups(body, level) if body and level < len(body[0].headings) else [[column] for column in body]:
        if _total([*panels[-1], *group]) <= room:
            panels[-1] += group
        elif _total(group) <= room or len(group) == 1:
            panels.append(group)
        else:
            panels += [*_panels(group, room, level + 1), []]
    return [panel for panel in panels if panel] or [[]]


def _pages(columns: list[_Column], stubs: int, room: int) -> Iterator[range]:
    """Runs of rows of about equal height, which end with a group of rows where one is near."""
    count = len(columns[0].cells)
    wrapped = [column for column in columns if column.wraps]
    heights = [max([1, *(len(_wrapped(c.cells[i], c.width)) for c in wrapped)]) for i in range(count)]
    tops = [0, *itertools.accumulate(heights)]

    def blank_names(row: int) -> int:
        return next((j for j in range(stubs) if columns[j].cells[row]), stubs)

    start = 0
    while (left := tops[-1] - tops[start]) > room and start < count - 1:
        even = left / math.ceil(left / room)
        ends = [end for end in range(start + 1, min(start + room + 1, count)) if tops[end] - tops[start] <= room]
        near = [end for end in ends if tops[end] - tops[start] >= 0.7 * even] or ends[-1:] or [start + 1]
        end = min((blank_names(end), abs(tops[end] - tops[start] - even), end) for end in near)[-1]
        yield range(start, end)
        start = end
    yield range(start, count)


def _heading(columns: list[_Column]) -> list[str]:
    headers = [list(level) for level in zip(*(column.headings for column in columns), strict=True)]
    lines = []
    for level in range(len(headers) - 1):
        runs = spans(headers, level)
        texts = [_stacked(text, _total(columns[first : first + n]) - _NARROW_GAP, "c") for text, first, n in runs]
        cells = (rf"\multicolumn{{{n}}}{{c}}{{{text}}}" for text, (_, _, n) in zip(texts, runs, strict=True))
        lines.append(" & ".join(cells) + r" \\")
        lines.append(" ".join(rf"\cmidrule(lr){{{first + 1}-{first + n}}}" for text, first, n in runs if text))
    lowest = (_stacked(column.headings[-1], column.width, "r" if column.is_numeric else "l") for column in columns)
    return [*lines, " & ".join(lowest) + r" \\"]


def _tabular(columns: list[_Column], heading: list[str], rows: range, stubs: int, size: str) -> list[str]:
    body = [[column.cells[i] for column in columns] for i in rows]
    for j in range(stubs if rows.start else 0):
        if body[0][j]:
            break
        body[0][j] = next(filter(None, reversed(columns[j].cells[: rows.start])), "")
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if column.is_numeric else 'l' for column in columns)}}}",
        *(r"\toprule", *heading, r"\midrule"),
        *(" & ".join(map(_cell, columns, row)) + r" \\" for row in body),
        *(r"\bottomrule", r"\end{tabular}"),
    ]
    if size == "normalsize":
        return [r"\noindent", *lines]
    opening = rf"\noindent{{\{size}\setlength{{\tabcolsep}}{{{_NARROW_GAP / 2}em}}\sbox0{{%"
    return [opening, *lines[:-1], lines[-1] + "}%", _SHRINK + "}"]


def _cell(column: _Column, text: str) -> str:
    return _stacked(text, column.width, "l", "t") if column.wraps else latex_text(text)


def _stacked(text: str, width: float, side: str, baseline: str = "b") -> str:
    lines = _wrapped(text, width)
    if len(lines) < 2:
        return latex_text(text)
    stack = r"\strut\\ ".join(map(latex_text, lines))
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def _wrapped(text: str, width: float) -> list[str]:
    if _width(text) <= width + 1e-6:
        return [text]
    lines = [""]
    for word in _words(text):
        if lines[-1] and _width((lines[-1] + word).rstrip()) > width + 1e-6:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def _words(text: str) -> list[str]:
    """Each with the space, hyphen or underscore after it. One that is too long for any column may break anywhere."""
    words = re.split(r"(?<= )(?=\S)|(?<=[^\W\d][-_])(?=[^\W\d]{3})", text)
    return [piece for word in words for piece in (word if _width(word.rstrip()) > _LONGEST_UNWRAPPED else [word])]


def _total(columns: list[_Column], gap: float = _NARROW_GAP) -> float:
    return sum(column.width + gap for column in columns)


def _width(text: str) -> float:
    return sum(
        _WIDTHS.get(character, _OTHER_WIDTH) if character in _LATEX or _typesettable(character) == character else 4.7
        for character in text
    )


def _typesettable(character: str) -> str:
    """pdflatex stops at a character that its default fonts lack, so such a one is shown by its number."""
    plain = character in "–—‘’“”…€£§°±µßæÆøØœŒłŁ" or (character.isascii() and character.isprintable())
    letter, *accents = list(unicodedata.normalize("NFD", character))
    accented = letter.isascii() and accents and "\u0328" not in accents and ord(character) < 0x180
    return character if plain or accented else f"{{[}}U+{ord(character):04X}{{]}}"
