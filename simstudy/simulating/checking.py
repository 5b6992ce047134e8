"""A trial run: does a study work, does it give the same rows twice, and what will it cost?"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import joblib
import numpy as np
import pandas as pd

from simstudy.contract import Estimators, StudySource, block_form
from simstudy.engine.agreement import row_of
from simstudy.engine.audit import CASES, Auditor, Finding, choose_cases, explain, spread_over
from simstudy.engine.backends import Backend
from simstudy.engine.blocks import Block, BlockResult, run_whole
from simstudy.engine.execution import open_backend
from simstudy.engine.fit_columns import OK, SECONDS, Fits
from simstudy.engine.monitors import SAME_DATA, ConstantData, warn_if_no_truth
from simstudy.simulating.requests import resolve
from simstudy.simulating.running import check_before_running
from simstudy.study.design import Design
from simstudy.study.model import Estimator, Study

_TRIED = 3
_TRIED_AS_BLOCK = 16
_POINTS_TRIED = 64
_CELLS_REPEATED = 10
_CHEAP_SECONDS = 0.005  # for each estimator; below this, the first few replications are mostly overhead
_DATA = "\0data"  # an estimator that returns a checksum, to tell the scenario's faults from the others'


@dataclass(frozen=True)
class Check:
    trials: pd.DataFrame  # a row for each estimator
    problems: list[str]
    seconds: float  # projected, for the whole study
    workers: int
    bytes: float
    replication_seconds: float  # the mean over the cells
    scenario_share: float  # of that time; each estimator's is in ``trials``
    engine_share: float


def check(
    study: StudySource,
    estimators: Estimators | None = None,
    *,
    grid: Mapping[str, object] | None = None,
    parameters: Mapping[str, object] | None = None,
    overrides: Iterable[str] = (),
    **settings: object,
) -> Check:
    """Try a few replications of every cell, and project the cost of the whole study. Nothing is written.

    Parameters
    ----------
    study, estimators, grid, parameters, overrides, **settings
        As for :func:`simstudy.run`.

    Returns
    -------
    Check
        ``problems`` lists what is wrong, in words, and ``trials`` has a row for each estimator. ``seconds`` and
        ``bytes`` are the projected computing time on ``workers`` workers, and the space on disk.
        ``replication_seconds`` divides into ``scenario_share``, ``engine_share`` and each estimator's ``share`` in
        ``trials``. Times leave out a first call's imports and compiling.

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> simstudy.check(normal, [average], workers=1).problems
    []
    """
    resolved = resolve(study, estimators, grid=grid, parameters=parameters, overrides=overrides, **settings)
    return check_study(resolved, from_python=True)


def _cells_to_try(design: Design) -> list[int]:
    """Every cell of a grid. With ranges, that would be much of the run, so only each cell's first few points."""
    if not design.ranges:
        return list(range(len(design.cells)))
    by_grid: dict[str, list[int]] = defaultdict(list)
    for position, cell in enumerate(design.cells):
        by_grid[repr([value for name, value in cell.items() if name not in design.ranges])].append(position)
    return [position for points in by_grid.values() for position in points[: max(_POINTS_TRIED // len(by_grid), 4)]]


def check_study(study: Study, from_python: bool = False) -> Check:
    check_before_running(study)
    design, program = study.design, study.program
    labels = tuple(design.estimator_keys)
    cells = _cells_to_try(design)
    checksum = Estimator(_DATA, _DATA, _checksum, {}, ())
    probed = replace(study, program=replace(program, estimators={**program.estimators, _DATA: checksum}))
    functions = {_DATA: program.scenario.function} | {label: program.estimators[label].function for label in labels}
    size = _TRIED_AS_BLOCK if any(block_form(function) for function in functions.values()) else _TRIED
    repeated = cells[:: max(1, len(cells) // _CELLS_REPEATED)] if size > _TRIED else cells[:1]
    with open_backend(probed) as backend:

        def run(blocks: Iterable[Block]) -> dict[int, BlockResult]:
            results = backend.map(functools.partial(run_whole, backend.run), blocks, backend.slots())
            return {result.block.cell: result for result in results}

        singly = run(Block(cell, (_DATA, *labels), 0, size, largest_chunk=1) for cell in repeated)
        together = run(Block(cell, (_DATA, *labels), 0, size, chunk=size) for cell in repeated)
        tried = run(Block(cell, labels, 0, _TRIED, probe=True) for cell in cells)
        constant = ConstantData(replace(study, design=replace(design, replications=_TRIED)))
        for result in tried.values():
            constant.examine(result.delivery)
        cheap = [cell for cell in cells if _is_cheap(tried[cell])]
        most = min(design.replications, 300)
        longer = run(Block(cell, labels, 0, most, seconds=0.02 * len(labels), chunk=32) for cell in cheap)
        timed = list((tried | {cell: result for cell, result in longer.items() if result.warm}).values())
        tried |= longer
        workers = backend.workers()
        findings = _audit(study, backend, list(tried.values()), from_python)

    unsteady = [
        name
        for name in functions
        if any(_differ(singly[c].delivery.fits[name], together[c].delivery.fits[name]) for c in repeated)
    ]
    problems = []
    for name in unsteady[:1] if _DATA in unsteady else unsteady:
        who = "The scenario" if name == _DATA else name
        problems.append(
            f"{who} does not agree with itself at block sizes 1 and {size}. Each replication must use only its own "
            "generator and its own row; a matrix product or a sum across the block changes the last digits."
            if block_form(functions[name])
            else f"{who} gives different results when run twice. It may use the clock, an unseeded generator, or "
            "something that it kept from an earlier call."
        )
    for finding in findings:
        if finding.case.label not in unsteady and _DATA not in unsteady:
            problems.append(explain(finding, study))
    if constant.makes_the_run_pointless():
        problems.append(f"The {SAME_DATA}")
    whole = sum(result.seconds for result in timed)
    shares = {label: sum(_fit_seconds(result, label) for result in timed) / whole for label in labels}
    rows = []
    for label in labels:
        fits = [result.delivery.fits[label] for result in tried.values()]
        rows.append(_trial(label, fits, shares[label], whole / len(cells)))
        if successful := next((found for found in fits if found.any_success()), None):
            warn_if_no_truth(label, successful)
        else:
            traceback = next((text for found in fits for text in found.tracebacks.values()), "")
            failures = [outcome for found in fits for outcome in found.outcomes if outcome.status != OK]
            who = "The scenario" if failures and all(outcome.of_scenario for outcome in failures) else label
            problem = f"{who} failed every time: {rows[-1]['first_failure']}\n{traceback}".strip()
            if problem not in problems:
                problems.append(problem)
    # Each number that varies is stored twice, in the journal and in estimates.parquet.
    numbers = sum(_varying_numbers(fits) for result in tried.values() for fits in result.delivery.fits.values())
    scenario_share = sum(result.scenario_seconds for result in timed) / whole
    replications = sum(map(design.replications_of, range(len(design.cells)))) / len(cells)  # for each that was tried
    return Check(
        pd.DataFrame(rows),
        problems,
        seconds=whole * replications / workers,
        workers=workers,
        bytes=16.0 * numbers * replications,
        replication_seconds=whole / len(cells),
        scenario_share=scenario_share,
        engine_share=max(0.0, 1 - scenario_share - sum(shares.values())),
    )


def _is_cheap(result: BlockResult) -> bool:
    return max(result.scenario_seconds, result.seconds / len(result.block.estimators)) < _CHEAP_SECONDS


def _fit_seconds(result: BlockResult, label: str) -> float:
    """The time inside an estimator, for one of the timed replications."""
    fits = result.delivery.fits[label]
    seconds = fits.columns.get(SECONDS, np.empty(0))[result.timed.start - fits.start : result.timed.stop - fits.start]
    return float(np.nansum(seconds)) / len(result.timed)


def _audit(study: Study, backend: Backend, tried: list[BlockResult], from_python: bool) -> list[Finding]:
    """What a run's audit would find."""
    cases = {}
    prepare_seconds = max(result.delivery.prepare_seconds for result in tried)
    if study.settings.audit is not False:
        for label in study.design.estimator_keys:
            pieces = [(result.block.cell, result.delivery.fits[label]) for result in tried]
            if pieces := [(cell, fits) for cell, fits in pieces if fits.any_success()]:
                cases[label] = choose_cases(label, spread_over(pieces, CASES), prepare_seconds, study.design.estimands)
    auditor = Auditor(study, lambda: backend, from_python)
    examination = auditor.examine(cases, sum(result.seconds for result in tried) * study.design.replications)
    auditor.examine_in_caller(examination)
    return examination.findings


def _trial(label: str, fits: list[Fits], share: float, replication_seconds: float) -> dict[str, object]:
    failures = [outcome for found in fits for outcome in found.outcomes if outcome.status != OK]
    count = sum(map(len, fits))
    return {
        "estimator": label,
        "estimands": ", ".join({name: None for found in fits for name in found.estimands()}),
        "extras": ", ".join({name: None for found in fits for name in found.extras}),
        "fits": count,
        "failures": count - sum(int(found.successes().sum()) for found in fits),
        "ms_per_fit": float(f"{1000 * share * replication_seconds:.2g}"),
        "share": float(f"{share:.2g}"),
        "first_failure": failures[0].message if failures else "",
        "first_warning": next(
            (o.message for found in fits for o in found.outcomes if o.status == OK and o.message), ""
        ),
    }


def _varying_numbers(fits: Fits) -> int:
    matrices = [matrix for vector in fits.vectors.values() for matrix in vector.fields.values()]
    scalars = sum(int(np.ptp(column) != 0) for column in fits.columns.values())
    return scalars + len(fits.extras) + sum(len(matrix) for matrix in matrices if matrix.shape[1] > 1)


def _differ(one: Fits, other: Fits) -> bool:
    return any(row_of(one, position).numbers != row_of(other, position).numbers for position in range(len(one)))


def _checksum(data: object) -> dict[str, int]:
    try:
        return {"checksum": int(joblib.hash(data)[:12], 16)}
    except Exception:  # data that cannot be pickled: the estimators' rows will have to tell
        return {"checksum": 0}
