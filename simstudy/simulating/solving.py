"""The value of a parameter at which a measure reaches a target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import Estimators, InputError, StudySource, nearest
from simstudy.engine.blocks import Block
from simstudy.engine.execution import Execution
from simstudy.engine.progress import Progress
from simstudy.measures.catalogue import find_measure
from simstudy.measures.crossing import Crossing, bracket, locate
from simstudy.measures.statistic import Floats
from simstudy.report.factors import vector_columns
from simstudy.simulating.precision import find_measure_of_a_cell
from simstudy.simulating.publishing import CELL, summarize_cells
from simstudy.simulating.requests import resolve
from simstudy.store.journal import Journal
from simstudy.store.recorder import Recorder
from simstudy.study.model import Cell, Study
from simstudy.study.signature import conform
from simstudy.study.values import digest

_SCOUTS, _FINAL_POINTS = 7, 12
_MOST_STAGES = 8


@dataclass
class _Search:
    """For one estimator, in one cell of the other parameters."""

    cell: int
    estimator: str
    low: float
    high: float
    final: bool = False
    done: bool = False
    estimand: str = ""
    crossing: Crossing | None = None
    note: str = ""
    fits: int = 0
    failures: int = 0
    points: list[float] = field(default_factory=list)


def solve(
    study: StudySource,
    estimators: Estimators | None = None,
    *,
    parameter: str,
    between: Sequence[float],
    measure: str,
    target: float,
    estimand: str | None = None,
    whole: bool | None = None,
    progress: bool = True,
    **arguments: Any,
) -> pd.DataFrame:
    """Find the value of a parameter at which a measure reaches a target, such as the sample size for 80% power.

    A few rounds of 7 points narrow the range. Then 12 fresh points there are fitted by a quadratic, so the narrowing
    cannot bias the result. Each point has ``replications``.

    Parameters
    ----------
    study, estimators
        As for :func:`simstudy.run`.
    parameter
        The scenario's parameter to vary.
    between
        The lowest and highest value to try.
    measure, target
        The measure's name, and the value that it should reach.
    estimand
        The one to judge, if there are several.
    whole
        Whether the parameter takes whole numbers only. By default, ``between`` and the parameter's default tell.
    progress
        Whether to show progress on standard error.
    **arguments
        The other arguments of :func:`simstudy.run`, except ``output``, ``shard`` and ``precision``.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator and each cell of the other parameters. ``lower`` and ``upper`` bound the Monte Carlo
        error of ``value``.

    Examples
    --------
    The SD of a mean is 1/√n, so it is 0.2 at n = 25.

    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> found = simstudy.solve(
    ...     normal, [average], parameter="n", between=[10, 60], measure="model_se", target=0.2, progress=False
    ... )
    >>> bool(23 <= found["value"].item() <= 27)
    True
    """
    parameter = parameter.removeprefix("scenario.")
    target = conform(target, float, "target")
    if parameter.startswith("estimators."):
        raise InputError("solve varies a scenario parameter. An estimator can read one through its cell argument.")
    if len(between) != 2 or not conform(between[0], float, "between") < conform(between[1], float, "between"):
        raise InputError("between must be two numbers, the lower first.")
    measure = find_measure_of_a_cell(measure).name
    if find_measure(measure).is_share and not 0 < target < 1:
        raise InputError(f"{measure} is a proportion, so its target must lie between 0 and 1.")
    arguments["grid"] = {**arguments.get("grid", {}), parameter: list(between)}
    ends = resolve(study, estimators, **arguments)
    if ends.settings.output or ends.settings.shard or ends.design.precision:
        raise InputError("solve stores nothing and chooses its own cells: leave out output, shard and precision.")
    low, high = ends.axes[parameter]
    if whole is None:
        default = ends.defaults.get(parameter)
        whole = type(low) is type(high) is int and not isinstance(default, float) and high - low > 1
    solver = _Solver(ends, parameter, measure, target, estimand, whole, Progress("solve", progress))
    cells = [position for position, cell in enumerate(ends.design.cells) if cell[parameter] == low]
    searches = [_Search(cell, label, low, high) for cell in cells for label in ends.design.estimator_keys]
    for stage in range(_MOST_STAGES + 1):
        solver.advance([search for search in searches if not search.done], stage)
    if not any(search.crossing for search in searches):
        raise InputError(searches[0].note)
    return pd.DataFrame([solver.row(search) for search in searches])


@dataclass
class _Solver:
    study: Study
    parameter: str
    measure: str
    target: float
    estimand: str | None
    whole: bool
    progress: Progress
    caveats: dict[str, set[str]] = field(default_factory=dict)  # by estimator

    def advance(self, searches: list[_Search], stage: int) -> None:
        if not searches:
            return
        for search in searches:
            search.final |= stage == _MOST_STAGES
            search.points = self._points(search)
        for search, rows in zip(searches, self._simulate(searches, stage), strict=True):
            rows = self._one_estimand(search, rows)
            search.fits, search.failures = (
                search.fits + rows["replications"].sum(),
                search.failures + rows["failures"].sum(),
            )
            rows = rows[np.isfinite(rows[self.measure]) & np.isfinite(rows[f"{self.measure}_mcse"])]
            x = rows["x"].to_numpy(float)
            gap = rows[self.measure].to_numpy() - self.target
            mcse = rows[f"{self.measure}_mcse"].to_numpy()
            if len(np.unique(x)) < 2:
                search.done, search.note = (
                    True,
                    f"{search.estimator} gives no {self.measure}: it needs {find_measure(self.measure).needs}.",
                )
            elif search.final:
                search.done, search.crossing = True, locate(x, gap, mcse, self.study.design.level)
                search.note = (
                    "" if search.crossing else f"{self.measure} only comes near {self.target:g} in this range."
                )
            else:
                self._narrow(search, x, gap, mcse, stage)

    def row(self, search: _Search) -> dict[str, object]:
        cell = {name: value for name, value in self.study.design.cells[search.cell].items() if name != self.parameter}
        crossing = search.crossing or Crossing(np.nan, np.nan, np.nan)
        if search.crossing and np.isinf([crossing.lower, crossing.upper]).any():
            search.note = "The curve is too flat for a finite interval. Use more replications or a wider range."
        row = {
            "estimator": search.estimator,
            "estimand": search.estimand,
            "parameter": self.parameter,
            **vars(crossing),
        }
        note = " ".join(
            [search.note, *(f"Caveat: {text}." for text in sorted(self.caveats.get(search.estimator, ())))]
        ).strip()
        row |= {"fits": search.fits, "failures": search.failures, "note": note}
        return {f"scenario.{name}" if name in row else name: value for name, value in cell.items()} | row

    def _narrow(self, search: _Search, x: Floats, gap: Floats, mcse: Floats, stage: int) -> None:
        found = bracket(x, gap, mcse)
        if found is None and stage == 0:
            ends = [f"{gap[i] + self.target:.3g} at {self.parameter}={x[i]:g}" for i in (0, -1)]
            search.done, search.note = (
                True,
                f"{self.measure} does not reach {self.target:g}: it is {' and '.join(ends)}.",
            )
            return
        low, high = found or (search.low, search.high)
        # Once noise sets the width, a further round would not narrow it.
        search.final = high - low > 0.55 * (search.high - search.low) or (self.whole and high - low <= 3)
        search.final &= not self._spans_decades(low, high)
        search.low, search.high = low, high

    def _points(self, search: _Search) -> list[float]:
        spacing = np.geomspace if self._spans_decades(search.low, search.high) else np.linspace
        points = spacing(search.low, search.high, _FINAL_POINTS if search.final else _SCOUTS)
        return [round(point) if self.whole else point for point in points.tolist()]

    def _spans_decades(self, low: float, high: float) -> bool:
        return 0 < 10 * low < high

    def _simulate(self, searches: list[_Search], stage: int) -> list[pd.DataFrame]:
        """Each search's measures at its points, every point on a stream of its own."""
        program, design = self.study.program, self.study.design
        visits = [(number, search, x) for number, search in enumerate(searches) for x in search.points]
        cells = [self._cell(program.cells[search.cell], x, [stage, k]) for k, (_, search, x) in enumerate(visits)]
        described = [design.cells[search.cell] | {self.parameter: x} for _, search, x in visits]
        design = replace(design, cells=described, cell_keys=[cell.stream for cell in cells])
        journal = Journal()
        count = design.replications
        dependencies = replace(self.study.dependencies, cell_inputs=[])
        settings = replace(self.study.settings, audit=self.study.settings.audit if stage == 0 else False)
        study = replace(self.study, program=replace(program, cells=cells), design=design, settings=settings)
        with Execution(study, self.progress, in_caller=True) as execution:
            spans = [Block(cell, (search.estimator,), 0, count) for cell, (_, search, _) in enumerate(visits)]
            execution.run([spans], Recorder(journal, design, dependencies, {}))
        for origin in journal.origins.values():
            for label in (label for label, key in design.estimator_keys.items() if key == origin.estimator):
                self.caveats.setdefault(label, set()).update(origin.caveats)
        table = summarize_cells(journal, design, dict.fromkeys(range(len(cells)), count), ["bias", self.measure])
        table = table.assign(
            search=[visits[cell][0] for cell in table[CELL]], x=[visits[cell][2] for cell in table[CELL]]
        )
        return [table[table["search"] == number] for number in range(len(searches))]

    def _cell(self, base: Cell, x: float, point: list[int]) -> Cell:
        cell = replace(base, parameters=base.parameters | {self.parameter: x}, stream=digest([base.stream, *point]))
        prepare = self.study.program.prepare
        if prepare and self.parameter in prepare.parameters:
            return replace(
                cell, prepare_stream=digest([base.prepare_stream, x]), prepare_key=digest([base.prepare_key, x])
            )
        return cell

    def _one_estimand(self, search: _Search, rows: pd.DataFrame) -> pd.DataFrame:
        returned = list(rows["estimand"].unique())
        candidates = rows[vector_columns(rows)["element"].isna()]
        for name in (self.measure, "bias"):
            if candidates[name].notna().any():
                candidates = candidates[candidates[name].notna()]
        with_truth = list(candidates["estimand"].unique())
        if self.estimand is None and len(with_truth) > 1 and find_measure(self.measure).of != "fit":
            raise InputError(
                f"{search.estimator} has several estimands. Choose with estimand=: {', '.join(with_truth)}."
            )
        search.estimand = search.estimand or self.estimand or next(iter(with_truth), "")
        if search.estimand not in returned:
            raise InputError(
                f"{search.estimator} does not return '{search.estimand}'. {nearest(search.estimand, returned)}"
            )
        return rows[rows["estimand"] == search.estimand]
