"""What a fit can do to its process: start others, print from compiled code, and change global settings."""

import contextlib
import ctypes
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


def kill_children(pid: int) -> bool:
    """End all that descend from a process. True if there were any."""
    import psutil

    children = []
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(pid).children(recursive=True)
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.kill()
    return bool(children)


def flush_output() -> None:
    """Python's streams, and those of the C library."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    (ctypes.CDLL(None) if os.name == "posix" else ctypes.CDLL("ucrtbase")).fflush(None)


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Standard output is for tables, so what the user's code prints goes beside the progress."""
    flush_output()
    tables = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        flush_output()
        os.dup2(tables, 1)
        os.close(tables)


class _Settings(NamedTuple):
    warning_filters: list[object]
    show_warning: Callable[..., None]
    numpy_errors: Any
    folder: str


class ProcessSettings:
    """Gives the scenario and each estimator their own settings, as if each had a process to itself."""

    def __init__(self) -> None:
        self.initial = _current()
        self.changed: dict[str, _Settings] = {}

    @contextlib.contextmanager
    def of(self, owner: str) -> Iterator[None]:
        if owner in self.changed:
            _apply(self.changed[owner])
        try:
            yield
        finally:
            self.changed.pop(owner, None)
            if (now := _current()) != self.initial:
                self.changed[owner] = now
                _apply(self.initial)


def _current() -> _Settings:
    try:
        folder = os.getcwd()  # noqa: PTH109 (a fifth of the time of Path)
    except FileNotFoundError:  # a fit has left the process in a temporary folder
        folder = ""
    return _Settings(list(warnings.filters), warnings.showwarning, np.geterr(), folder)


def _apply(settings: _Settings) -> None:
    warnings.resetwarnings()  # which also forgets the warnings that were to be shown only once
    warnings.filters[:] = settings.warning_filters  # type: ignore[index]
    warnings.showwarning = settings.show_warning
    np.seterr(**settings.numpy_errors)
    with contextlib.suppress(FileNotFoundError):
        os.chdir(settings.folder)
