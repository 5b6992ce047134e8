"""The rows of estimates.parquet, in the groups of its summary."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.contract import InputError
from simstudy.measures.groups import Grouped
from simstudy.measures.statistic import Integers
from simstudy.report.factors import key_columns, varying
from simstudy.store.parquet import NUMBERS, decode_text, read_numbers

_PART_ROWS = 500_000


def read_groups(path: Path, summary: pd.DataFrame) -> Iterator[Grouped]:
    """Some whole cells at a time, or all at once if another program has put the file's rows in another order."""
    keys = summary[key_columns(summary)]
    counts = summary["replications"].to_numpy()
    if not _is_in_order(path, keys, counts):
        yield _grouped_by_keys(path, keys, counts)
        return
    cell = np.zeros_like(counts)
    if parameters := varying(summary, key_columns(summary)[:-2]):
        cell = keys.groupby(parameters, sort=False, dropna=False).ngroup().to_numpy()
    part = (np.cumsum(counts) - counts)[np.searchsorted(cell, cell)] // _PART_ROWS
    parts = np.split(np.arange(len(keys)), np.flatnonzero(np.diff(part)) + 1)
    numbers = read_numbers(path, [int(counts[groups].sum()) for groups in parts])
    for groups, columns in zip(parts, numbers, strict=True):
        yield Grouped.consecutive(keys.iloc[groups], counts[groups], columns)


def _is_in_order(path: Path, keys: pd.DataFrame, counts: Integers) -> bool:
    """Whether the keys change exactly where the summary's groups begin, and to those groups' keys."""
    heads = []
    changes = []
    first_row = 0
    with pq.ParquetFile(path, read_dictionary=list(keys)) as file:
        for number in range(file.num_row_groups):
            table = file.read_row_group(number, list(keys))
            changed = np.arange(len(table)) == 0
            for column in table.combine_chunks().columns:
                codes = column.dictionary_encode().chunk(0).indices.fill_null(-1).to_numpy()
                changed[1:] |= codes[1:] != codes[:-1]
            if np.count_nonzero(changed) > len(keys):
                return False
            heads.append(decode_text(table.filter(changed)))
            changes.append(first_row + np.flatnonzero(changed))
            first_row += len(table)
    ends = np.cumsum(counts)
    rows = np.concatenate(changes)
    if first_row != ends[-1] or not np.isin((ends - counts)[counts > 0], rows).all():
        return False
    found = pa.concat_tables(heads).to_pandas()
    expected = keys.iloc[np.searchsorted(ends, rows, side="right")].reset_index(drop=True)
    return bool(((found == expected) | (found.isna() & expected.isna())).all(axis=None))


def _grouped_by_keys(path: Path, keys: pd.DataFrame, counts: Integers) -> Grouped:
    estimates = pd.read_parquet(path)
    # No parameter's name has a space.
    numbered = keys.assign(**{"group number": np.arange(len(keys))})
    try:
        matched = estimates[list(keys)].merge(numbered, how="left")
    except ValueError:
        raise InputError(f"The columns of {path} are not of the types in its summary. Run the study again.") from None
    groups = matched["group number"].fillna(len(keys)).to_numpy(int)
    if not np.array_equal(np.bincount(groups, minlength=len(keys)), counts):
        raise InputError(f"{path} does not have the rows that its summary counts. Run the study again.")
    order = np.argsort(groups, kind="stable")
    given = [name for name in ("replication", *NUMBERS) if name == "estimate" or estimates[name].notna().any()]
    return Grouped.consecutive(keys, counts, {name: estimates[name].to_numpy()[order] for name in given})
