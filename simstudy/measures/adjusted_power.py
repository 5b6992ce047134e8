"""Power at the critical value that gives a test exactly its nominal size in a null cell.

It is the height at α of the curve of power against size, as in Lloyd (2005), Journal of Statistical Computation and
Simulation 75. Between the null cell's p-values that curve is joined by lines, which randomises a discrete test.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.measures import statistic
from simstudy.measures.groups import UNATTEMPTED, Grouped
from simstudy.measures.intervals import two_sided_p_values
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Column, Matrix, Ranked, Statistic, count
from simstudy.tables import cell_key, cell_text

_OWN = "p-value to adjust"
_NULL = "p-value in the null cell"

_Key = tuple[object, ...]


def adjusted_power(r: Replications) -> Statistic:
    """Its error has two parts: the share that reject, and the critical value, times the slope of the curve.

    Both are sums over replications, so the MCSE allows for random numbers that the two cells share.
    """
    unknown = np.broadcast_to(np.nan, r.used.shape)
    own = np.where(r.used, r.columns.get(_OWN, unknown), np.nan)
    null = Ranked(r.columns.get(_NULL, unknown))
    alpha = np.full(len(own), r.alpha)
    reach = 1.96 * np.sqrt(alpha * (1 - alpha) / null.sizes)
    low, high = np.maximum(alpha - reach, 0.0), np.minimum(alpha + reach, 1.0)
    below, power, above = (statistic.mean(_rejects(own, null, size)) for size in (low, alpha, high))
    size = statistic.mean(_rejects(null.values, null, alpha))
    return power - size.mapped(np.zeros(len(own)), (above.value - below.value) / (high - low))


def _rejects(p_values: Matrix, null: Ranked, size: Column) -> Matrix:
    """The chance of rejecting at each p-value, for the test that has exactly this size on the null cell's."""
    wanted = np.nan_to_num(size * null.sizes).round(9)
    critical = null.at(np.ceil(wanted) - 1)[:, None]
    chance = (wanted - count(null.values < critical)) / count(null.values == critical)
    rejects = (p_values < critical) + (p_values == critical) * chance[:, None]
    return np.where(np.isnan(p_values), np.nan, rejects)


class NullCells:
    """The p-values of the cells that ``null_cell`` points to."""

    def __init__(self, parts: Iterable[Grouped], null_cell: Mapping[str, object], null: float) -> None:
        self.null = null
        self.groups: dict[_Key, tuple[Matrix | None, Column]] = {}
        met: dict[str, dict[str, None]] = {}
        for part in parts:
            self.values = {_parameter(part.keys, name): cell_key(value) for name, value in null_cell.items()}
            for name in self.values:
                met[name] = met.get(name, {}) | dict.fromkeys(map(cell_text, part.keys[name].unique().tolist()))
            for group, (key, null_key) in enumerate(
                zip(_keys(part.keys, {}), _keys(part.keys, self.values), strict=True)
            ):
                if key == null_key:
                    rows = part.rows(np.array([group]))
                    numbers = rows.get("replication")
                    self.groups[key] = None if numbers is None else numbers.copy(), p_values_of(rows, null)
        if not self.groups:
            known = "; ".join(f"{name} takes {', '.join(list(values)[:20])}" for name, values in met.items())
            raise InputError(f"null_cell matches no cell: {known}.")

    def beside(self, grouped: Grouped) -> Grouped:
        """With each group's own p-values, and its null cell's, matched by replication.

        A replication that only the null cell has becomes a row that was not attempted.
        """
        pieces = []
        for group, key in enumerate(_keys(grouped.keys, self.values)):
            rows = grouped.rows(np.array([group]))
            size = int(grouped.counts[group])
            rows |= {_OWN: p_values_of(rows, self.null), UNATTEMPTED: np.zeros(size)}
            numbers, p_values = self.groups.get(key, (rows.get("replication"), np.full(size, np.nan)))
            if numbers is not None and np.array_equal(numbers, rows["replication"]):
                pieces.append(rows | {_NULL: p_values})
                continue
            own = pd.DataFrame(rows)
            if numbers is None:  # Without numbers the two cells count as independent.
                joined = pd.concat([own, pd.DataFrame({_NULL: p_values})])
            else:
                joined = own.merge(pd.DataFrame({"replication": numbers, _NULL: p_values}), "outer", "replication")
            pieces.append({str(name): c.to_numpy() for name, c in joined.fillna({UNATTEMPTED: 1.0}).items()})
        counts = np.array([len(piece[_NULL]) for piece in pieces])
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        return replace(grouped, counts=counts, starts=np.cumsum(counts) - counts, columns=columns, order=None)


def _parameter(keys: pd.DataFrame, name: str) -> str:
    parameters = list(keys.columns[:-2])
    for spelling in (name, name.removeprefix("scenario."), f"scenario.{name}"):
        if spelling in parameters:
            return spelling
    raise InputError(f"null_cell names '{name}', which is no parameter. {nearest(name, parameters)}")


def _keys(keys: pd.DataFrame, changes: Mapping[str, object]) -> list[_Key]:
    columns = [
        [changes[name]] * len(keys) if name in changes else list(map(cell_key, keys[name].tolist())) for name in keys
    ]
    return list(zip(*columns, strict=True))


def p_values_of(rows: Mapping[str, Matrix], null: float) -> Column:
    """A group's own, or those of its t test. Limits or a decision of its own stand for a test that has none."""
    given = {name: column for name, column in rows.items() if not np.isnan(column).all()}
    if "p_value" in given:
        failed = ~np.isfinite(given["estimate"]) if "estimate" in given and "reject" not in given else False
        return np.where(failed, np.nan, given["p_value"])
    if {"estimate", "se"} <= given.keys() and not given.keys() & {"lower", "upper", "reject"}:
        with np.errstate(all="ignore"):
            return np.asarray(two_sided_p_values((given["estimate"] - null) / given["se"], given.get("df", np.nan)))
    return np.full(len(next(iter(rows.values()))), np.nan)
