"""Settings of the whole process that a fit may change, and that would then reach its neighbours."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class _Settings(NamedTuple):
    warning_filters: list[Any]
    show_warning: Any
    numpy_errors: Any
    folder: str


class ProcessSettings:
    """Gives the scenario and each estimator their own, as if each had a process to itself."""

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
        folder = str(Path.cwd())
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
