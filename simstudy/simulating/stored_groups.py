"""The rows of estimates.parquet and fits.parquet, in the groups of their summary."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from simstudy.contract import InputError
from simstudy.engine.fit_columns import OK
from simstudy.measures.columns import key_columns, vector_columns, wholes
from simstudy.measures.groups import Grouped, numbered
from simstudy.measures.statistic import Integers
from simstudy.naming import free_name
from simstudy.simulating.publishing import with_fits
from simstudy.store.folder import Folder
from simstudy.store.manifest import Manifest
from simstudy.store.parquet import NUMBERS, as_numbers, decode_text, read_parts

_PART_ROWS = 500_000


def read_groups(folder: Folder, manifest: Manifest, summary: pd.DataFrame) -> Iterator[Grouped]:
    """Some whole cells at a time."""
    parameters = key_columns(summary)[:-2]
    fit_counts = summary["replications"].groupby(numbered(summary[[*parameters, "estimator"]])).max().to_numpy()
    summary = summary[~wholes(summary)].reset_index(drop=True)
    keys = summary[key_columns(summary)]
    counts = summary["replications"].to_numpy()
    cell = numbered(keys[parameters])
    part = (np.cumsum(counts) - counts)[np.searchsorted(cell, cell)] // _PART_ROWS
    fit_of = numbered(keys.iloc[:, :-1])
    first_of_fit = np.unique(fit_of, return_index=True)[1]

    stored = pq.read_schema(folder.estimates).names
    names = {free_name(name, parameters): name for name in ("replication", *NUMBERS)}
    names = {column: name for column, name in names.items() if column in stored}
    estimates = _read(folder.estimates, keys, counts, list(names), part)
    seconds = free_name("seconds", parameters)
    wanted = ["replication", "status", seconds, *(extra["column"] for extra in manifest.extras.values())]
    fits = _read(folder.fits, keys.iloc[first_of_fit, :-1], fit_counts, wanted, part[first_of_fit])

    for groups, pieces in estimates:
        columns = as_numbers(pieces, int(counts[groups].sum()))
        grouped = Grouped.consecutive(keys.iloc[groups], counts[groups], {names[c]: x for c, x in columns.items()})
        if (elements := vector_columns(summary.iloc[groups]))["vector"].notna().any():
            grouped = replace(grouped, elements=elements.reset_index(drop=True))
        if manifest.format_version > 1:
            own, fit_pieces = next(fits)
            table = pa.concat_tables(fit_pieces)
            of_fits = {"replication": table["replication"].to_numpy(), "seconds": table[seconds].to_numpy()}
            of_fits["failed"] = pc.not_equal(table["status"], OK).to_numpy().astype(float)
            extras = {name: table[extra["column"]] for name, extra in manifest.extras.items()}
            grouped = with_fits(grouped, fit_of[groups] - own[0], fit_counts[own], of_fits, extras, manifest.extras)
        yield grouped


def _read(
    path: Path, keys: pd.DataFrame, counts: Integers, names: list[str], part: Integers
) -> Iterator[tuple[Integers, Iterator[pa.Table]]]:
    """Each part's groups and rows. If another program has put the file in another order, all of it is read at once."""
    parts = np.split(np.arange(len(keys)), np.flatnonzero(np.diff(part)) + 1)
    sizes = [int(counts[groups].sum()) for groups in parts]
    if _is_in_order(path, keys, counts):
        yield from zip(parts, read_parts(path, names, sizes), strict=True)
        return
    table = _in_order(path, keys, counts).select(names)
    for groups, size, end in zip(parts, sizes, np.cumsum(sizes), strict=True):
        yield groups, iter([table.slice(end - size, size)])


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


def _in_order(path: Path, keys: pd.DataFrame, counts: Integers) -> pa.Table:
    table = pq.read_table(path)
    # No parameter's name has a space.
    numbers = keys.assign(**{"group number": np.arange(len(keys))})
    try:
        matched = table.select(list(keys)).to_pandas().merge(numbers, how="left")
    except ValueError:
        raise InputError(f"The columns of {path} are not of the types in its summary. Run the study again.") from None
    groups = matched["group number"].fillna(len(keys)).to_numpy(int)
    if not np.array_equal(np.bincount(groups, minlength=len(keys)), counts):
        raise InputError(f"{path} does not have the rows that its summary counts. Run the study again.")
    return table.take(np.lexsort((table["replication"].to_numpy(), groups)))
