"""Text that changes whenever a value does, and a list of what the value holds."""

import abc
import ctypes
import functools
import gc
import hashlib
import math
import os
import random
import sys
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal

import numpy as np

from simstudy.study.ownership import is_own_class, is_own_module, is_own_namespace
from simstudy.study.syntax import bytecode_text

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

# Objects of these packages hold addresses, counters and clocks, which differ from process to process.
_HANDLE_PACKAGES = {"numba", "llvmlite", "cffi", "_cffi_backend", "logging", "threading", "multiprocessing", "tqdm"}
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_TEXTS = 5000
_LONGEST_TEXT = 4096


class DescribesItself(abc.ABC):
    """A value whose code is not Python's."""

    @abc.abstractmethod
    def described(self) -> tuple[str, Collection[str]]:
        """Give a text that changes whenever its code does, and the texts in that code."""


class Describer:
    """Walks through values. It reads a function's code, defaults and closure, but not its globals.

    Parameters
    ----------
    numbers
        "rounded" ignores the last bits, which differ between processors. "ignored" only lists.
    identify
        Gives the text of one of the user's functions.
    """

    def __init__(
        self,
        numbers: Literal["exact", "rounded", "ignored"] = "exact",
        identify: Callable[[types.FunctionType], str] = lambda function: bytecode_text(function.__code__),
    ) -> None:
        self.numbers = numbers
        self.identify = identify
        self.folder = ""  # paths inside it are described from there, so that a project can move
        self.parts: dict[str, str] = {}  # a digest for each function, class and constant
        self.functions: list[types.FunctionType] = []  # the user's own, like the next two
        self.classes: list[type] = []
        self.modules: list[types.ModuleType] = []
        self.library_modules: set[str] = set()
        self.generators: list[Any] = []
        self.external: list[Any] = []  # those that describe themselves
        self.texts: set[str] = set()
        self.has_sets = False
        self._seen: dict[int, tuple[object, str]] = {}  # holds each object, so that its id is not reused

    def record(self, name: str, text: str) -> None:
        self.parts[name] = short_digest(self.parts.get(name, "") + text)

    def describe(self, value: object) -> str:
        if type(value) is str or isinstance(value, os.PathLike):
            text = os.fsdecode(value)
            if len(self.texts) < _MOST_TEXTS and len(text) < _LONGEST_TEXT:
                self.texts.add(text if type(value) is str else f"{text}{os.sep}")  # a path may name a folder
            if self.numbers == "rounded":
                return repr(text.replace(self.folder, ".") if self.folder else text)
        if self.numbers == "rounded" and isinstance(value, float | np.floating | complex):
            return f"{_rounded(value.real)}+{_rounded(value.imag)}j"
        if type(value) in _SCALARS:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, str(getattr(type(value), "__name__", ""))
            self._seen[id(value)] = value, self._describe_new(value)
        return self._seen[id(value)][1]

    def _describe_new(self, value: object) -> str:
        if isinstance(value, GENERATORS):
            self._note_generator(value)
            return type(value).__name__  # the engine sets its state
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, DescribesItself):
            if self.numbers == "ignored":
                return ""
            self.external.append(value)
            text, texts = value.described()
            self.texts.update(texts)
            return text
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            self.note_module(value)
            return value.__name__
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{self._array(value)}"
        if type(value) is set or type(value) is frozenset:
            self.has_sets = True
            return f"set({sorted(map(self.describe, value))})"
        if isinstance(value, types.BuiltinFunctionType) and (module := sys.modules.get(value.__module__ or "")):
            self.note_module(module)
        contents = ",".join(map(self.describe, _contents(value)))
        return f"{self.describe(type(value))}({short_digest(contents)})"

    def note_module(self, module: types.ModuleType) -> None:
        if not is_own_module(module):
            self.library_modules.add(module.__name__)
        elif module not in self.modules:
            self.modules.append(module)

    def _note_generator(self, generator: object) -> None:
        if isinstance(generator, np.random.Generator):
            self.describe(generator.bit_generator)
        elif not isinstance(generator, random.SystemRandom) and not any(generator is g for g in global_generators()):
            self.generators.append(generator)
            if isinstance(generator, np.random.RandomState):
                self.describe(generator.__reduce__()[1])  # its bit generator

    def _array(self, array: np.ndarray) -> str:
        if self.numbers == "ignored":
            return ""
        if self.numbers == "exact" or array.dtype.kind not in "fc" or array.size == 0:
            return short_digest(array.tobytes())
        # Rounding each of a million entries would round some differently. A few sums of them are safe.
        largest, sums = sketch(array)
        unit = 2e-11 * math.sqrt(array.size)
        special = np.ravel(array)[~np.isfinite(np.ravel(array))].astype(str).tolist()
        return repr((_rounded(largest), [round(total / unit) for total in sums], short_digest(repr(special))))

    def _function(self, function: types.FunctionType) -> str:
        name = function.__code__.co_qualname
        self._seen[id(function)] = function, name
        held = closure_values(function)
        if is_own_namespace(function.__globals__):
            self.functions.append(function)
            attributes = {key: item for key, item in vars(function).items() if not key.startswith("__")}
            values = self.describe([function.__defaults__, function.__kwdefaults__, attributes, held])
            self.record(name, self.identify(function) + values)
            return name
        # A library's decorator or factory holds the user's function, or their numbers, beside its own caches.
        library = str(function.__globals__.get("__name__"))
        self.library_modules.add(library)
        given = [item for item in held if callable(item) or isinstance(item, (float, np.ndarray, *GENERATORS))]
        dispatched = getattr(function, "registry", {}).values()  # functools.singledispatch
        return f"{library}.{name}{self.describe([*given, *dispatched])}"

    def _class(self, cls: type) -> str:
        self._seen[id(cls)] = cls, cls.__qualname__
        if not is_own_class(cls):
            self.library_modules.add(cls.__module__)
            return f"{cls.__module__}.{cls.__qualname__}"
        self.classes.append(cls)
        self.record(cls.__qualname__, self.describe([cls.__bases__, sorted(members(cls).items())]))
        return cls.__qualname__


def exact_digest(value: object) -> str:
    """Equal in two processes if the value is, to the last bit."""
    describer = Describer()
    return short_digest(describer.describe(value) + repr(sorted(describer.parts.items())))


def short_digest(content: str | bytes) -> str:
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    return hashlib.sha256(data).hexdigest()[:16]


def sketch(array: np.ndarray) -> tuple[float, list[float]]:
    """The largest finite magnitude, and two sums in units of it, with weights that tell positions apart."""
    values = np.ravel(array)
    values = np.concatenate([values.real, values.imag]) if values.dtype.kind == "c" else values.astype(float)
    values = np.where(np.isfinite(values), values, 0.0)
    largest = float(np.abs(values).max(initial=0.0))
    values /= largest or 1.0
    weights = np.random.Generator(np.random.SFC64(0))
    return largest, [float((values * (weights.random(values.size) * 2 - 1)).sum()) for _ in range(2)]


def global_generators() -> tuple[Any, Any]:
    """The objects behind the functions of ``numpy.random`` and ``random``."""
    return np.random.normal.__self__, random.gauss.__self__  # type: ignore[attr-defined]


def members(cls: type) -> dict[str, object]:
    """A class's methods and attributes, without what Python and libraries keep there."""
    return {
        name: item
        for name, item in vars(cls).items()
        if name != "_abc_impl" and (not name.startswith("__") or isinstance(item, types.FunctionType))
        if not name.startswith("__annotate")
    }


def closure_values(function: types.FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            values.append(None)
    return values


def is_handle(value: object) -> bool:
    """Whether it stands for something that exists in this process only."""
    module = str(type(value).__module__)
    listed = module.partition(".")[0] in _HANDLE_PACKAGES and not module.startswith("numba.typed")
    return listed or isinstance(value, ctypes.CDLL)


def _rounded(number: Any) -> str:
    # A large whole number is a seed or a count, and every digit of it was typed.
    return repr(float(number)) if 1e10 <= abs(number) < 1e16 and number % 1 == 0 else f"{number + 0.0:.10g}"


def _contents(value: Any) -> list[object]:
    """What an object is made of."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (dict, types.MappingProxyType):
        return [part for item in value.items() for part in item]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, np.ufunc):  # np.frompyfunc hides its function
        return [value.__name__, *(item for item in gc.get_referents(value) if isinstance(item, types.FunctionType))]
    if isinstance(value, ctypes.CDLL):
        return [value._name]
    if str(type(value).__module__).startswith("numba.typed"):
        return list(value.items() if hasattr(value, "items") else value)
    try:
        # numba, JAX, lru_cache, staticmethod and the like keep the plain function here.
        wrapped = getattr(value, "__wrapped__", None)
        if isinstance(wrapped, types.FunctionType | functools.partial):
            return [wrapped, vars(value)] if is_own_class(type(value)) else [wrapped]
        recipe = "" if is_handle(value) else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, or an object that refuses to be pickled
        return [getattr(value, "__dict__", None)] if is_own_class(type(value)) else []
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
