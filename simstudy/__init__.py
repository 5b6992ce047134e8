"""Monte Carlo simulation studies: how does an estimator behave when its assumptions fail?"""

import importlib
from typing import TYPE_CHECKING, Any

from simstudy.startup import without_garbage_collection

if TYPE_CHECKING:
    from simstudy.api.results import Results, load
    from simstudy.api.running import run
    from simstudy.contract import (
        Estimate,
        FitError,
        InputError,
        NotConverged,
        Sample,
        block_estimator,
        block_scenario,
    )

__version__ = "0.1.0"

__all__ = [
    "Estimate",
    "FitError",
    "InputError",
    "NotConverged",
    "Results",
    "Sample",
    "block_estimator",
    "block_scenario",
    "load",
    "run",
]

# Imported on first use: a worker process needs only the contract, and pandas takes half a second.
_API_MODULES = {"Results": "results", "load": "results", "run": "running"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'simstudy' has no attribute '{name}'")
    module = f"api.{_API_MODULES[name]}" if name in _API_MODULES else "contract"
    with without_garbage_collection():
        globals()[name] = getattr(importlib.import_module(f"simstudy.{module}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
