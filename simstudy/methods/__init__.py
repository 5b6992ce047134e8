"""Bundled scenarios and estimators, one folder a pack. They use only the public contract."""

from types import ModuleType

from simstudy.startup import submodule


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
