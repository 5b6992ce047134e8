"""The public ``run``: its arguments, and the checks that come before any work."""

import enum
import os
from collections.abc import Iterable, Mapping, Sequence

from simstudy.contract import Estimators, InputError, StudySource
from simstudy.engine.progress import Progress
from simstudy.report.labels import check_labels
from simstudy.simulating.comparison import Publication
from simstudy.simulating.life_cycle import Run
from simstudy.simulating.precision import check_precision
from simstudy.simulating.requests import resolve
from simstudy.simulating.results import Results
from simstudy.startup import tuned_for_a_run
from simstudy.study.model import Study


class Unset(enum.Enum):
    """An argument that is left out. None cannot stand for that, since ``timeout=None`` lifts a study file's limit."""

    AS_IN_STUDY = enum.auto()

    def __repr__(self) -> str:
        return self.name


AS_IN_STUDY = Unset.AS_IN_STUDY


def run(
    study: StudySource,
    estimators: Estimators | None = None,
    *,
    grid: Mapping[str, object] | None = None,
    ranges: Mapping[str, object] | Unset | None = AS_IN_STUDY,
    points: int | Unset = AS_IN_STUDY,
    parameters: Mapping[str, object] | None = None,
    replications: int | Unset = AS_IN_STUDY,
    seed: int | Unset = AS_IN_STUDY,
    level: float | Unset = AS_IN_STUDY,
    estimands: Sequence[str] | Unset | None = AS_IN_STUDY,
    common_random_numbers: Sequence[str] | Unset = AS_IN_STUDY,
    precision: Mapping[str, float] | Unset = AS_IN_STUDY,
    output: str | os.PathLike[str] | Unset | None = AS_IN_STUDY,
    workers: int | Unset | None = AS_IN_STUDY,
    timeout: float | Unset | None = AS_IN_STUDY,
    retry: bool | Unset = AS_IN_STUDY,
    audit: bool | Unset | None = AS_IN_STUDY,
    overrides: Iterable[str] = (),
    progress: bool = True,
    **settings: object,
) -> Results | None:
    """Run a simulation study, or resume one that is stored in ``output``.

    Parameters
    ----------
    study
        A scenario function, the name of a bundled study, or the path of a study file.
    estimators
        Functions or bundled names, in a list or by label. They replace the study's own.
    grid
        For each parameter of the scenario, the values to sweep. Every combination is a cell.
    ranges
        For some parameters, two ends, or a mapping such as ``{"between": [100, 1000], "scale": "log"}``.
    points
        How many points to scatter evenly over the ranges, 1,000 by default. Each is a cell, crossed with any grid.
    parameters
        Values that every cell shares.
    replications
        Data sets in each cell, unless the study says otherwise 1,000, or 10 with ranges. With ``precision``, the most.
    seed
        With a cell's parameters and a replication's number, it settles the random numbers. The default is 1.
    level
        Of the confidence intervals. The default is 0.95.
    estimands
        Those to keep in the tables. None keeps all.
    common_random_numbers
        Cells that differ only in these parameters share their random numbers.
    precision
        For some measures, the Monte Carlo SE at which a cell may stop, as in ``{"bias": 0.002}``.
    output
        The folder for the results. Without one, nothing is written to disk.
    workers
        How many fits run at once. None uses every core. The rows are the same for any number.
    timeout
        The seconds that one fit may take. One that takes longer is a failure.
    retry
        Whether to fit the stored failures again.
    audit
        Whether to replay a few fits, as a check that they repeat. None audits what its time allowance permits.
    overrides
        Words as on the command line, such as ``"scenario.n=200,500"``.
    progress
        Whether to show progress on standard error.
    **settings
        Any other key of a study file: ``cells``, ``exclude``, ``prepare``, ``setup``, ``published``, ``backend``,
        ``shard``, ``blas_threads``, ``modules``, ``labels``, ``name`` and ``description``.

    Returns
    -------
    Results or None
        None from a shard that is not the last to finish.

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> results = simstudy.run(normal, [average], grid={"n": [10, 40]}, replications=200, progress=False)
    >>> results.summary()[["n", "replications", "failures"]]
        n  replications  failures
    0  10           200         0
    1  40           200         0
    """
    named = {
        "ranges": ranges,
        "points": points,
        "replications": replications,
        "seed": seed,
        "level": level,
        "estimands": estimands,
        "common_random_numbers": common_random_numbers,
        "precision": precision,
        "output": output,
        "workers": workers,
        "timeout": timeout,
        "retry": retry,
        "audit": audit,
    }
    settings |= {key: value for key, value in named.items() if value is not AS_IN_STUDY}
    resolved = resolve(study, estimators, grid=grid, parameters=parameters, overrides=overrides, **settings)
    return run_study(resolved, resolved.settings.output, Progress(resolved.design.name, progress), from_python=True)


def run_study(study: Study, output: str | None, progress: Progress, from_python: bool = False) -> Results | None:
    publication = check_before_running(study)
    if output is None and study.settings.shard:
        raise InputError("A shard needs an output folder.")
    running = Run(study, progress, from_python)
    with tuned_for_a_run():
        results = running.in_memory() if output is None else running.in_folder(output)
    if results:
        results.study = study
        results.comparison = publication.compare(results.summary) if publication else None
    return results


def check_before_running(study: Study) -> Publication | None:
    """The checks that need to know the measures."""
    design = study.design
    check_precision(design)
    if design.labels:
        levels = {name: [(design.fixed | cell)[name] for cell in design.cells] for name in design.parameters}
        check_labels(design.labels, {**levels, "estimator": design.estimator_keys, "estimand": []}, is_whole=False)
    return Publication(study.settings.published, study.design) if study.settings.published else None
