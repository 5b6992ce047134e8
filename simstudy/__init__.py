"""Monte Carlo simulation studies: how does an estimator behave when its assumptions fail?"""

import importlib
from typing import TYPE_CHECKING, Any

from simstudy.startup import without_garbage_collection

if TYPE_CHECKING:
    from simstudy.api.analysis import Analysis as Analysis
    from simstudy.api.analysis import from_estimates as from_estimates
    from simstudy.api.analysis import summarize as summarize
    from simstudy.api.checking import check as check
    from simstudy.api.fitting import fit as fit
    from simstudy.api.housekeeping import clean as clean
    from simstudy.api.housekeeping import merge as merge
    from simstudy.api.replaying import replay as replay
    from simstudy.api.results import Results as Results
    from simstudy.api.results import load as load
    from simstudy.api.running import run as run
    from simstudy.api.solving import solve as solve
    from simstudy.contract import Estimate as Estimate
    from simstudy.contract import Fit as Fit
    from simstudy.contract import FitError as FitError
    from simstudy.contract import InputError as InputError
    from simstudy.contract import NotConverged as NotConverged
    from simstudy.contract import Role as Role
    from simstudy.contract import Sample as Sample
    from simstudy.contract import Section as Section
    from simstudy.contract import block_estimator as block_estimator
    from simstudy.contract import block_scenario as block_scenario
    from simstudy.measures.catalogue import replications_needed as replications_needed
    from simstudy.tables import read_columns as read_columns

__version__ = "0.1.0"

# Imported on first use: a worker process needs only the contract, and pandas takes half a second.
_EXPORTS = {
    "api.analysis": ("Analysis", "from_estimates", "summarize"),
    "api.checking": ("check",),
    "api.fitting": ("fit",),
    "api.housekeeping": ("clean", "merge"),
    "api.replaying": ("replay",),
    "api.results": ("Results", "load"),
    "api.running": ("run",),
    "api.solving": ("solve",),
    "contract": (
        "Estimate",
        "Fit",
        "Section",
        "FitError",
        "InputError",
        "NotConverged",
        "Role",
        "Sample",
        "block_estimator",
        "block_scenario",
    ),
    "measures.catalogue": ("replications_needed",),
    "tables": ("read_columns",),
}
__all__ = [name for names in _EXPORTS.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            with without_garbage_collection():
                globals()[name] = getattr(importlib.import_module(f"simstudy.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'simstudy' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
