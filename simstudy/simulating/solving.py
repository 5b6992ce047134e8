"""The public ``solve``: its arguments, and its table of answers."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from simstudy.contract import Estimators, InputError, StudySource
from simstudy.measures.root_search import Verdict
from simstudy.simulating.precision import find_measure_of_a_cell
from simstudy.simulating.search_run import SearchProgress, SearchRun, each_warning_once
from simstudy.simulating.search_schedule import Goal, Search
from simstudy.simulating.search_space import resolve_search_space
from simstudy.study.overrides import parse_overrides
from simstudy.study.signature import conform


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

    It scans the range, closes in on the first crossing, and spends most of its fits there. That takes about 40 times
    ``replications`` for each answer.

    Parameters
    ----------
    study, estimators
        As for :func:`simstudy.run`.
    parameter
        The scenario's parameter to vary, or an estimator's option, as ``estimators.NAME.OPTION``.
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
        The other arguments of :func:`simstudy.run`, except ``shard`` and ``precision``. With ``output``, the fits are
        stored there, and the same call resumes.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator and each cell of the other parameters. ``lower`` and ``upper`` bound the Monte Carlo
        error of ``value``, and ``note`` says what else to know about it.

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
    goal = Goal(find_measure_of_a_cell(measure), conform(target, float, "target"), estimand)
    _check(goal, between)
    words = arguments.get("overrides", ())
    arguments["overrides"] = words = [words] if isinstance(words, str) else list(words)
    # A study file's own output is for its run, whose tables a search should not displace.
    stores = "output" in arguments or "output" in parse_overrides(words)
    with each_warning_once():
        space = resolve_search_space(study, estimators, parameter, between, whole, arguments)
        running = SearchRun(space, goal, SearchProgress(space, progress))
        if stores and (output := space.study.settings.output):
            running.in_folder(output)
        else:
            running.fit_in_memory()
    rows = [_row(search, parameter, running.caveats(search)) for search in running.searches]
    if all(math.isnan(row["value"]) for row in rows):
        raise InputError(rows[0]["note"])
    return pd.DataFrame(rows)


def _check(goal: Goal, between: Sequence[float]) -> None:
    is_pair = hasattr(between, "__len__") and not isinstance(between, str) and len(between) == 2
    ends = [conform(end, float, "between") for end in between] if is_pair else []
    if not ends or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError("between must be two numbers, the lower first.")
    if not math.isfinite(goal.target):
        raise InputError("target must be a finite number.")
    if goal.is_proportion and not 0 < goal.target < 1:
        raise InputError(f"{goal.measure.name} is a proportion, so its target must lie between 0 and 1.")


def _row(search: Search, parameter: str, caveats: list[str]) -> dict[str, Any]:
    solution = search.solution
    row = {
        "estimator": search.line.estimator,
        "estimand": search.estimand,
        "parameter": parameter,
        "value": solution.value,
        "lower": solution.lower,
        "upper": solution.upper,
        "fits": sum(search.root.counts.values()),
        "failures": sum(search.failures.values()),
        "note": " ".join([*_notes(search, parameter), *(f"Caveat: {text}." for text in caveats)]),
    }
    return {f"scenario.{name}" if name in row else name: value for name, value in search.line.others.items()} | row


def _notes(search: Search, parameter: str) -> list[str]:
    solution, root, measure = search.solution, search.root, search.goal.measure
    target = f"{search.goal.target:g}"
    values = search.line.values
    if solution.verdict is Verdict.NO_MEASURE:
        return [f"{search.line.estimator} gives no {measure.name}: it needs {measure.needs}."]
    measured = root.measured
    if solution.verdict in (Verdict.NOT_REACHED, Verdict.ONLY_NEAR):
        nearest = min(measured, key=lambda position: abs(root.readings[position].value - root.target))
        *some, last = (
            f"{root.readings[position].value:.3g} at {parameter}={values[position]:g}"
            for position in sorted({measured[0], nearest, measured[-1]})
        )
        verb = "does not reach" if solution.verdict is Verdict.NOT_REACHED else "only comes near"
        return [f"{measure.name} {verb} {target}: it is {', '.join(some)} and {last}."]
    notes = []
    if math.isinf(solution.lower) or math.isinf(solution.upper):
        notes.append("The curve is too flat for a finite interval. Use more replications or a wider range.")
    elif solution.verdict is Verdict.BRACKETED:
        notes.append(f"The limits are the nearest values tried that are surely on each side of {target}.")
    if not values[measured[0]] <= solution.value <= values[measured[-1]]:
        notes.append("The value is extrapolated from the end of the range.")
    if solution.again:
        notes.append("It crosses {} again between {:g} and {:g}.".format(target, *solution.again))
    return notes
