"""A study's models at the places that are asked for: the rows of a table, or points that fill the ranges."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.columns import varying
from simstudy.measures.fields import Field
from simstudy.measures.limits import interval
from simstudy.measures.models.space import Modelled, Space
from simstudy.measures.statistic import Floats
from simstudy.ranges import Range, even_positions
from simstudy.tables import cell_key, cell_text

_POINTS_IN_ALL, _FEWEST_POINTS = 8192, 2048
_MOST_RANGES_WITH_CORNERS = 12
_POINTS_AVERAGED = 64
_ROWS_AT_ONCE = 20_000


def positions_of(ranges: Mapping[str, Range], table: Mapping[str, object], count: int) -> Floats:
    """Refuses to extrapolate."""
    columns = []
    for name, scattered in ranges.items():
        values = np.broadcast_to(np.asarray(table[name], float), count)
        slack = 1e-9 * (scattered.high - scattered.low)
        if (outside := ~((values >= scattered.low - slack) & (values <= scattered.high + slack))).any():
            raise InputError(
                f"{name} = {values[outside][0]:g} lies outside its range, {scattered.low:g} to {scattered.high:g}. "
                "A model says nothing there: widen the range, and run the study again."
            )
        columns.append(np.clip(scattered.positions(values), 0, 1))
    return np.column_stack(columns)


def predict(space: Space, groups: pd.DataFrame, columns: Sequence[str], at: pd.DataFrame) -> pd.DataFrame:
    """``at`` has every range, and every grid factor that varies."""
    positions = positions_of(space.ranges, at, len(at))
    of_grid = [name for name in groups.columns[:-2] if name in at]
    wanted = {name: at[name].map(cell_key).to_numpy() for name in of_grid}
    parts = []
    for group, key in zip(groups.index, groups.to_dict("records"), strict=True):
        matching = np.flatnonzero(np.all([np.ones(len(at)), *(wanted[n] == cell_key(key[n]) for n in of_grid)], axis=0))
        for start in range(0, len(matching), _ROWS_AT_ONCE):
            rows = matching[start : start + _ROWS_AT_ONCE]
            part = at.iloc[rows].set_axis(rows).assign(estimator=key["estimator"], estimand=key["estimand"])
            notes = np.full(len(rows), "modelled", object)
            for name in columns:
                if not space.has(group, name):
                    part[[name, f"{name}_lower", f"{name}_upper"]] = np.nan
                    continue
                found = space.at(group, name, positions[rows])
                part[name] = found.values
                part[f"{name}_lower"], part[f"{name}_upper"] = limits_of(found)
                for text, flags in found.notes.items():
                    notes[flags] += f"; {name}: {text}" if len(columns) > 1 else f"; {text}"
            parts.append(part.assign(notes=pd.array(notes, dtype="str")))
    met = np.concatenate([[], *(part.index for part in parts)])
    if len(lacking := np.setdiff1d(np.arange(len(at)), met)):
        cell = ", ".join(f"{name} = {cell_text(at[name].iloc[lacking[0]])}" for name in of_grid)
        raise InputError(f"No cell has {cell}. Only a range has a model between its values.")
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def limits_of(modelled: Modelled) -> tuple[Floats, Floats]:
    lower, upper = interval(modelled.values, modelled.errors)
    return np.clip(lower, *modelled.bounds), np.clip(upper, *modelled.bounds)


def fields(
    space: Space, groups: pd.DataFrame, column: str, held: Mapping[str, float]
) -> Iterator[tuple[Field, Field | None]]:
    """For each estimator and estimand: the measure at even points of the ranges not ``held``, and at their corners."""
    free = {name: scattered for name, scattered in space.ranges.items() if name not in held}
    for _, own in groups.groupby(["estimator", "estimand"], sort=False):
        count = max(_POINTS_IN_ALL >> (len(own) - 1).bit_length(), _FEWEST_POINTS) if free else 1
        even = even_positions(count, np.zeros(max(len(free), 1)))
        corners = np.array(list(itertools.product([0.0, 1.0], repeat=min(len(free), _MOST_RANGES_WITH_CORNERS))))
        has_corners = 0 < len(free) <= _MOST_RANGES_WITH_CORNERS
        yield (
            _field(space, own, column, free, held, even),
            _field(space, own, column, free, held, corners) if has_corners else None,
        )


def _field(
    space: Space, groups: pd.DataFrame, column: str, free: Mapping[str, Range], held: Mapping[str, float], even: Floats
) -> Field:
    values = {name: scattered.values(even[:, axis]) for axis, (name, scattered) in enumerate(free.items())}
    positions = positions_of(space.ranges, {**values, **held}, len(even))
    points = pd.DataFrame(values, range(len(even))).astype({name: int for name, one in free.items() if one.whole})
    found = [space.at(group, column, positions) for group in groups.index]
    of_grid = varying(groups, list(groups.columns[:-2]))
    first = groups.to_dict("records")[0]
    return Field(
        str(first["estimator"]),
        str(first["estimand"]),
        groups[of_grid].merge(points, how="cross"),
        np.concatenate([one.values for one in found]),
        np.concatenate([np.clip(one.values[:, None] + one.errors, *one.bounds) - one.values[:, None] for one in found]),
        fixed={name: first[name] for name in groups.columns[:-2] if name not in of_grid} | dict(held),
        ranges=free,
        bounds=found[0].bounds,
        is_modelled=True,
        varies=any(one.varies for one in found),
        note=notes_over(found),
    )


def averaged_at(
    space: Space, group: int, column: str, values: Mapping[str, Floats | float], averaged: Sequence[str]
) -> Modelled:
    """At some values of the other ranges, the mean over the ``averaged`` ones."""
    count = max(np.size(value) for value in values.values())
    even = even_positions(_POINTS_AVERAGED if averaged else 1, np.full(max(len(averaged), 1), 0.5 / _POINTS_AVERAGED))
    found = []
    for point in even:
        others = {name: space.ranges[name].values(position) for name, position in zip(averaged, point, strict=False)}
        found.append(space.at(group, column, positions_of(space.ranges, {**values, **others}, count)))
    texts = dict.fromkeys(text for one in found for text in one.notes)
    return Modelled(
        np.mean([one.values for one in found], axis=0),
        np.mean([one.errors for one in found], axis=0),
        {text: np.any([one.notes[text] for one in found if text in one.notes], axis=0) for text in texts},
        found[0].bounds,
    )


def notes_over(found: Sequence[Modelled], whole: str = "the space") -> str:
    """Each note, with the share of the places at which it holds."""
    total = sum(len(one.values) for one in found)
    notes = []
    for text in dict.fromkeys(text for one in found for text in one.notes):
        share = sum(int(one.notes[text].sum()) for one in found if text in one.notes) / total
        notes.append(text if share == 1 else f"in {max(share, 0.01):.0%} of {whole} {text}")
    return "; ".join(notes)
