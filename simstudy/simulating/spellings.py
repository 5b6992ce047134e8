"""The other spellings of ``measures`` and ``where``, which every method takes as the commands do."""

from collections.abc import Mapping
from typing import Any

from simstudy.contract import InputError

MEASURES = ("measures", "measure")
SELECTIONS = {"estimators": "estimator", "estimands": "estimand", "estimator": "estimator", "estimand": "estimand"}


def take_measures(measures: Any, options: dict[str, Any]) -> Any:
    """Removes them from ``options``."""
    given = [one for one in (measures, *(options.pop(key, None) for key in MEASURES)) if one is not None]
    if len(given) > 1:
        raise InputError("'measures' is given twice.")
    return given[0] if given else None


def take_selection(where: object, options: dict[str, Any]) -> dict[str, object]:
    """``where``, with any estimators and estimands that ``options`` name. Removes those from ``options``."""
    if not isinstance(where, Mapping | None):
        raise InputError(f"where must map factors to the values to keep, as {{n: [50, 100]}} does, not {where}.")
    named = [(key, value) for key in SELECTIONS if (value := options.pop(key, None)) is not None]
    selection: dict[str, object] = {}
    for key, value in [*(where or {}).items(), *named]:
        if (factor := SELECTIONS.get(key, str(key))) in selection:
            raise InputError(f"'{factor}' is selected twice.")
        selection[factor] = value
    return selection
