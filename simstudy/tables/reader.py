"""Tables as people save them: delimited text, Excel, Stata, SPSS and parquet.

Rows are labelled with their line in the file, so that an error can name one.
"""

import csv
import gzip
import io
import itertools
import os
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.tables.columns import MISSING, decimal_mark, parse_numbers

MAX_FILE_BYTES = 8 << 30
_SAMPLE_ROWS = 200
_SEPARATORS = ("\t", ";", "|", ",")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(source: str | os.PathLike[str], sheet: str | None = None) -> pd.DataFrame:
    path = Path(source).expanduser()
    if not path.is_file():
        files = [file.name for file in path.parent.glob("*.*")]
        raise InputError(f"There is no file '{source}'. {nearest(path.name, files) if files else ''}".strip())
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")
    suffix = path.suffix.lower()
    if sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"{path.name} is not a workbook, so it has no sheets.")
    try:
        if suffix in (".parquet", ".pq", ".dta", ".sav", ".zsav"):
            table = pd.read_parquet(path) if suffix in (".parquet", ".pq") else _read_labelled(path)
            table = table.reset_index(drop=not any(table.index.names))
            table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
        else:
            table = _tidy(*(_read_workbook(path, sheet) if suffix in _WORKBOOKS else _read_text(path)))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except (ValueError, OSError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path.name}: {str(error).strip().splitlines()[0]}") from None
    if table.empty:
        raise InputError(f"{path.name} has no rows.")
    return table


def _read_text(path: Path) -> tuple[pd.DataFrame, list[Any], str | None]:
    from bs4.dammit import UnicodeDammit

    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError("it is not text. A workbook, Stata, SPSS or parquet file needs its usual ending.")
    lines = list(itertools.islice(io.StringIO(text[:10_000_000], newline=None), _SAMPLE_ROWS))
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(lines, candidate))
    if not _regularity(lines, separator) and _regularity(lines, " ") > 0.9:
        separator = " "
    sample = _split(lines, separator)
    top = _header_row(sample)
    header, cells = (
        sample[top],
        pd.Series([cell.strip() for row in sample[top + 1 :] for cell in row], dtype="str"),
    )
    decimal = decimal_mark(cells)
    # Where a point may mark thousands, pandas must not be the one to read it.
    as_text = decimal == "," or (decimal is None and separator == ";")
    width = max(map(len, sample[top:]))
    table = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        header=None,
        names=range(width + 1),  # one to spare, which shows up a row with too many values
        skiprows=top + 1,
        skip_blank_lines=False,
        skipinitialspace=True,
        index_col=False,
        keep_default_na=False,
        na_values=MISSING,
        dtype="str" if as_text else None,
        low_memory=False,
    )
    table.index += top + 2
    if (overlong := table.iloc[:, len(header) :].notna().any(axis="columns")).any():
        if not all(len(row) == len(header) + 1 for row in sample[top + 1 :] if row):
            raise InputError(f"row {overlong.idxmax()} has more values than the header has names.")
        if separator == "," or table[0].duplicated().any():
            raise InputError("every row has one more value than the header has names.")
        header = ["", *header]  # R's write.table gives the row names no heading
    return table.iloc[:, : len(header)], header, decimal


def _read_workbook(path: Path, sheet: str | None) -> tuple[pd.DataFrame, list[Any], str | None]:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, engine="calamine", keep_default_na=False, na_values=MISSING)
    except CalamineError as error:
        raise ValueError(error) from None
    filled = [name for name, cells in sheets.items() if cells.notna().sum(axis="columns").gt(1).sum() > 1]
    if sheet is None and len(filled) > 1:
        raise InputError(f"it has several sheets ({', '.join(filled)}). Choose one with sheet=NAME.")
    if sheet is not None and sheet not in sheets:
        raise InputError(f"there is no sheet '{sheet}'. {nearest(sheet, sheets)}")
    cells = sheets[sheet or next(iter(filled or sheets))]
    sample = [["" if pd.isna(cell) else str(cell) for cell in row] for row in cells.head(_SAMPLE_ROWS).to_numpy()]
    top = _header_row(sample)
    return cells.iloc[top + 1 :].set_axis(cells.index[top + 1 :] + 1).infer_objects(), sample[top], None


def _read_labelled(path: Path) -> pd.DataFrame:
    """Stata or SPSS. A column is its labels if all its values have one, and else its numbers. So is a 0/1 column."""
    import pyreadstat

    try:
        table, about = (pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav)(path)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    for name, labels in about.variable_value_labels.items():
        values = set(table[name].dropna().unique())
        if values <= labels.keys() and not values <= {0, 1}:
            table[name] = table[name].map(labels)
    table = pd.DataFrame(table).replace("", None)
    table.attrs["labels"] = about.variable_value_labels
    return table


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _regularity(lines: list[str], separator: str) -> float:
    """The share of lines that the separator cuts into the same number of values, if that is over half."""
    widths = Counter(len(row) for row in _split(lines, separator) if any(cell.strip() for cell in row))
    share = max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)
    # Decimal commas can be as regular as the true separator, so the comma must be clearly better.
    return 0.0 if share < 0.3 else share * (0.6 if separator == "," else 1.0)


def _header_row(rows: list[list[str]]) -> int:
    """The first row that is as full as most, and is not set apart from the rest like a title."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError("it is empty.")
    counts = Counter(count for count in filled if count)
    usual = max(counts, key=lambda count: (counts[count] * count, count))
    widest = max(filled)
    for position, row in enumerate(rows):
        # Row names have no heading, so the header may be one short.
        unnamed = filled[position] == usual - 1 > 1 and (not row[0].strip() or filled[position + 1 :][:1] == [usual])
        following = next((later for later in range(position + 1, len(rows)) if filled[later]), None)
        title = (
            following is not None
            and filled[following] == widest
            and _all_names(rows[following])
            and (following > position + 1 or filled[position] < widest)
        )
        if (filled[position] >= usual or unnamed) and not title and not row[0].startswith("# "):
            if not _all_names(row) and all(_is_number(cell) for cell in row if cell.strip()):
                raise InputError(f"row {position + 1} holds numbers where the column names should be.")
            return position
    raise InputError("it has no row of column names.")


def _all_names(row: list[str]) -> bool:
    return not any(_is_number(cell) or cell.strip() in MISSING[1:] for cell in row)


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-+−").replace(",", "").replace(".", "").replace("e-", "").isdigit()


def _tidy(table: pd.DataFrame, header: list[Any], decimal: str | None) -> pd.DataFrame:
    """Name the columns, drop what is empty, and read as numbers the text that is all numbers."""
    names = [" ".join(str(name).split()) for name in header]
    textual = [position for position, kind in enumerate(table.dtypes) if kind in ("str", "object")]
    table = table.set_axis(range(len(names)), axis="columns")
    for position in textual:
        if table[position].dtype == "str":
            stripped = table[position].str.strip()
            table[position] = stripped.mask(stripped.isin(MISSING))
    repeats_header = pd.Series(len(textual) == len(names), table.index)  # in files that were joined end to end
    for position in textual:
        repeats_header &= table[position].fillna("") == names[position]
    table = table[~repeats_header].dropna(how="all")
    for position in textual:
        first = table[position].dropna().head(1).astype("str")
        if first.empty or _is_number(first.iloc[0]) or not parse_numbers(first, decimal)[1]:
            table[position] = parse_numbers(table[position], decimal)[0]
    for position in table.columns:
        column = table[position]
        if column.dtype == float and (column.abs() < 2**53).all() and (column == column.round()).all():
            table[position] = column.astype("int64")
    kept = [position for position, name in enumerate(names) if name or table[position].notna().any()]
    table = table[kept].set_axis([names[position] or f"column {position + 1}" for position in kept], axis="columns")
    table.attrs["decimal"] = decimal
    return table.infer_objects()
