"""The layout of estimates.parquet and fits.parquet, and the key columns that summary.parquet shares with them."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.contract import InputError
from simstudy.engine.fit_columns import FIELDS, Numbers, repeated
from simstudy.naming import free_name
from simstudy.store.rows import Batch, RowGroups
from simstudy.study.design import Design
from simstudy.study.values import identity, label

NUMBERS = ("truth", *FIELDS)
# A parameter cannot have one of these names. "reject" and "seconds" give way to it.
FIXED_COLUMNS = (
    "replication",
    "estimator",
    "estimand",
    *(name for name in NUMBERS if name != "reject"),
    "status",
    "message",
)
_VARYING = ("estimate", "se", "lower", "upper", "p_value", "seconds")  # Compression gains nothing on these.
_ROW_GROUP = 100_000
_EXTRA_TYPES = {"boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64(), "label": pa.string()}

Extras = Mapping[str, Mapping[str, str]]  # by name: its "kind" and its "column"


def column_names(design: Design, reserved: Collection[str]) -> dict[str, str]:
    """The column that holds each parameter."""
    return {name: free_name(name, {*FIXED_COLUMNS, *reserved}, "scenario.") for name in design.parameters}


class Layout:
    def __init__(self, design: Design, columns: dict[str, str], extras: Extras) -> None:
        cells = [design.fixed | cell for cell in design.cells]
        self.cells = {column: _parameter_column([cell[name] for cell in cells]) for name, column in columns.items()}
        self.extras = extras

    def keys(self, rows: RowGroups) -> pa.Table:
        """A row for each group: its parameters, estimator and estimand."""
        cells, estimators, estimands = zip(*rows.groups, strict=True)
        columns = {name: values.take(pa.array(cells)) for name, values in self.cells.items()}
        return pa.table({**columns, "estimator": pa.array(estimators), "estimand": pa.array(estimands)})

    def estimates(self, batch: Batch) -> Iterator[pa.Table]:
        """The batch's estimates, a row group at a time. Text stays dictionary-encoded until it is read."""
        for rows, keys, outcomes in self._row_groups(batch, batch.estimates):
            numbers = {free_name(name, self.cells): _numbers(batch.estimates, name, rows) for name in NUMBERS}
            yield pa.table(keys | numbers | outcomes)

    def fits(self, batch: Batch) -> Iterator[pa.Table]:
        """Likewise its fits."""
        extras = {extra["column"]: self.extra(batch, name) for name, extra in self.extras.items()}
        for rows, keys, outcomes in self._row_groups(batch, batch.fits):
            del keys["estimand"]
            seconds = {free_name("seconds", self.cells): _numbers(batch.fits, "seconds", rows)}
            yield pa.table(keys | outcomes | seconds | {name: extra[rows] for name, extra in extras.items()})

    def extra(self, batch: Batch, name: str) -> pa.Array:
        """An extra's value in each of the batch's fits."""
        kind = self.extras[name]["kind"]
        values = batch.fits.columns.get(f"extra {name}")
        if values is None:
            return pa.nulls(sum(batch.fits.counts), _EXTRA_TYPES[kind])
        given = [None if value != value else value for value in values.tolist()]  # NaN stands for another estimator's.
        if kind != "boolean":
            convert: Callable[[Any], object] = label if kind == "label" else int if kind == "integer" else float
            given = [None if value is None else convert(value) for value in given]
        return pa.array(given, _EXTRA_TYPES[kind])

    def _row_groups(
        self, batch: Batch, part: RowGroups
    ) -> Iterator[tuple[slice, dict[str, pa.Array], dict[str, pa.Array]]]:
        """The rows of each, with their keys and their outcomes."""
        keys = self.keys(part)
        ends = np.cumsum(part.counts)
        texts = {name: pa.array([o[place] for o in batch.outcomes]) for place, name in enumerate(("status", "message"))}
        for start in range(0, ends[-1], _ROW_GROUP):
            rows = slice(start, min(start + _ROW_GROUP, ends[-1]))
            first, last = np.searchsorted(ends, [rows.start, rows.stop - 1], side="right")
            counts = np.diff(np.minimum(ends[first : last + 1], rows.stop), prepend=rows.start)
            group = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            columns = {
                name: _expand(keys[name][first : last + 1].combine_chunks(), group) for name in keys.column_names
            }
            replication = {"replication": part.columns["replication"][rows].astype(np.int64)}
            outcome = np.ascontiguousarray(part.columns["outcome"][rows])
            yield (
                rows,
                {name: columns[name] for name in self.cells} | replication | columns,
                {name: _expand(values, outcome) for name, values in texts.items()},
            )


class TableWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.writer: pq.ParquetWriter | None = None

    def write(self, tables: Iterable[pa.Table]) -> None:
        for table in tables:
            self.writer = self.writer or self._open(table.schema)
            self.writer.write_table(table)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _open(self, schema: pa.Schema) -> pq.ParquetWriter:
        repetitive = [name for name in schema.names if name not in (*_VARYING, "replication")]
        return pq.ParquetWriter(
            self.path,
            schema,
            store_schema=False,  # Text is then read back as text and not as categories.
            use_dictionary=repetitive,
            column_encoding={"replication": "DELTA_BINARY_PACKED"},
            compression=dict.fromkeys(repetitive, "snappy"),
            write_statistics=False,
        )


def decode_text(table: pa.Table) -> pa.Table:
    fields = [field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field for field in table.schema]
    return table.cast(pa.schema(fields))


def read_parts(path: Path, names: list[str], sizes: list[int]) -> Iterator[Iterator[pa.Table]]:
    """Some columns of a table, in consecutive parts of the given sizes. Each part comes in pieces, to use in turn."""
    with pq.ParquetFile(path) as file:
        if file.metadata.num_rows != sum(sizes):
            raise InputError(f"{path} does not have the rows that its summary counts. Run the study again.")
        # A row group at a time: iter_batches keeps what it has read.
        row_groups = (file.read_row_group(k, names, use_threads=False) for k in range(file.num_row_groups))
        held = None

        def pieces(size: int) -> Iterator[pa.Table]:
            nonlocal held
            while size:
                held = held if held is not None and len(held) else next(row_groups)
                piece = held.slice(0, size)
                held = held.slice(size)
                size -= len(piece)
                yield piece

        yield from map(pieces, sizes)


def as_numbers(pieces: Iterator[pa.Table], size: int) -> dict[str, Numbers]:
    """The pieces as whole columns, less any that is all NaN."""
    constants: dict[str, float] = {}  # A column takes no memory for as long as it repeats one value.
    varying: dict[str, Numbers] = {}
    filled = 0
    for piece in pieces:
        for name in piece.column_names:
            values = piece[name].to_numpy()
            if name not in varying:
                first = constants.setdefault(name, values[0])
                if np.array_equal(values, repeated(first, len(values)), equal_nan=True):
                    continue
                varying[name] = np.full(size, first, np.int32 if values.dtype.kind == "i" else float)
            varying[name][filled : filled + len(values)] = values
        filled += len(piece)
    return {
        name: varying[name] if name in varying else repeated(value, size)
        for name, value in constants.items()
        if name in varying or not np.isnan(value)
    }


def _numbers(part: RowGroups, name: str, rows: slice) -> pa.Array:
    if name not in part.columns:
        return pa.nulls(rows.stop - rows.start, pa.float64())
    return _with_nulls(part.columns[name][rows])


def _with_nulls(values: Numbers) -> pa.Array:
    """NaN as null. Polars and DuckDB take NaN for a number above all others, which shifts their medians."""
    values = np.ascontiguousarray(values, np.float64)
    # Arrow's validity bits, made in one vectorised pass. The numbers are not copied.
    present = np.packbits(values == values, bitorder="little")
    return pa.Array.from_buffers(pa.float64(), len(values), [pa.py_buffer(present), pa.py_buffer(values)])


def _expand(values: pa.Array, positions: Numbers) -> pa.Array:
    if not pa.types.is_string(values.type):
        return values.take(positions)
    encoded = values.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices.take(positions), encoded.dictionary)


def _parameter_column(values: list[object]) -> pa.Array:
    """Numbers, booleans and text keep their type. A list, a mapping or a mix of types becomes text."""
    kinds = {type(value) for value in values} - {type(None)}
    huge = any(type(value) is int and abs(value) >= 2**53 for value in values)
    if not huge and (kinds <= {int, float} or kinds in ({bool}, {str})):
        return pa.array(values, None if kinds else pa.float64())
    texts = [None if value is None else label(value) for value in values]
    if len(set(texts)) < len({identity(value) for value in values}):  # the text "1" beside the number 1
        texts = [None if value is None else json.dumps(value) for value in values]
    return pa.array(texts, pa.string())
