"""Tables as people save them: delimited text, Excel, Stata, SPSS, R and parquet.

Rows are labelled with their line in the file, so that an error can name one.
"""

import csv
import gzip
import io
import itertools
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.tables.columns import MISSING, alike, decimal_mark, find_column, may_group_thousands, parse_numbers
from simstudy.tables.spellings import LARGEST_EXACT_FLOAT, LONG_INTEGER, spell_a_number_twice
from simstudy.tables.statistical_files import ValueLabels, choose_table, read_r, read_stata_or_spss

MAX_FILE_BYTES = 8 << 30
_SAMPLE_ROWS = 200
_SEPARATORS = ("\t", ";", "|", ",")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_R_FILES = (".rds", ".rdata", ".rda")
_PARQUET = (".parquet", ".pq")
_TYPED_FILES = (*_R_FILES, *_PARQUET, ".dta", ".sav", ".zsav")  # which record each column's type
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
# What pandas, readr and others call a first column that has no heading.
_ROW_NAMES = re.compile(r"column 1|Unnamed: 0(\.\d+)*|\.\.\.1|row\.?names", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A data frame, or a mapping of columns, with what its file says beyond the values."""

    frame: Any
    value_labels: ValueLabels = field(default_factory=dict)
    decimal: str | None = None  # the file's mark, if it shows one
    notes: tuple[str, ...] = ()

    def labels_of(self, name: str) -> dict[float, str]:
        """Stata's or SPSS's value labels of one column, by code."""
        return self.value_labels.get(find_column(self.frame.keys(), name), {}) if self.value_labels else {}


def read_table(source: str | os.PathLike[str], sheet: str | None = None) -> pd.DataFrame:
    """A file's values alone."""
    return read_file(source, sheet).frame


def read_file(
    source: str | os.PathLike[str],
    sheet: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    identifiers: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> Table:
    """The columns named in ``identifiers`` stay text, and so do ``categories`` whose labels numbers would merge.

    The other arguments are those of :func:`read_columns`.
    """
    path = Path(source).expanduser()
    if not path.is_file():
        files = [file.name for file in path.parent.glob("*.*")]
        raise InputError(f"There is no file '{source}'. {nearest(path.name, files) if files else ''}".strip())
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be . or , and not {decimal}.")
    suffix = path.suffix.lower()
    sep = _NAMED_SEPARATORS.get(sep or "", sep)
    if sheet is not None and suffix not in (*_WORKBOOKS, *_R_FILES):
        raise InputError(f"{path.name}: it is not a workbook, so it has no sheets.")
    if sep is not None and (suffix in (*_WORKBOOKS, *_TYPED_FILES) or len(sep) != 1):
        raise InputError(f"{path.name}: sep is for text files, and must be one character, tab or space.")
    try:
        if suffix in _TYPED_FILES:
            table = Table(*_read_typed(path, sheet, encoding), decimal)
        elif suffix in _WORKBOOKS:
            table = Table(_tidy(*_read_workbook(path, sheet), decimal, identifiers, categories), {}, decimal)
        else:
            text, notes = _decode(path, encoding)
            frame, header, decimal = _read_text(text, sep, decimal, [*identifiers, *categories])
            table = Table(_tidy(frame, header, decimal, identifiers, categories), {}, decimal, notes)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except (ValueError, OSError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path.name}: {str(error).strip().splitlines()[0]}") from None
    if table.frame.empty:
        raise InputError(f"{path.name} has no rows.")
    return table


def without_row_names(data: Any) -> list[Any]:
    """The names of the data's columns, less those at the front that only number or name its rows."""
    names = list(data.keys())
    for position, name in enumerate(names):
        # R's read.csv calls them X, which stays beside new ones when the file is written again.
        suspect = _ROW_NAMES.fullmatch(str(name)) or (position > 0 and re.fullmatch(r"X(\.\d+)?", str(name)))
        if not suspect or names.count(name) > 1 or not _could_name_rows(pd.Series(data[name])):
            return names[position:]
    return []


def _could_name_rows(column: pd.Series) -> bool:
    """They need not be distinct, since rows may have been resampled or files joined."""
    return column.dtype.kind != "f" and not column.hasnans and column.nunique() > min(len(column) / 4, 10)


def _read_typed(path: Path, sheet: str | None, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    labels: ValueLabels = {}
    if path.suffix.lower() in _PARQUET:
        import pyarrow as pa
        import pyarrow.parquet as pq

        # Otherwise integers with a gap would become floats, and long identifiers would be rounded.
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        frame = pq.read_table(path).to_pandas(types_mapper=nullable.get)
    elif path.suffix.lower() in _R_FILES:
        frame, labels = read_r(path, sheet, encoding)
    else:
        frame, labels = read_stata_or_spss(path, encoding)
    frame = frame.reset_index(drop=not any(frame.index.names))
    return _with_plain_types(frame).set_axis(pd.RangeIndex(1, len(frame) + 1)), labels


def _decode(path: Path, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    from bs4.dammit import UnicodeDammit

    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\ufeff"), ()
        except (LookupError, UnicodeError) as error:
            raise InputError(f"it cannot be read with encoding={encoding}: {error}.") from None
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if "\0" in (text := decoded.unicode_markup or ""):
        raise InputError("it is not text. A workbook, or a Stata, SPSS, R or parquet file, needs its usual ending.")
    # Where a character set detector happens to be installed, the library goes on to ask it for a guess.
    is_guessed = not (decoded.original_encoding or "").startswith(("utf-", "ascii", "windows-1252"))
    if content and (is_guessed or decoded.contains_replacement_characters):
        raise InputError("its text is neither UTF-8 nor Western European. Name its encoding, as in encoding=shift_jis.")
    if decoded.original_encoding in ("utf-8", "ascii", None):
        return text, ()
    return text, (f"{path.name} is not UTF-8, and was read as {decoded.original_encoding}. encoding= names another.",)


def _with_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    """NumPy's numbers and pandas' usual text, wherever those lose nothing."""
    for position, (_, column) in enumerate(frame.items()):
        kind = "" if isinstance(column.dtype, np.dtype) else column.dtype.kind
        if isinstance(column.dtype, pd.StringDtype):
            frame.isetitem(position, column.astype("str"))
        elif kind in ("i", "u", "b") and not column.hasnans:
            frame.isetitem(position, column.to_numpy(column.dtype.numpy_dtype))
        elif kind == "f" or (kind in ("i", "u") and not (column.abs() > LARGEST_EXACT_FLOAT).any()):
            frame.isetitem(position, column.to_numpy(float, na_value=np.nan))
    return frame


def _read_text(
    text: str, sep: str | None, decimal: str | None, labels: Collection[str]
) -> tuple[pd.DataFrame, list[str], str | None]:
    lines = list(itertools.islice(io.StringIO(text[:10_000_000], newline=None), _SAMPLE_ROWS))
    separator = sep or max(_SEPARATORS, key=lambda candidate: _regularity(lines, candidate))
    if not sep and not _regularity(lines, separator) and _regularity(lines, " ") > 0.9:
        separator = " "
    sample = _split(lines, separator)
    top = _header_row(sample)
    header = sample[top]
    cells = pd.Series([cell.strip() for row in sample[top + 1 :] for cell in row], dtype="str")
    decimal = decimal or decimal_mark(cells)
    if decimal is None and separator == ";" and (unclear := may_group_thousands(cells, ".")).any():
        raise InputError(
            f"the point in '{cells[unclear].iloc[0]}' may mark decimals or thousands. Say decimal=. or decimal=, for "
            "the file's decimal mark."
        )
    # Where a point may mark thousands, pandas must not be the one to read it.
    as_text = decimal == "," or (decimal is None and separator == ";")
    width = max(map(len, sample[top:]))
    has_row_names = all(len(row) == len(header) + 1 for row in sample[top + 1 :] if row)

    def read(as_text: Iterable[int]) -> pd.DataFrame:
        return pd.read_csv(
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
            dtype=dict.fromkeys(as_text, "str"),
            low_memory=False,
        )

    # A row may also just end in a separator, so a column of labels may be in either place.
    named = [position for position, name in enumerate(header) if alike(labels, name)]
    textual = {*range(width + 1)} if as_text else {*named, *(position + has_row_names for position in named)}
    table = read(textual)
    floats = table.select_dtypes(float)
    # Such large numbers may be long identifiers, which pandas has rounded because their column has a gap.
    if rounded := set(floats.columns[floats.abs().max() >= LARGEST_EXACT_FLOAT]):
        table = read(textual | rounded)
    table.index += top + 2
    if (overlong := table.iloc[:, len(header) :].notna().any(axis="columns")).any():
        if not has_row_names:
            raise InputError(f"row {overlong.idxmax()} has more values than the header has names.")
        if separator == "," or table[0].duplicated().any():
            raise InputError("every row has one more value than the header has names.")
        header = ["", *header]  # R's write.table gives the row names no heading
    return table.iloc[:, : len(header)], header, decimal


def _read_workbook(path: Path, sheet: str | None) -> tuple[pd.DataFrame, list[str]]:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, engine="calamine", keep_default_na=False, na_values=MISSING
        )
    except CalamineError as error:
        raise ValueError(error) from None
    filled = [name for name, cells in sheets.items() if cells.notna().sum(axis="columns").gt(1).sum() > 1]
    cells = choose_table(sheets, sheet, "sheet", filled)
    sample = [["" if pd.isna(cell) else str(cell) for cell in row] for row in cells.head(_SAMPLE_ROWS).to_numpy()]
    top = _header_row(sample)
    return cells.iloc[top + 1 :].set_axis(cells.index[top + 1 :] + 1).infer_objects(), sample[top]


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
                hint = " For one column with decimal commas, say sep=tab." if filled[0] == 1 and usual == 2 else ""
                raise InputError(f"row {position + 1} holds numbers where the column names should be.{hint}")
            return position
    raise InputError("it has no row of column names.")


def _all_names(row: list[str]) -> bool:
    return not any(_is_number(cell) or cell.strip() in MISSING[1:] for cell in row)


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-+−").replace(",", "").replace(".", "").replace("e-", "").isdigit()


def _tidy(
    table: pd.DataFrame, header: list[str], decimal: str | None, identifiers: Sequence[str], categories: Sequence[str]
) -> pd.DataFrame:
    """Name the columns, drop what is empty, and read as numbers the text that is all numbers."""
    names = [" ".join(str(name).split()) for name in header]
    textual = [position for position, kind in enumerate(table.dtypes) if kind in ("str", "object")]
    table = table.set_axis(range(len(names)), axis="columns")
    repeats_header = pd.Series(len(textual) == len(names), table.index)  # in files that were joined end to end
    for position in textual:
        if table[position].dtype == "str":
            stripped = table[position].str.strip()
            table[position] = stripped.mask(stripped.isin(MISSING))
        repeats_header &= table[position].fillna("") == names[position]
    table = table[~repeats_header].dropna(how="all")
    for position in textual:
        first = table[position].dropna().head(1).astype("str")
        may_be_numbers = first.empty or _is_number(first.iloc[0]) or not parse_numbers(first, decimal)[1]
        if may_be_numbers and not alike(identifiers, names[position]):
            convert = _category_as_numbers if alike(categories, names[position]) else _text_as_numbers
            table[position] = convert(table[position], decimal)
    for position in table.columns:
        column = table[position]
        if column.dtype == float and (column.abs() < LARGEST_EXACT_FLOAT).all() and (column == column.round()).all():
            table[position] = column.astype("int64")
    kept = [position for position, name in enumerate(names) if name or table[position].notna().any()]
    table = table[kept].set_axis([names[position] or f"column {position + 1}" for position in kept], axis="columns")
    return table.infer_objects()


def _text_as_numbers(column: pd.Series, decimal: str | None) -> pd.Series:
    has_long_integers = column.astype("str").str.fullmatch(LONG_INTEGER.pattern).any()
    return column if has_long_integers else parse_numbers(column, decimal)[0]


def _category_as_numbers(column: pd.Series, decimal: str | None) -> pd.Series:
    codes, labels = pd.factorize(column.astype("str"))
    numbers = _text_as_numbers(pd.Series(labels), decimal)
    if numbers.dtype != float:
        return column
    if spell_a_number_twice(labels.str.replace(",", ".")):
        return column.astype("str").str.replace(",", ".")
    return pd.Series(np.append(numbers, np.nan)[codes], column.index)
