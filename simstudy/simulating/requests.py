"""The arguments by which Python callers name a study and change it."""

from collections.abc import Iterable, Mapping
from typing import Any

from simstudy.contract import InputError
from simstudy.engine.snapshot import end_import_of_a_study
from simstudy.startup import without_garbage_collection
from simstudy.study.model import Study
from simstudy.study.overrides import parse_overrides
from simstudy.study.request import make_study


def resolve(
    study: Any,
    estimators: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    overrides: Iterable[str] = (),
    **settings: Any,
) -> Study:
    end_import_of_a_study()
    if not all(isinstance(section or {}, Mapping) for section in (grid, parameters)):
        raise InputError("grid and parameters must be dicts, keyed by parameter.")
    changes = {f"grid.{name}": values for name, values in (grid or {}).items()}
    changes |= {f"scenario.{name}": value for name, value in (parameters or {}).items()}
    changes |= settings if estimators is None else {**settings, "estimators": estimators}
    typed = parse_overrides([overrides] if isinstance(overrides, str) else overrides)
    for key in typed.keys() & changes.keys():
        raise InputError(f"'{key}' is given twice.")
    with without_garbage_collection():  # this imports the study's libraries
        return make_study(study, changes | typed)
