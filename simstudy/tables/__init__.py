"""The one reader of users' files, and the one writer of tables."""

from simstudy.tables.columns import cell_key, find_column, flags, match_columns, numbers
from simstudy.tables.reader import read_table
from simstudy.tables.writer import FORMATS, cell_text, write_table

__all__ = [
    "FORMATS",
    "cell_key",
    "cell_text",
    "find_column",
    "flags",
    "match_columns",
    "numbers",
    "read_table",
    "write_table",
]
