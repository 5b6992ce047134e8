"""What the commands that read results do. Their words are literal text, unless an option needs a number."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.cli.values import Kind, import_measures, read_value
from simstudy.contract import InputError, listed, nearest
from simstudy.measures.limits import default_limit
from simstudy.measures.options import OPTION_NAMES
from simstudy.measures.roles import ROLE_NAMES
from simstudy.report.explanation import describe_limits, describe_shares, predictions_table, shares_table
from simstudy.report.factors import names_an_element
from simstudy.report.layout import check_digits
from simstudy.simulating.analysis import Analysis, unless_empty
from simstudy.simulating.imported import FILE_OPTIONS
from simstudy.simulating.sources import open_source
from simstudy.simulating.spellings import MEASURES, SELECTIONS, take_measures, take_selection
from simstudy.study.flags import read_flags
from simstudy.study.grammar import (
    parse_mapping,
    parse_scalar,
    parse_value,
    split_commas,
    split_items,
    split_list,
    split_words,
    unquoted,
)
from simstudy.study.grid import cross
from simstudy.study.labels import is_a_label, parse_labels
from simstudy.tables import read_file, write_paragraphs, write_table

_FLAGS = ("drop_outliers", "two_rays", "elements")
_LISTS = ("outlier_limits", "rows", "columns", "facet", "missing", "average_over", "limit")
_NUMBERS = (
    "level",
    "study_level",
    "null",
    "digits",
    "width",
    "height",
    "dpi",
    "outlier_limits",
    "limit",
    "truth",
    "df",
)
_COLUMNS = tuple(name for name in ROLE_NAMES if name not in (*_NUMBERS, *_FLAGS, "replication", "element"))
_KINDS = dict.fromkeys((*_LISTS, *_COLUMNS), Kind.NAMES) | dict.fromkeys(_NUMBERS, Kind.NUMBERS)


def summarize_command(source: str, words: Iterable[str], form: str) -> str:
    analysis, options = _open(source, words, ("digits",))
    is_data = form in ("csv", "json")
    options.setdefault("elements", is_data or names_an_element(options["where"]))
    if not is_data:
        return analysis._overview(**options).write(form)
    check_digits(options.pop("digits", None))
    with analysis._labelled(options.pop("labels", None)):  # Data keep their real names, and all their digits.
        return write_table(analysis.summary(**options), form)


def table_command(source: str, words: Iterable[str], form: str) -> str:
    analysis, options = _open(source, words, ("rows", "columns", "digits"))
    tables = analysis.table(**options)
    if form in ("csv", "json"):  # These formats leave out a table's notes.
        for note in dict.fromkeys(note for table in tables.tables for note in table.notes[1:]):
            print(note, file=sys.stderr)
    return tables.write(form)


def explain_command(source: str, words: Iterable[str], form: str) -> str:
    analysis, options = _open(source, words, ("limit", "confirm", "show"))
    with analysis._labelled(options.pop("labels", None)):
        return _explanation(analysis, options, form)


def _explanation(analysis: Analysis, options: dict[str, Any], form: str) -> str:
    limit, confirm, show = options.pop("limit", None), options.pop("confirm", False), options.pop("show", None)
    if show not in (None, "shares", "limits"):
        raise InputError(f"show must be shares or limits, not {show}.")
    exploration, named = analysis._explored(options.pop("measures", None), options.pop("where", None), options)
    if limit and len(named) != 1:
        raise InputError("A limit is for one measure. Name it, as in measure=bias limit=-0.1,0.1.")
    measures = exploration.explained(named)
    level = exploration.options.level
    judged = [
        name for name in (measures if limit else named or exploration.usual()) if limit or default_limit(name, level)
    ]
    if not judged and (confirm or show == "limits"):
        raise InputError(f"{measures[0]} has no usual limit. Give one, as in limit=-0.1,0.1 or limit=0.8,inf.")
    limits = [analysis._limits(exploration, name, limit, confirm) for name in judged if show != "shares"]
    if show == "limits" and form in ("csv", "json"):
        table = pd.concat(limits, ignore_index=True)
        points = pd.DataFrame(table.pop("point").tolist()).rename(columns=lambda name: f"point.{name}")
        return write_table(pd.concat([table, points], axis="columns"), form)
    sentences = [sentence for table in limits for sentence in describe_limits(table)]
    if show == "limits":
        return write_paragraphs(sentences, form)
    shares = unless_empty(exploration.shares(measures), measures)
    if form in ("csv", "json"):
        print(write_paragraphs(sentences, "text"), end="", file=sys.stderr)
        return write_table(shares, form)
    table = shares_table(shares)
    words_of_both = write_paragraphs([*describe_shares(shares), *sentences], form)
    return words_of_both if table.cells.empty else f"{table.write(form)}\n{words_of_both}"


def predict_command(source: str, words: Iterable[str], form: str) -> str:
    analysis, options = _open(source, words, ("at",))
    where = options.pop("where", {})
    places = {key: listed(where.pop(key)) for key in list(where) if key not in SELECTIONS}
    values = {key: [parse_scalar(one) if isinstance(one, str) else one for one in own] for key, own in places.items()}
    at = pd.DataFrame(cross(values))
    if "at" in options:
        at = read_file(options.pop("at")).frame.merge(at, how="cross") if values else read_file(options.pop("at")).frame
    elif not values:
        raise InputError("predict needs places: scenario.NAME=VALUES for each parameter, or at=FILE.")
    with analysis._labelled(options.pop("labels", None)):
        table = analysis.predict(options.pop("measures", "coverage"), at, where, **options)
        return write_table(table, form) if form in ("csv", "json") else predictions_table(table).write(form)


def plot_command(source: str, kind: str, words: Iterable[str]) -> Path:
    analysis, options = _open(source, words, ("output", "x", "y", "facet", "limit", "of", "width", "height", "dpi"))
    path = Path(options.pop("output", None) or analysis._default_output(f"{kind}.png"))
    analysis.plot(kind, output=path, **options)
    return path


def report_command(source: str, words: Iterable[str], form: Any) -> Path:
    analysis, options = _open(source, words, ("output",))
    return analysis.report(format=form, **options)


def _open(source: str, words: Iterable[str], own: tuple[str, ...]) -> tuple[Analysis, dict[str, Any]]:
    """The estimates, and the options that are left once the roles of their columns are taken out."""
    options: dict[str, Any] = {}
    roles: dict[str, Any] = {}
    texts = split_words(words)
    # In a file, estimator= and estimand= name its columns.
    selections = [key for key in SELECTIONS if key not in ROLE_NAMES or Path(source).expanduser().is_dir()]
    where = take_selection(parse_value(texts.pop("where")) if "where" in texts else None, {})
    for key, text in texts.items():
        if is_a_label(key):
            options["labels"] = parse_labels(texts)
        elif key in selections:
            where = take_selection(where, {key: split_list(text)})
        elif key.startswith("scenario."):
            where[key] = _selected_values(text)
        elif key in MEASURES:
            options["measures"] = take_measures(import_measures(read_value(text, Kind.NAMES)), options)
        elif key not in (known := (*OPTION_NAMES, *own, *ROLE_NAMES, *FILE_OPTIONS)):
            hint = f"To select by a parameter, write scenario.{key}={text}."
            raise InputError(f"Unknown option '{key}'. {nearest(key, [*known, *selections, 'where', 'labels'])} {hint}")
        else:
            (options if key in (*OPTION_NAMES, *own) else roles)[key] = _value(key, text)
    options["where"] = where
    analysis = open_source(source, roles)
    columns = getattr(analysis, "_frame", ())  # Only a file has columns that the user names.
    for key in ("truth", "df"):  # These take a column or a number.
        for word in split_items(texts.get(key, "")):
            if type(parse_scalar(word)) in (int, float) and word in columns:
                raise InputError(
                    f"{key}={word} may mean the number or the column '{word}'. For the column, quote it, as in "
                    f"\"{key}='{word}'\". For the number, spell it another way, such as 2.0 for 2."
                )
    return analysis, options


def _selected_values(text: str) -> list[object]:
    """As in a sweep, but a plain word stays as typed, since a file's label may be 1.10."""
    return [
        value
        for word in split_commas(text)
        for value in (parse_value(word).values if word.startswith(("range(", "choice(")) else [unquoted(word)])
    ]


def _value(key: str, text: str) -> Any:
    if key == "truth" and text.startswith("{"):
        return parse_mapping(text)
    if key == "null_cell":
        return parse_mapping(text) if text.startswith("{") else text
    if key in (*_FLAGS, "confirm"):
        return read_flags(read_value(text, Kind.VALUE), bool)
    value = read_value(text, _KINDS.get(key, Kind.TEXT))
    if isinstance(value, list) and len(value) == 1 and key not in _LISTS:
        return value[0]
    return value
