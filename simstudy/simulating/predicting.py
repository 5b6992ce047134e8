"""The table of places that ``predict`` is given, read and matched to a study's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.columns import key_columns, varying
from simstudy.measures.exploration import Exploration
from simstudy.measures.models import evaluation
from simstudy.tables import as_numbers, match_columns

MAX_PLACES = 1_000_000


def predict(exploration: Exploration, names: Sequence[str], at: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame:
    if not exploration.ranges:
        raise InputError("predict needs a study with ranges, or cells scattered over two parameters or more.")
    if not names:
        raise InputError("predict needs a measure, such as coverage.")
    if exploration.options.reference is not None:
        names = list(dict.fromkeys([*names, *exploration.explained(names)]))
    return evaluation.predict(exploration.space, exploration.groups, names, _places(exploration, at))


def _places(exploration: Exploration, at: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame:
    if isinstance(at, Mapping):
        lengths = {len(value) for value in at.values() if np.ndim(value)} or {1}
        if len(lengths) > 1:
            raise InputError("The lists in at differ in length. Each row is one place, so give each a value of all.")
        at = pd.DataFrame(
            {name: np.asarray(value) if np.ndim(value) else value for name, value in at.items()}, range(*lengths)
        )
    if not isinstance(at, pd.DataFrame) or not 0 < len(at) <= MAX_PLACES:
        raise InputError(f"at must be a data frame or a mapping of columns, with from 1 to {MAX_PLACES:,} rows.")
    summary = exploration.summary
    parameters = key_columns(summary)[:-2]
    spellings = {name.removeprefix("scenario."): name for name in key_columns(summary)}
    places = match_columns(at.rename(columns=lambda name: str(name).removeprefix("scenario.")), spellings)
    places = places.rename(columns=spellings)
    if refused := {"estimator", "estimand", "notes"} & set(places):
        raise InputError(f"at has a column {min(refused)}, which the result needs. To select, use where=.")
    places = places.assign(**{name: value for name, value in exploration.held.items() if name not in places})
    if lacking := [name for name in varying(summary, parameters) if name not in places]:
        raise InputError(f"at needs a value for each parameter that varies, and lacks {', '.join(lacking)}.")
    for name, scattered in exploration.ranges.items():
        if places[name].dtype.kind not in "iuf":
            places[name] = as_numbers(places[name], name)
        if (empty := places[name].isna()).any():
            raise InputError(f"at has no {name} in row {empty.idxmax()}.")
        if scattered.whole and (fractions := places[name] % 1 > 0).any():
            raise InputError(f"{name} takes whole numbers, and {places[name][fractions].iloc[0]:g} is not one.")
    return places.reset_index(drop=True)
