"""Any estimator, on real data."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import Fit, FitError, InputError, Role
from simstudy.fitting.estimates import fit_one
from simstudy.fitting.request import (
    OWN_OPTIONS,
    READING_OPTIONS,
    Method,
    is_for_the_reader,
    options_for,
    read_methods,
    refuse_lacking,
    refuse_unknown,
)
from simstudy.fitting.table import prepare_tables
from simstudy.report.fit_page import COLUMNS, fit_table, render_fits
from simstudy.study.signature import conform
from simstudy.tables import write_table

_OWN_TYPES: dict[str, Any] = {
    "level": Annotated[float, Gt(0), Lt(1)],
    "bootstrap": Annotated[int, Ge(0), Le(1_000_000)],
    "seed": Annotated[int, Ge(0)],
    "treated": list[str],
    "categorical": list[str],
    "codes": list[str],
    "weights": str,
    "cluster": str,
    "case": Literal["merge", "keep"],
    "encoding": str,
    "sep": str,
    "decimal": str,
}


@dataclass(frozen=True)
class Fitted:
    estimates: pd.DataFrame  # a row for each estimator and estimand
    fits: dict[str, Any]  # what each estimator returned; with several covariate sets, for the last
    notes: list[str]
    failures: list[str]
    level: float
    title: str

    def write(self, form: str = "text") -> str:
        if form in ("csv", "json"):
            return write_table(self.estimates, form)
        return fit_table(self.estimates, [*self.failures, *self.notes]).write(form)

    def report(self, output: str | os.PathLike[str]) -> Path:
        """Write one self-contained page: the estimates, and the sections that the fits offer."""
        from simstudy.report.html import save

        offered = [fit.sections(self.level) for fit in self.fits.values() if getattr(fit, "sections", None)]
        scope = "The sections below use the last set." * (len(self.estimates.columns) > len(COLUMNS))
        page = render_fits(
            self.title,
            self.estimates,
            [*self.failures, *self.notes],
            list(itertools.chain(*offered)),
            self.level,
            scope,
        )
        return save(page, Path(output))

    def __repr__(self) -> str:
        return self.write()


def fit(data: Any, estimators: Any, **options: Any) -> Fitted:
    """Fit estimators to a data frame or a file. Each takes the options that it knows.

    ``weights``, ``cluster``, ``bootstrap``, ``level``, ``seed`` and ``workers`` serve any estimator, and so do the
    options of :func:`simstudy.read_columns` that say how to read the table. ``covariates`` may be a list of
    lists, for several sets.
    """
    return fit_methods(data, read_methods(estimators), options)


def fit_methods(data: Any, methods: list[Method], options: dict[str, Any]) -> Fitted:
    given = {key: options.pop(key) for key in OWN_OPTIONS if key in options}
    for key in (key for key in READING_OPTIONS if key in options and is_for_the_reader(key, methods)):
        # An estimator that asks for an order also gets it, since only it knows which numbers are its outcome.
        is_wanted = any(method.role(key) is Role.ORDER for method in methods)
        given[key] = options[key] if is_wanted else options.pop(key)
    own = {key: conform(value, _OWN_TYPES.get(key), key) for key, value in given.items() if value is not None}
    refuse_unknown(methods, options)
    for method in methods:
        refuse_lacking(method, [*options, *own.keys() & {"weights", "cluster"}])
    sets = options.get("covariates")
    swept = bool(isinstance(sets, list | tuple) and sets and all(isinstance(names, list | tuple) for names in sets))
    option_sets = [options | {"covariates": list(names)} for names in sets or ()] if swept else [options]
    is_file = isinstance(data, str | os.PathLike)
    prepared, notes = prepare_tables(data, methods, option_sets, own)
    warnings: list[str] = []  # against a fit's assumptions, which are said first
    level, parts, fits, failures = own.get("level", 0.95), [], {}, []
    for options, method in itertools.product(option_sets, methods):
        covariates = ", ".join(options["covariates"]) or "none" if swept else ""
        who = f"{method.name} ({covariates})" if swept else method.name
        try:
            table, implied = prepared[method.name].table, prepared[method.name].options
            rows, fits[method.name], remarks = fit_one(
                table, method, options_for(method, options) | implied, own, level
            )
        except FitError as error:
            failures.append(f"{who} failed: {error}.")
            continue
        parts.append(rows.assign(estimator=method.name, **({"covariates": covariates} if swept else {})))
        found = fits[method.name].warnings if isinstance(fits[method.name], Fit) else []
        warnings += [f"{who}: {warning}" for warning in found]
        notes += [f"{who}: {remark}" for remark in remarks if remark not in found]
    if not parts:
        raise InputError(" ".join([*failures, *(note for note in notes if note.startswith("Dropped"))]))
    estimates = pd.concat(parts, ignore_index=True)[[*COLUMNS, *["covariates"] * swept]]
    if (estimates["lower"] > estimates["upper"]).any():
        notes.append(
            "Where lower is above upper, the confidence set is two rays: everything from lower up, and from upper down."
        )
    notes[0] += f" Limits are at level {level:g}."
    return Fitted(estimates, fits, [*warnings, *notes], failures, level, Path(data).name if is_file else "Estimates")
