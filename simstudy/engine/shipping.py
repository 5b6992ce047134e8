"""A study, packed for a worker.

The user's own modules go by value, so a worker runs exactly the code that was fingerprinted, even
if the files are edited during the run.
"""

import importlib
import io
import linecache
import marshal
import pickle
import random
import sys
import types
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import numpy as np

from simstudy.contract import InputError
from simstudy.engine.ambient import global_generators
from simstudy.study.model import Program, Study

_UNPICKLABLE = (pickle.PicklingError, TypeError, ValueError, AttributeError)


@dataclass
class Shipment:
    pickled: bytes
    blas_threads: int
    timeout: float | None
    files: dict[str, bytes] = field(default_factory=dict)  # by relative path, for a worker that shares no disk


@dataclass
class Contents:
    program: Program
    warning_filters: list[Any]
    numpy_errors: Any
    implicit: list[tuple[Any, dict[str, Any]]]
    generators: list[Any] = field(default_factory=list)  # that the user's code holds


class _Pickler(cloudpickle.Pickler):
    """Notes the random generators that it meets, and keeps the global ones global."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.generators: list[Any] = []
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.random.RandomState | np.random.BitGenerator | random.Random):
            for position, generator in enumerate(global_generators()):
                if value is generator:
                    return _global_generator, (position,)
            self.generators.append(value)
        if isinstance(value, types.CodeType):  # cloudpickle would drop the file's name, which tracebacks need
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(study: Study) -> Shipment:
    filters = [entry for entry in warnings.filters if entry[0] in ("error", "ignore")]
    contents = Contents(study.program, filters, np.geterr(), study.implicit)
    try:
        pickled = _pickle(contents, study.modules)
    except _UNPICKLABLE:
        # A module holds something like a lock or a connection, so each worker imports its own.
        try:
            pickled = _pickle(replace(contents, implicit=[]), [])
        except _UNPICKLABLE as error:
            raise InputError(f"The study cannot be sent to a worker: {error}.") from None
    return Shipment(pickled, study.settings.blas_threads, study.settings.timeout)


def unpack(shipment: Shipment) -> Contents:
    reader = pickle.Unpickler(io.BytesIO(shipment.pickled))
    contents: Contents = reader.load()
    contents.generators, sources = reader.load()
    for function, names in contents.implicit:
        function.__globals__.update(names)
        if names.get("__spec__"):
            importlib.import_module(names["__spec__"].name)
    for name, lines in sources.items():  # a notebook's cells, and files on another machine, are on no disk here
        if lines and not linecache.getlines(name):
            linecache.cache[name] = (len(lines), None, lines, name)
    return contents


def pack_if_small(value: Any, limit: int) -> bytes | None:
    """A prepared value for other workers to use, or None if each had better prepare its own."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except _UNPICKLABLE:
        return None
    return file.getvalue() if file.tell() <= limit else None


def _pickle(contents: Contents, modules: Sequence[str]) -> bytes:
    by_value = [name for name in modules if name not in cloudpickle.list_registry_pickle_by_value()]
    for name in by_value:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(contents)
        pickler.dump(
            (list(pickler.generators), pickler.sources)
        )  # one pickler, so the generators stay the very same objects
        return file.getvalue()
    finally:
        for name in by_value:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def _global_generator(position: int) -> Any:
    return global_generators()[position]
