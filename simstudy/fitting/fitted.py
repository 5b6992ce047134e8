"""Any estimator, on real data."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.contract import Estimators, Fit, FitError, InputError, listed
from simstudy.fitting.estimates import fit_one
from simstudy.fitting.request import Method, options_for, read_methods, split_options
from simstudy.fitting.table import prepare_tables
from simstudy.r.script import close_idle_sessions
from simstudy.report.fit_page import COLUMNS, fit_table, render_fits
from simstudy.tables import write_table


@dataclass(frozen=True)
class Fitted:
    """What :func:`simstudy.fit` returns. Printing it shows the table of :meth:`write`."""

    estimates: pd.DataFrame  # a row for each estimator and estimand
    fits: dict[str, Any]  # what each estimator returned; with several covariate sets, for the last
    notes: list[str]
    failures: list[str]
    level: float
    title: str

    def write(self, form: str = "text") -> str:
        """Lay the estimates out as a table, with the failures and notes below it.

        Parameters
        ----------
        form
            text, markdown or latex; or csv or json, which hold the unrounded estimates alone.

        Returns
        -------
        str

        Examples
        --------
        >>> import simstudy
        >>> data = {"score": [3.0, 4.0, 5.0, 1.0, 2.0, 3.0], "arm": [1, 1, 1, 0, 0, 0]}
        >>> fitted = simstudy.fit(data, "itt", outcome="score", assigned="arm")
        >>> print(fitted.write())
        estimator  estimand  estimate     se   lower  upper  p_value
        ---------  --------  --------  -----  ------  -----  -------
        itt        itt          2.000  0.816  -0.267  4.267    0.070
        <BLANKLINE>
        6 rows. Limits are at level 0.95.
        """
        if form in ("csv", "json"):
            return write_table(self.estimates, form)
        return fit_table(self.estimates, [*self.failures, *self.notes]).write(form)

    def report(self, output: str | os.PathLike[str]) -> Path:
        """Write one self-contained page: the estimates, and the sections that the fits offer.

        Parameters
        ----------
        output
            The file to write. Its name must end in .html.

        Returns
        -------
        pathlib.Path
            That file.

        Examples
        --------
        >>> import simstudy
        >>> data = {"score": [3.0, 4.0, 5.0, 1.0, 2.0, 3.0], "arm": [1, 1, 1, 0, 0, 0]}
        >>> fitted = simstudy.fit(data, "itt", outcome="score", assigned="arm")
        >>> fitted.report("trial.html").name
        'trial.html'
        """
        from simstudy.report.html import save

        offering = [fit for fit in self.fits.values() if getattr(fit, "sections", None)]
        sections = [section for fit in offering for section in fit.sections(self.level)]
        scope = "The sections below use the last set." if "covariates" in self.estimates else ""
        page = render_fits(self.title, self.estimates, [*self.failures, *self.notes], sections, self.level, scope)
        return save(page, Path(output))

    def __repr__(self) -> str:
        return self.write()


def fit(
    data: pd.DataFrame | Mapping[str, object] | str | os.PathLike[str],
    estimators: Estimators,
    *,
    weights: str | None = None,
    cluster: str | None = None,
    treated: object = None,
    categorical: str | Sequence[str] | None = None,
    bootstrap: int | None = None,
    level: float = 0.95,
    seed: int = 1,
    workers: int | None = None,
    sheet: str | None = None,
    **options: object,
) -> Fitted:
    """Fit estimators to real data. All of them get the same rows: those with no missing value in a column that is used.

    Parameters
    ----------
    data
        A data frame, a mapping of columns, or a file's path.
    estimators
        Functions, bundled names or ``module.function`` names: one, a list, or a mapping by label.
    weights
        A column that counts the people whom each row stands for.
    cluster
        A column of groups. An estimator with no cluster-robust SE of its own gets a bootstrap of the clusters.
    treated
        For two-valued labels, the one that means 1. With several arms, one for each, assignment first.
    categorical
        Columns whose numbers are categories.
    bootstrap
        The number of resamples for SEs and limits. By default there are none, unless the estimator's own limits are
        known to fall short on such data. 0 turns that off too.
    level
        Of the confidence limits.
    seed
        For the bootstrap, and for an estimator that draws random numbers.
    workers
        How many resamples are fitted at once. None uses every core.
    sheet
        In a workbook or an R file that holds several tables.
    **options
        The estimators' own, of which each takes those that it knows. ``covariates`` may be a list of lists, for several
        sets. ``order``, ``codes``, ``case``, ``missing``, ``encoding``, ``sep`` and ``decimal`` are as for
        :func:`simstudy.read_columns`.

    Returns
    -------
    Fitted
        Its ``estimates`` have a row for each estimator and estimand, ``fits`` holds what each estimator returned, and
        ``notes`` and ``failures`` say what to know. ``report`` writes a page of diagnostics.

    Examples
    --------
    >>> import simstudy
    >>> data = {"score": [3.0, 4.0, 5.0, 1.0, 2.0, 3.0], "arm": ["drug"] * 3 + ["placebo"] * 3}
    >>> fitted = simstudy.fit(data, "itt", outcome="score", assigned="arm", treated="drug")
    >>> fitted.estimates[["estimate", "se"]].round(3)
       estimate     se
    0       2.0  0.816
    """
    own = {
        "weights": weights,
        "cluster": cluster,
        "treated": [str(label) for label in listed(treated)] or None,
        "categorical": categorical,
        "bootstrap": bootstrap,
        "level": level,
        "seed": seed,
        "workers": workers,
        "sheet": sheet,
    }
    return fit_methods(data, read_methods(estimators), options | own)


def fit_methods(data: object, methods: list[Method], options: dict[str, Any]) -> Fitted:
    try:
        return _fit_methods(data, methods, options)
    finally:
        close_idle_sessions()


def _fit_methods(data: object, methods: list[Method], options: dict[str, Any]) -> Fitted:
    own, options = split_options(methods, options)
    sets = options.get("covariates")
    swept = bool(isinstance(sets, list | tuple) and sets and all(isinstance(names, list | tuple) for names in sets))
    option_sets = [options | {"covariates": list(names)} for names in sets or ()] if swept else [options]
    title = Path(data).name if isinstance(data, str | os.PathLike) else "Estimates"
    prepared, notes = prepare_tables(data, methods, option_sets, own)
    warnings: list[str] = []  # against a fit's assumptions, which are said first
    parts = []
    fits = {}
    failures = []
    for options, method in itertools.product(option_sets, methods):
        covariates = ", ".join(options["covariates"]) or "none" if swept else ""
        who = f"{method.name} ({covariates})" if swept else method.name
        table, implied = prepared[method.name]
        try:
            rows, result, remarks = fit_one(table, method, options_for(method, options) | implied, own)
        except FitError as error:
            failures.append(f"{who} failed: {error}.")
            continue
        parts.append(rows.assign(estimator=method.name, **({"covariates": covariates} if swept else {})))
        fits[method.name] = result
        found = result.warnings if isinstance(result, Fit) else []
        warnings += [f"{who}: {warning}" for warning in found]
        notes += [f"{who}: {remark}" for remark in remarks if remark not in found]
    if not parts:
        raise InputError(" ".join([*failures, *(note for note in notes if note.startswith("Dropped"))]))
    estimates = pd.concat(parts, ignore_index=True)
    further = [name for name in ("reject", "covariates") if name in estimates and estimates[name].notna().any()]
    estimates = estimates[[*COLUMNS, *further]]
    if (estimates["lower"] > estimates["upper"]).any():
        notes.append(
            "Where lower is above upper, the confidence set is two rays: everything from lower up, and from upper down."
        )
    notes[0] += f" Limits are at level {own['level']:g}."
    return Fitted(estimates, fits, [*warnings, *notes], failures, own["level"], title)
