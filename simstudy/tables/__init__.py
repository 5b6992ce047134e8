"""The one reader of users' tables, and the one writer."""

from simstudy.tables.categories import Category, Variable, as_category, place_of
from simstudy.tables.columns import alike, cell_key, column_of, find_column, flags, match_columns, numbers
from simstudy.tables.files import Table, read_file, read_table, without_row_names
from simstudy.tables.missing_codes import MissingOption
from simstudy.tables.orders import Orders
from simstudy.tables.reader import ColumnReader, read_columns, whole_counts
from simstudy.tables.spellings import spelling
from simstudy.tables.values import as_groups, as_numbers, read_column, refuse_doubtful_text
from simstudy.tables.variables import Variables
from simstudy.tables.writer import FORMATS, cell_text, write_table

__all__ = [
    "FORMATS",
    "Category",
    "ColumnReader",
    "MissingOption",
    "Orders",
    "Table",
    "Variable",
    "Variables",
    "alike",
    "as_category",
    "as_groups",
    "as_numbers",
    "cell_key",
    "cell_text",
    "column_of",
    "find_column",
    "flags",
    "match_columns",
    "numbers",
    "place_of",
    "read_column",
    "read_columns",
    "read_file",
    "read_table",
    "refuse_doubtful_text",
    "spelling",
    "whole_counts",
    "without_row_names",
    "write_table",
]
