"""Pickles that refer to the variables of the user's modules, so that a worker can use its own import of them."""

import ctypes
import functools
import importlib
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from simstudy.engine.copies import IMMUTABLE
from simstudy.study.describing import global_generators
from simstudy.study.ownership import is_own_module, is_own_namespace
from simstudy.study.reach import Namespace

Reference = tuple[Any, ...]

_PLAIN = IMMUTABLE - {object}  # Nothing refers to these, which make up most of a design's cells.
_CACHED_FUNCTION = type(functools.cache(len))
_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)


def dumps(value: object, refer: Callable[[object], Reference | None]) -> bytes:
    """``refer`` gives what to write in place of an object, if anything. It is asked for namespaces too."""
    file = io.BytesIO()
    _Pickler(file, refer).dump(value)
    return file.getvalue()


def loads(pickled: bytes, resolve: Callable[[Reference], object]) -> Any:
    return _Unpickler(io.BytesIO(pickled), resolve).load()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, refer: Callable[[object], Reference | None]) -> None:
        self.refer = refer
        super().__init__(file)

    def persistent_id(self, value: object) -> Reference | None:
        return None if type(value) in _PLAIN else self.refer(value)

    def reducer_override(self, value: object) -> object:
        for position, generator in enumerate(global_generators()):
            if value is generator:
                return _global_generator, (position,)
        if isinstance(value, types.FunctionType) and (reduced := self._function(value)):
            return reduced
        if isinstance(value, _CACHED_FUNCTION) and _is_named_as_own(value):
            parameters = value.cache_parameters()
            return _cached_function, (value.__wrapped__, parameters["maxsize"], parameters["typed"])
        if isinstance(value, ctypes.CDLL):
            functions = {name: item for name, item in vars(value).items() if isinstance(item, value._FuncPtr)}
            signatures = {name: (function.argtypes, function.restype) for name, function in functions.items()}
            return _shared_library, (type(value), value._name, signatures)
        return super().reducer_override(value)

    def _function(self, function: types.FunctionType) -> tuple[object, ...] | None:
        """The user's function goes by value, but its globals do not: it is put into its module's."""
        namespace: Namespace | str = function.__globals__
        if not is_own_namespace(function.__globals__) and _is_named_as_own(function):  # a library's wrapper around it
            namespace = function.__globals__["__name__"]
        elif self.refer(namespace) is None:
            return None
        contents = {}
        for position, cell in enumerate(function.__closure__ or ()):
            try:
                contents[position] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        arguments = marshal.dumps(function.__code__), namespace
        return _empty_function, arguments, (attributes, contents), None, None, _fill_function


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, resolve: Callable[[Reference], object]) -> None:
        super().__init__(file)
        self.resolve = resolve

    def persistent_load(self, reference: Reference) -> object:
        return self.resolve(reference)


def _is_named_as_own(value: object) -> bool:
    return is_own_module(sys.modules.get(getattr(value, "__module__", None) or ""))


def _empty_function(marshalled: bytes, namespace: Namespace | str) -> types.FunctionType:
    code = marshal.loads(marshalled)
    namespace = vars(importlib.import_module(namespace)) if isinstance(namespace, str) else namespace
    return types.FunctionType(code, namespace, closure=tuple(types.CellType() for _ in code.co_freevars))


def _fill_function(function: types.FunctionType, state: tuple[dict[str, object], dict[int, object]]) -> None:
    attributes, contents = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for position, value in contents.items():
        (function.__closure__ or ())[position].cell_contents = value


def _cached_function(function: Callable[..., object], maxsize: int | None, typed: bool) -> object:
    return functools.lru_cache(maxsize, typed)(function)


def _shared_library(kind: type[ctypes.CDLL], name: str, signatures: dict[str, tuple[object, object]]) -> ctypes.CDLL:
    library = kind(name)
    for symbol, (argument_types, result_type) in signatures.items():
        function = getattr(library, symbol)
        function.argtypes, function.restype = argument_types, result_type
    return library


def _global_generator(position: int) -> object:
    return global_generators()[position]
