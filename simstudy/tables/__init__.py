"""The one reader of users' files, and the one writer of tables."""

from simstudy.tables.columns import alike, cell_key, find_column, flags, match_columns, numbers
from simstudy.tables.people import (
    CODED,
    as_categories,
    as_groups,
    as_levels,
    as_numbers,
    complete_rows,
    dropped_rows,
    repeats,
    spelling,
    two_valued,
    whole_counts,
)
from simstudy.tables.reader import read_table
from simstudy.tables.writer import FORMATS, cell_text, write_table

__all__ = [
    "CODED",
    "FORMATS",
    "alike",
    "as_categories",
    "as_groups",
    "as_levels",
    "as_numbers",
    "cell_key",
    "cell_text",
    "complete_rows",
    "dropped_rows",
    "find_column",
    "flags",
    "match_columns",
    "numbers",
    "read_table",
    "repeats",
    "spelling",
    "two_valued",
    "whole_counts",
    "write_table",
]
