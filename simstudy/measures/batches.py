"""The measures of one batch of groups, and what its elements add to their vectors."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from simstudy.contract import InputError
from simstudy.measures import screening, selection
from simstudy.measures.adjusted_power import adjusted_power
from simstudy.measures.averages import Sums, sum_over_elements
from simstudy.measures.catalogue import Measure
from simstudy.measures.extras import in_all_of_unit, reference_rows
from simstudy.measures.groups import Grouped
from simstudy.measures.notes import left_the_textbook
from simstudy.measures.options import Options
from simstudy.measures.replications import MixesGroups, Replications
from simstudy.measures.selection import Counts
from simstudy.measures.statistic import Integers, Matrix, Statistic, count

LARGE = 500_000  # replications in a group
# The textbook MCSE stands unless the robust one differs from it by 2.5 of its own SEs. That SE is
# √(24/n)/4 of its size for normal estimates, since it is in effect an estimate of their kurtosis.
_NORMAL_TOLERANCE = 2.5 * 24**0.5 / 4

# Which of a vector's elements a row is about, and the ending of that row's name.
ALL, NULL, NON_NULL = "", " (null)", " (non-null)"
# A measure on all its replications, on those that it shares with the reference, and the reference's on those.
ALONE, PAIRED, REFERENCE = "alone", "paired", "reference"
COUNTS = "\0counts"
DECISIONS = ("", "interval", "p_value", "reject")  # what a group's decisions come from; a later one has priority


class Share(NamedTuple):
    """What some elements add to the sums of their vectors."""

    subset: str
    side: str
    name: str  # a measure's, or COUNTS
    vectors: Integers
    sums: Sums | Counts


@dataclass
class Measured:
    table: dict[str, Matrix]
    remarks: dict[str, Matrix]
    shares: list[Share] = field(default_factory=list)

    def add(self, other: "Measured") -> None:
        self.table |= other.table
        self.remarks |= other.remarks


class _Sides(NamedTuple):
    """Row by row: a group, and with a reference the two on the replications that both attempted, and both can use."""

    alone: Replications
    attempted: Sequence[Replications] = ()
    used: Sequence[Replications] = ()

    def rows(self, rows: slice | Integers, is_vector: bool = False, among: Matrix | None = None) -> "_Sides":
        def part(r: Replications) -> Replications:
            r = replace(r.rows(rows), is_vector=is_vector)
            return r if among is None else r.among(among[rows])

        return _Sides(part(self.alone), list(map(part, self.attempted)), list(map(part, self.used)))

    def of(self, measure: Measure, options: Options) -> dict[str, Replications]:
        # A copy forgets what was computed on it. Sharing that between measures is quicker, but takes memory.
        alone = replace(self.alone) if self.alone.used.size > LARGE else self.alone
        pair = self.attempted if measure.counts_failures and options.failures == "miss" else self.used
        return {ALONE: alone, **dict(zip((PAIRED, REFERENCE), pair, strict=False))}


def measure_scalars(grouped: Grouped, groups: Integers, options: Options) -> Measured:
    sides, measured = _screen(grouped, groups, options, None)
    for measure in options.measures:
        if measure.of != "estimand":
            continue
        try:
            each = sides.of(measure, options)
            found = {side: _compute(measure, r) for side, r in each.items()}
            if measure.is_own:
                _refuse_mixing(measure, sides.alone, found[ALONE])
        except MixesGroups:
            if grouped.elements is not None:  # It is meant for the vectors.
                continue
            raise InputError(
                f"The measure '{measure.name}' combines the rows of its matrices, which here are different cells, "
                "estimators and estimands. To work across estimands, return them as one vector."
            ) from None
        measured.add(_columns(measure, found, options, each[ALONE]))
        if measure.compute is adjusted_power:
            lacking = np.isnan(found[ALONE].value) & (sides.alone.n > 0)
            measured.remarks["no p-values in it or in its null cell, so no adjusted power"] = lacking
    return measured


def measure_elements(grouped: Grouped, groups: Integers, options: Options, vectors: Integers, width: int) -> Measured:
    """``vectors`` numbers each group's vector, and is in order."""
    sides, measured = _screen(grouped, groups, options, width)
    _add_elements(measured, ALL, sides, vectors, options)
    if not options.elements:
        r = sides.alone
        for subset, among in ((NULL, r.is_null), (NON_NULL, ~r.is_null & ~np.isnan(r.truth))):
            if len(rows := np.flatnonzero((among & r.attempted).any(axis=1))):
                _add_elements(measured, subset, sides.rows(rows, among=among), vectors[rows], options)
    return measured


def statistic_columns(name: str, found: dict[str, Statistic]) -> dict[str, Matrix]:
    """A measure and its MCSE, and the same of its difference from the reference's."""
    statistics = {name: found[ALONE]}
    if PAIRED in found:
        statistics[f"{name}_difference"] = found[PAIRED] - found[REFERENCE]
    return {key: part for name, s in statistics.items() for key, part in ((name, s.value), (f"{name}_mcse", s.mcse))}


def _screen(grouped: Grouped, groups: Integers, options: Options, width: int | None) -> tuple[_Sides, Measured]:
    """The replications to use, and their counts and comparisons."""
    screened = screening.screen(*grouped.matrices(groups, options.aligns, width), options)
    r = screened.replications
    if r.used.size > LARGE:
        r = replace(r)
        screened = replace(screened, replications=r)
    if options.failures == "common":
        r = r.keeping(in_all_of_unit(r.used, grouped.units[groups]))
    table = {
        "replications": count(r.attempted),
        "failures": count(r.failed),
        "used": r.n,
        "outliers": screened.outliers,
    }
    sides, compared = _Sides(r), Measured(table, {})
    if (references := reference_rows(grouped, groups, options.reference)) is not None:
        both = r.attempted & r.attempted[references] & (references >= 0)[:, None]
        attempted = [r.among(both), r.rows(references).among(both)]
        sides = _Sides(r, attempted, [side.keeping(attempted[0].used & attempted[1].used) for side in attempted])
        table["pairs"] = sides.used[0].n
        for measure in options.comparisons:
            compared.add(_columns(measure, {ALONE: measure.compute(*sides.used)}, options, *sides.used))
        is_other = references != np.arange(len(groups))
        compared.remarks = {text: flags & is_other for text, flags in compared.remarks.items()}
    forgetful = replace(r) if r.used.size > LARGE else r
    table["intervals"] = count(forgetful.used & forgetful.judged)
    table["decision"] = np.select(
        [r.has("reject"), r.has("p_value"), r.has("se") | r.has("lower") | r.has("upper")], [3, 2, 1]
    )
    return sides, Measured(
        table, screening.remarks(screened, forgetful, options, table.get("pairs")) | compared.remarks
    )


def _add_elements(measured: Measured, subset: str, sides: _Sides, vectors: Integers, options: Options) -> None:
    numbers, starts = np.unique(vectors, return_index=True)
    spans = list(itertools.starmap(slice, itertools.pairwise([*starts.tolist(), len(vectors)])))
    for side, r in zip((ALONE, PAIRED, REFERENCE), (sides.alone, *sides.used), strict=False):
        counts = [np.array([events[rows].sum(axis=0) for rows in spans]) for events in selection.events(r)]
        measured.shares.append(Share(subset, side, COUNTS, numbers, Counts(*counts)))
        if options.comparisons and side != ALONE:
            for name in ("mse", "variance"):
                sums = sum_over_elements(getattr(r, name), spans)
                measured.shares.append(Share(subset, side, f"\0{name}", numbers, sums))
    for measure in (measure for measure in options.measures if measure.of == "estimand"):
        for rows, part, owners, parts in _portions(measure, subset, sides, numbers, spans):
            each = part.of(measure, options)
            try:
                found = {side: _compute(measure, r) for side, r in each.items()}
            except MixesGroups:  # A measure across elements is given for the whole vector alone.
                continue
            is_across = len(found[ALONE].value) < len(part.alone.used)
            for side, elements in found.items():
                sums = sum_over_elements(elements, [slice(0, 1)] if is_across else parts)
                measured.shares.append(Share(subset, side, measure.name, owners, sums))
            if subset == ALL and options.elements and not is_across:
                own = _columns(measure, found, options, each[ALONE])
                for name, column in own.table.items():
                    measured.table.setdefault(name, np.full(len(vectors), np.nan))[rows] = column
                measured.remarks |= own.remarks  # Only bundled measures have any, and those see all the rows at once.


def _portions(
    measure: Measure, subset: str, sides: _Sides, numbers: Integers, spans: list[slice]
) -> Iterator[tuple[slice, _Sides, Integers, list[slice]]]:
    """The rows to compute a measure on at once, with their vectors. A user's measure sees one vector at a time."""
    if not measure.is_own:
        yield slice(None), sides, numbers, spans
        return
    for position, rows in enumerate(spans):
        vector = sides.rows(rows, is_vector=subset == ALL)
        yield rows, vector, numbers[position : position + 1], [slice(0, rows.stop - rows.start)]


def _compute(measure: Measure, r: Replications) -> Statistic:
    statistic = measure.compute(r)
    if not isinstance(statistic, Statistic):
        raise InputError(
            f"The measure '{measure.name}' must be made from r.mean(), r.share() or r.quantile(), which carry its "
            f"Monte Carlo SE. It returned {type(statistic).__name__}."
        )
    return statistic


def _refuse_mixing(measure: Measure, r: Replications, together: Statistic) -> None:
    """A group's value must be the same when it is computed alone."""
    for row in {0, len(r.used) - 1} if len(r.used) > 1 else ():
        alone = _compute(measure, r.rows(slice(row, row + 1))).value[0]
        noise = 1e-9 * np.nan_to_num(together.mcse[row], posinf=0.0)
        if not np.isclose(alone, together.value[row], rtol=1e-6, atol=noise, equal_nan=True):
            raise MixesGroups


def _columns(measure: Measure, found: dict[str, Statistic], options: Options, *r: Replications) -> Measured:
    measured = Measured(statistic_columns(measure.name, found), {})
    if measure.normal_mcse and options.mcse != "robust":
        mcse = measured.table[f"{measure.name}_mcse"]
        normal = measure.normal_mcse(*r)
        close = np.abs(np.log(mcse / normal)) < _NORMAL_TOLERANCE / np.sqrt(found[ALONE].sizes)
        is_textbook = (close | (options.mcse == "normal")) & ~np.isnan(mcse)
        measured.table[f"{measure.name}_mcse"] = np.where(is_textbook, normal, mcse)
        measured.remarks[left_the_textbook(measure.name)] = ~is_textbook & (mcse > 0)
    return measured
