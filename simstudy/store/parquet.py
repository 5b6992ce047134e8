"""The layout of estimates.parquet, and the key columns that summary.parquet shares with it."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.contract import InputError
from simstudy.engine.fit_columns import FIELDS, Numbers, repeated
from simstudy.store.rows import Batch
from simstudy.study.design import Design
from simstudy.study.values import identity, label

NUMBERS = ("truth", *FIELDS)
FIXED_COLUMNS = ("replication", "estimator", "estimand", *NUMBERS, "status", "message")
_ROW_GROUP = 100_000


def column_names(design: Design, reserved: Collection[str]) -> dict[str, str]:
    """The column that holds each parameter."""
    taken = {*FIXED_COLUMNS, *reserved}
    return {name: f"scenario.{name}" if name in taken else name for name in design.parameters}


class Layout:
    def __init__(self, design: Design, columns: dict[str, str]) -> None:
        cells = [design.fixed | cell for cell in design.cells]
        self.cells = {column: _parameter_column([cell[name] for cell in cells]) for name, column in columns.items()}

    def keys(self, batch: Batch) -> pa.Table:
        """A row for each group: its parameters, estimator and estimand."""
        cells, estimators, estimands = zip(*batch.groups, strict=True)
        columns = {name: values.take(pa.array(cells)) for name, values in self.cells.items()}
        return pa.table({**columns, "estimator": pa.array(estimators), "estimand": pa.array(estimands)})

    def tables(self, batch: Batch) -> Iterator[pa.Table]:
        """The batch's rows, a row group at a time. Text stays dictionary-encoded until it is read."""
        keys = self.keys(batch)
        total = sum(batch.counts)
        ends = np.cumsum(batch.counts)
        outcomes = list(batch.outcomes)
        for start in range(0, total, _ROW_GROUP):
            rows = slice(start, min(start + _ROW_GROUP, total))
            counts = np.diff(np.clip(ends, rows.start, rows.stop), prepend=rows.start)
            group = np.repeat(np.arange(len(ends), dtype=np.int32), counts)
            columns = {name: _expand(keys[name].combine_chunks(), group) for name in keys.column_names}
            columns["replication"] = batch.columns["replication"][rows].astype(np.int64)
            for name in NUMBERS:
                given = batch.columns.get(name)
                columns[name] = pa.nulls(len(group), pa.float64()) if given is None else _with_nulls(given[rows])
            for position, name in enumerate(("status", "message")):
                texts = pa.array([outcome[position] for outcome in outcomes])
                columns[name] = _expand(texts, np.ascontiguousarray(batch.columns["outcome"][rows]))
            yield pa.table({name: columns[name] for name in (*self.cells, *FIXED_COLUMNS)})


class EstimatesWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.writer: pq.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        if self.writer is None:
            # Without Arrow's schema, text is read back as text and not as categories.
            repetitive = [name for name in table.column_names if name not in ("estimate", "se")]
            self.writer = pq.ParquetWriter(
                self.path, table.schema, store_schema=False, use_dictionary=repetitive, write_statistics=False
            )
        self.writer.write_table(table)

    def close(self) -> None:
        if self.writer:
            self.writer.close()


def decode_text(table: pa.Table) -> pa.Table:
    fields = [field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field for field in table.schema]
    return table.cast(pa.schema(fields))


def read_numbers(path: Path, sizes: list[int]) -> Iterator[dict[str, Numbers]]:
    """The numeric columns of estimates.parquet, in consecutive parts of the given sizes."""
    with pq.ParquetFile(path) as file:
        if file.metadata.num_rows != sum(sizes):
            raise InputError(f"{path} does not have the rows that its summary counts. Run the study again.")
        # A row group at a time: iter_batches keeps what it has read.
        names = ["replication", *NUMBERS]
        held = None
        batches = (file.read_row_group(k, names, use_threads=False) for k in range(file.num_row_groups))
        for size in sizes:
            constants: dict[str, float] = {}  # A column takes no memory for as long as it repeats one value.
            varying: dict[str, Numbers] = {}
            filled = 0
            while filled < size:
                held = held if held is not None and len(held) else next(batches)
                part = held.slice(0, size - filled)
                held = held.slice(size - filled)
                for name in names:
                    values = part[name].to_numpy()
                    if name not in varying:
                        first = constants.setdefault(name, values[0])
                        if np.array_equal(values, repeated(first, len(values)), equal_nan=True):
                            continue
                        varying[name] = np.full(size, first, np.int32 if values.dtype.kind == "i" else float)
                    varying[name][filled : filled + len(values)] = values
                filled += len(part)
            yield {
                name: varying[name] if name in varying else repeated(value, size)
                for name, value in constants.items()
                if name in varying or not np.isnan(value)
            }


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
