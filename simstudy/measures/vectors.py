"""The rows of a summary that are about whole vectors."""

from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace

import numpy as np
import pandas as pd

from simstudy.measures import selection
from simstudy.measures.averages import Sums
from simstudy.measures.batches import ALL, ALONE, COUNTS, NON_NULL, NULL, PAIRED, REFERENCE, Share, statistic_columns
from simstudy.measures.groups import Grouped, numbered
from simstudy.measures.options import Options
from simstudy.measures.screening import AFTER_SELECTION
from simstudy.measures.selection import Counts
from simstudy.measures.statistic import Integers, Matrix, Statistic, count


class Vectors:
    """Each estimator's vectors in each cell, and the sums over their elements so far."""

    def __init__(self, grouped: Grouped) -> None:
        assert grouped.elements is not None
        self.groups = np.flatnonzero(grouped.in_vector)
        keys = grouped.keys.reset_index(drop=True).assign(estimand=grouped.elements["vector"])
        self.of_group = np.full(len(keys), -1)
        self.of_group[self.groups] = numbered(keys.iloc[self.groups])
        self.first_groups = self.groups[np.unique(self.of_group[self.groups], return_index=True)[1]]
        self.keys = keys.iloc[self.first_groups]
        self.families = numbered(keys.drop(columns="estimator"))  # All estimators' elements of one vector share one.
        self.width = int(grouped.columns["replication"].max())
        self._sums: dict[tuple[str, str, str], list[Matrix]] = {}

    def add(self, shares: Iterable[Share]) -> None:
        for share in shares:
            key = share.subset, share.side, share.name
            if key not in self._sums:
                self._sums[key] = [np.zeros((len(self.keys), *part.shape[1:]), part.dtype) for part in share.sums]
            for total, part in zip(self._sums[key], share.sums, strict=True):
                total[share.vectors] += part

    def rows(
        self, options: Options, of_elements: Mapping[str, Matrix], remarks: Mapping[str, Matrix]
    ) -> Iterator[tuple[pd.DataFrame, Integers, dict[str, Matrix], dict[str, Matrix]]]:
        """The keys, first groups, measures and remarks of the wholes, and then of any null and non-null parts."""
        decision = np.zeros(len(self.keys), int)
        np.maximum.at(decision, self.of_group[self.groups], of_elements["decision"][self.groups])
        whole = self._table(ALL, options) | {"outliers": self._total(of_elements["outliers"]), "decision": decision}
        sizes = np.bincount(self.of_group[self.groups])
        said = {text: self._total(x) == sizes if x.dtype == bool else self._total(x) for text, x in remarks.items()}
        if AFTER_SELECTION in said:
            said[AFTER_SELECTION] = np.where(said[AFTER_SELECTION] > 0, whole["intervals"], 0)
        some_failed = self._counts(ALL, ALONE)
        partly = count((some_failed.used > 0) & ~some_failed.complete)
        said["with some elements left out count only in the averages over elements"] = partly
        yield self.keys, self.first_groups, whole, said

        if all((subset, ALONE, COUNTS) in self._sums for subset in (NULL, NON_NULL)):
            tables = {subset: self._table(subset, options) | {"decision": decision} for subset in (NULL, NON_NULL)}
            both = (tables[NULL]["replications"] > 0) & (tables[NON_NULL]["replications"] > 0)
            for subset, table in tables.items():
                keys = self.keys[both].assign(estimand=self.keys["estimand"][both] + subset)
                table = {name: column[both] for name, column in table.items()}
                yield keys, self.first_groups[both], table | {"outliers": np.zeros(len(keys), int)}, {}

    def _total(self, of_groups: Matrix) -> Integers:
        return np.bincount(self.of_group[self.groups], of_groups[self.groups]).astype(np.int64)

    def _counts(self, subset: str, side: str) -> Counts:
        return Counts(*self._sums[subset, side, COUNTS])

    def _average(self, subset: str, side: str, name: str) -> Statistic:
        return Sums(*self._sums[subset, side, name]).average()

    def _table(self, subset: str, options: Options) -> dict[str, Matrix]:
        sides = (ALONE,) if options.reference is None else (ALONE, PAIRED, REFERENCE)
        counts = {side: self._counts(subset, side) for side in sides}
        table = {
            "replications": count(counts[ALONE].attempted > 0),
            "failures": count(counts[ALONE].failed > 0),
            "used": count(counts[ALONE].complete),
            "intervals": counts[ALONE].intervals.sum(axis=1),
        }
        if PAIRED in counts:
            table["pairs"] = count(counts[PAIRED].complete)
        for measure in options.measures:
            if measure.name == "failure_rate":
                found = {side: selection.failure_rate(own) for side, own in counts.items()}
            elif measure.of == "vector" and subset == ALL:
                found = {side: measure.compute(own) for side, own in counts.items()}
            elif (subset, ALONE, measure.name) in self._sums:
                found = {side: self._average(subset, side, measure.name) for side in sides}
            else:
                continue
            table |= statistic_columns(measure.name, found)
        # A comparison is a ratio of the averages, since one element's ratio may be 0/0.
        for measure in options.comparisons:
            pair = [
                SimpleNamespace(**{name: self._average(subset, side, f"\0{name}") for name in ("mse", "variance")})
                for side in (PAIRED, REFERENCE)
            ]
            table |= statistic_columns(measure.name, {ALONE: measure.compute(*pair)})
        return table
