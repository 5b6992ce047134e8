"""Questions about a whole design: what drives a measure, and where it keeps within limits."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.columns import key_columns, own_column, varying
from simstudy.measures.fields import Field
from simstudy.measures.limits import Limit, judge
from simstudy.measures.noise import Noise
from simstudy.measures.options import Options
from simstudy.ranges import Range

if TYPE_CHECKING:
    from simstudy.measures.models.space import Space
    from simstudy.measures.variation import Shares

MODELLED = "modelled"
SHARE_COLUMNS = ("measure", "estimator", "estimand", "term", "share", "share_mcse", "sd", "notes")
_FEWEST_SCATTERED_VALUES = 21


@dataclass(frozen=True)
class Exploration:
    """A grid is judged by its cells, and ranges by models."""

    summary: pd.DataFrame  # the selected rows
    noise: Noise
    options: Options
    ranges: Mapping[str, Range]
    held: Mapping[str, float]  # the parameters with a range that are held at one value
    open_space: Callable[[], "Space"]  # It imports SciPy's optimisers, which is slow.
    _fields: dict[str, list[tuple[Field, Field | None]]] = field(default_factory=dict)
    _shares: dict[str, list["Shares"]] = field(default_factory=dict)  # A report asks for them several times.

    @functools.cached_property
    def space(self) -> "Space":
        return self.open_space()

    @functools.cached_property
    def groups(self) -> pd.DataFrame:
        """The selected ones of the space's."""
        everyone = self.space.groups
        chosen = pd.MultiIndex.from_frame(self.summary[list(everyone)].drop_duplicates().astype(str))
        return everyone[pd.MultiIndex.from_frame(everyone.astype(str)).isin(chosen)]

    def of_estimands(self, names: Sequence[str]) -> "Exploration":
        kept = self.summary["estimand"].isin(names)
        return self if kept.all() else replace(self, summary=self.summary[kept], _fields={}, _shares={})

    def usual(self) -> list[str]:
        """The measures to explain when the caller names none."""
        size = own_column(self.summary, "size")
        for names in (["bias", "coverage"], ["mean_estimate"], [size, "power"]):
            if found := [name for name in names if name and self.summary[name].notna().any()]:
                return found
        return ["failure_rate"]

    def explained(self, columns: Sequence[str]) -> list[str]:
        """With a reference, it is each measure's difference from the reference's that is explained."""
        names = columns or self.usual()
        if self.options.reference is None:
            return list(names)
        return list(
            dict.fromkeys(name if f"{name}_difference" not in self.summary else f"{name}_difference" for name in names)
        )

    def groups_with(self, columns: Sequence[str]) -> pd.DataFrame:
        """The selected groups that have any of these measures."""
        return self.groups[[any(self.space.has(group, column) for column in columns) for group in self.groups.index]]

    def shares(self, columns: Sequence[str]) -> pd.DataFrame:
        from simstudy.measures.variation import shares_of

        rows = []
        for column in columns:
            fields = [one for one, _ in self.fields(column)]
            if column not in self._shares:
                self._shares[column] = list(map(shares_of, fields))
            for one, found in zip(fields, self._shares[column], strict=True):
                about = column, one.estimator, one.estimand
                terms = zip(found.terms, found.shares, found.mcses, strict=True)
                rows += [(*about, *term, found.sd, _marked(one, found.note)) for term in terms]
        return pd.DataFrame(rows, columns=SHARE_COLUMNS)

    def limits(self, column: str, limit: Limit) -> pd.DataFrame:
        rows = []
        for one, corners in self.fields(column):
            about = {"measure": column, "estimator": one.estimator, "estimand": one.estimand}
            about_limit = {"lowest": limit[0], "highest": limit[1]}
            verdict = vars(judge(one, limit, corners))
            lacking = "where it has no value, it does not meet the limit" if np.isnan(one.values).any() else ""
            notes = _marked(one, one.note, lacking if np.isfinite(verdict["share"]) else "")
            rows.append(about | about_limit | verdict | {"notes": notes})
        return pd.DataFrame(rows)

    def fields(self, column: str) -> list[tuple[Field, Field | None]]:
        """For each estimator and estimand that has the measure; with the corners of any ranges."""
        if column not in self._fields:
            if self.ranges:
                from simstudy.measures.models.evaluation import fields

                found = fields(self.space, self.groups_with([column]), column, self.held)
            else:
                found = self._of_cells(column)
            self._fields[column] = list(found)
        return self._fields[column]

    def _of_cells(self, column: str) -> Iterator[tuple[Field, None]]:
        parameters = key_columns(self.summary)[:-2]
        for (estimator, estimand), rows in self.summary.groupby(["estimator", "estimand"], sort=False):
            if column == own_column(rows, "size"):  # It applies only where the null holds.
                rows = rows[rows[column].notna()]
            lacking = int((~np.isfinite(rows[column])).sum())
            if lacking == len(rows) or (column.endswith("_difference") and estimator == self.options.reference):
                continue
            factors = varying(rows, parameters)
            yield (
                Field(
                    str(estimator),
                    str(estimand),
                    rows[factors],
                    rows[column].to_numpy(float),
                    self.noise.draws(rows, column),
                    fixed={name: rows[name].iloc[:1].tolist()[0] for name in parameters if name not in factors},
                    bounds=(0, 1) if (known := bundled_measure(column)) and known.is_share else (-np.inf, np.inf),
                    note=f"{lacking:,} of {len(rows):,} cells have no finite value" if lacking else "",
                ),
                None,
            )


def scattered_ranges(summary: pd.DataFrame) -> dict[str, Range]:
    """Of a design that states none: the numbers that take many values, far from all their combinations."""
    parameters = key_columns(summary)[:-2]
    many = {
        name: column
        for name, column in summary[parameters].items()
        if column.dtype.kind in "iuf" and np.isfinite(column).all() and column.nunique() >= _FEWEST_SCATTERED_VALUES
    }
    if len(many) < 2:
        return {}
    points = pd.DataFrame(many).drop_duplicates()
    # Parameters that only change together, as n and 1/n do, make a line and fill no space.
    are_tied = (points.corr("spearman").abs().to_numpy()[np.triu_indices(len(many), 1)] > 0.95).any()
    if are_tied or len(points) > points.nunique().astype(float).prod() / 10:
        return {}
    ranges = {}
    for name, column in points.items():
        low, high = float(column.min()), float(column.max())
        is_log = low > 0 and abs(np.log(column.median()) - np.log(low * high) / 2) < abs(
            np.log(column.median()) - np.log((low + high) / 2)
        )
        ranges[str(name)] = Range(low, high, bool(is_log and high > 3 * low), bool((column % 1 == 0).all()))
    return ranges


def _marked(one: Field, *notes: str) -> str:
    return "; ".join(filter(None, [MODELLED * one.is_modelled, *notes]))
