"""Monte Carlo simulation studies: how does an estimator behave when its assumptions fail?"""

import importlib
from typing import TYPE_CHECKING, Any

from simstudy.startup import submodule, without_garbage_collection

if TYPE_CHECKING:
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
    from simstudy.equations.decorators import estimating_equations as estimating_equations
    from simstudy.equations.decorators import maximum_likelihood as maximum_likelihood
    from simstudy.fitting.fitted import fit as fit
    from simstudy.measures.catalogue import replications_needed as replications_needed
    from simstudy.sharing.archiving import archive as archive
    from simstudy.sharing.verifying import verify as verify
    from simstudy.simulating.analysis import Analysis as Analysis
    from simstudy.simulating.checking import check as check
    from simstudy.simulating.housekeeping import clean as clean
    from simstudy.simulating.housekeeping import merge as merge
    from simstudy.simulating.imported import from_estimates as from_estimates
    from simstudy.simulating.replaying import replay as replay
    from simstudy.simulating.results import Results as Results
    from simstudy.simulating.results import load as load
    from simstudy.simulating.running import run as run
    from simstudy.simulating.solving import solve as solve
    from simstudy.simulating.sources import summarize as summarize
    from simstudy.study.r_functions import from_r as from_r
    from simstudy.tables import read_columns as read_columns

__version__ = "0.1.0"

# Each public name's module. It is imported on first use: a worker needs only the contract, and pandas takes 0.5 s.
_MODULES = {
    "Analysis": "simulating.analysis",
    "from_estimates": "simulating.imported",
    "summarize": "simulating.sources",
    "check": "simulating.checking",
    "fit": "fitting.fitted",
    **dict.fromkeys(("clean", "merge"), "simulating.housekeeping"),
    "replay": "simulating.replaying",
    **dict.fromkeys(("Results", "load"), "simulating.results"),
    "run": "simulating.running",
    "solve": "simulating.solving",
    "archive": "sharing.archiving",
    "verify": "sharing.verifying",
    **dict.fromkeys(("Estimate", "Fit", "Section", "FitError", "InputError", "NotConverged"), "contract"),
    **dict.fromkeys(("Role", "Sample", "block_estimator", "block_scenario"), "contract"),
    "replications_needed": "measures.catalogue",
    **dict.fromkeys(("maximum_likelihood", "estimating_equations"), "equations.decorators"),
    "from_r": "study.r_functions",
    "read_columns": "tables",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        return submodule(__name__, name)
    with without_garbage_collection():
        globals()[name] = getattr(importlib.import_module(f"simstudy.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
