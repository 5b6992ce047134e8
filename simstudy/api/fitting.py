"""Any estimator, on real data."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Ge, Gt, Le, Lt

from simstudy.api.fit_request import OWN_OPTIONS, Method, options_for, read_methods, refuse_unknown
from simstudy.api.fit_table import prepare_table
from simstudy.contract import FitError, InputError, Sample
from simstudy.engine import returns
from simstudy.engine.fits import FIELDS, Fits
from simstudy.measures.intervals import critical_values, two_sided_p_values
from simstudy.report.fits import COLUMNS, fit_table, render_fits
from simstudy.study.grammar import Sweep, parse_value, split_commas, split_list, split_words
from simstudy.study.signature import conform
from simstudy.tables import read_table, write_table

_CLUSTER_RESAMPLES = 1000
_MOST_LACKING = 0.2  # of the resamples; those that are left would be a selected few
_OWN_TYPES: dict[str, Any] = {
    "level": Annotated[float, Gt(0), Lt(1)],
    "bootstrap": Annotated[int, Ge(20), Le(1_000_000)],
    "seed": Annotated[int, Ge(0)],
    "treated": list[str],
    "categorical": list[str],
    "weights": str,
    "cluster": str,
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

    ``weights``, ``cluster``, ``treated``, ``categorical``, ``bootstrap``, ``level``, ``seed``, ``workers`` and
    ``sheet`` serve any estimator. ``covariates`` may be a list of lists, for several sets.
    """
    return _fit(data, read_methods(estimators), options)


def fit_command(file: str, words: Iterable[str]) -> Fitted:
    words = list(words)
    first_option = next((position for position, word in enumerate(words) if "=" in word), len(words))
    methods = read_methods([name for word in words[:first_option] for name in split_list(word)])
    return _fit(
        file, methods, {key: _read_word(key, text, methods) for key, text in split_words(words[first_option:]).items()}
    )


def _read_word(key: str, text: str, methods: list[Method]) -> Any:
    """Column names and formulas are literal text."""
    takers = [method for method in methods if method.takes(key)]
    if key in ("treated", "categorical") or (any(m.wants_list(key) for m in takers) and not text.startswith("{")):
        pieces = split_commas(text)
        if len(pieces) > 1 and all(piece.startswith("[") and piece.endswith("]") for piece in pieces):
            return [split_list(piece) for piece in pieces]
        numeric = any("float" in str(method.signature.annotations.get(key)) for method in takers)
        values = [parse_value(piece) if numeric else piece for piece in split_list(text)]
        return [item for value in values for item in (value.values if isinstance(value, Sweep) else [value])]
    if any(method.is_textual(key) for method in takers) or key in ("weights", "cluster", "sheet") or "~" in text:
        return text
    value = parse_value(text)
    return value.values if isinstance(value, Sweep) else value


def _fit(data: Any, methods: list[Method], options: dict[str, Any]) -> Fitted:
    given = {key: options.pop(key) for key in OWN_OPTIONS if key in options}
    own = {key: conform(value, _OWN_TYPES.get(key), key) for key, value in given.items() if value is not None}
    refuse_unknown(methods, options)
    sets = options.get("covariates")
    swept = bool(isinstance(sets, list | tuple) and sets and all(isinstance(names, list | tuple) for names in sets))
    option_sets = [options | {"covariates": list(names)} for names in sets or ()] if swept else [options]
    is_file = isinstance(data, str | os.PathLike)
    tables, notes = prepare_table(
        read_table(data, own.get("sheet")) if is_file else pd.DataFrame(data), methods, option_sets, own
    )
    level, parts, fits, failures = own.get("level", 0.95), [], {}, []
    for options, method in itertools.product(option_sets, methods):
        covariates = ", ".join(options["covariates"]) or "none" if swept else ""
        who = f"{method.name} ({covariates})" if swept else method.name
        try:
            rows, fits[method.name], remarks = _fit_one(
                tables[method.name], method, options_for(method, options), own, level
            )
        except FitError as error:
            failures.append(f"{who} failed: {error}.")
            continue
        parts.append(rows.assign(estimator=method.name, **({"covariates": covariates} if swept else {})))
        notes += [f"{who}: {remark}" for remark in remarks]
    if not parts:
        raise InputError(" ".join([*failures, *(note for note in notes if note.startswith("Dropped"))]))
    estimates = pd.concat(parts, ignore_index=True)[[*COLUMNS, *["covariates"] * swept]]
    if (estimates["lower"] > estimates["upper"]).any():
        notes.append(
            "Where lower is above upper, the confidence set is two rays: everything from lower up, and from upper down."
        )
    notes[0] += f" Limits are at level {level:g}."
    return Fitted(estimates, fits, notes, failures, level, Path(data).name if is_file else "Estimates")


def _fit_one(
    table: pd.DataFrame, method: Method, options: dict[str, Any], own: Mapping[str, Any], level: float
) -> tuple[pd.DataFrame, Any, list[str]]:
    """Its rows, what it returned, and its notes."""
    cluster = own.get("cluster")
    supplies = {"level": level, "cell": {}, "estimands": None, "rng": np.random.default_rng(own.get("seed", 1))}
    keywords = options | {name: supplies[name] for name in method.signature.supplied}
    clusters_itself = bool(cluster) and "cluster" in method.signature.defaults
    result = method.function(table.copy(deep=False), **keywords | ({"cluster": cluster} if clusters_itself else {}))
    record = Fits(0, 1)
    returns.record_fits(record, [returns.read_fit(result, ["estimate"])])
    notes, rows = list(getattr(result, "notes", ())), []
    for estimand in record.estimands():
        if code := int(record.columns[estimand, "outcome"][0]):
            notes.append(f"no {estimand}: {record.outcomes[code].message}.")
        else:
            rows.append({"estimand": estimand} | {name: record.column((estimand, name))[0] for name in FIELDS})
    if not rows:
        raise FitError(" ".join(notes).removesuffix(".") or "it returned no estimate")
    found = pd.DataFrame(rows)
    if resamples := own.get("bootstrap") or (_CLUSTER_RESAMPLES if cluster and not clusters_itself else 0):
        if reason := getattr(result, "not_resampled", None):
            raise InputError(f"{method.name} takes no {'bootstrap' if own.get('bootstrap') else 'cluster'}=: {reason}.")
        found, remark = _bootstrap(found, table, method, options, result, own, level, resamples)
        return found, result, [*notes, remark]
    reach = critical_values(found["df"].to_numpy()[None], level)[0] * found["se"]
    has_limits = found["lower"].notna() | found["upper"].notna()
    found["lower"], found["upper"] = (
        found[end].where(has_limits, found["estimate"] + sign * reach) for end, sign in (("lower", -1), ("upper", 1))
    )
    found["p_value"] = found["p_value"].fillna(
        two_sided_p_values(found["estimate"] / found["se"].where(found["se"] > 0), found["df"])
    )
    return found, result, notes


def _bootstrap(
    found: pd.DataFrame,
    table: pd.DataFrame,
    method: Method,
    options: dict[str, Any],
    result: Any,
    own: Mapping[str, Any],
    level: float,
    resamples: int,
) -> tuple[pd.DataFrame, str]:
    """A study whose scenario resamples the people, or the clusters. So every step is refitted, on all cores."""
    from simstudy.api.running import run

    if resamples * (1 - level) < 2 - 1e-9:
        raise InputError(f"Limits at level {level:g} need at least {round(2 / (1 - level))} resamples.")
    cluster, settled = own.get("cluster"), getattr(result, "settled", {})
    settings = {"replications": resamples, "seed": own.get("seed", 1), "workers": own.get("workers"), "level": level}
    draws = run(
        _resampler(table, cluster),
        {method.name: {"_target_": _named(method.function, getattr(result, "baselines", None)), **options | settled}},
        name="bootstrap",
        **settings,
    )
    assert draws
    values = draws.estimates.pivot(index="replication", columns="estimand", values="estimate").reindex(
        columns=found["estimand"]
    )
    se = values.std().to_numpy()
    # An assumed value has no SE, nor does a statistic to which the estimator gave none beside others.
    varies = (se > 1e-12 * found["estimate"].abs()) & (found["se"].notna() | found["se"].isna().all())
    lacking = values.isna().mean().to_numpy() > _MOST_LACKING
    lower, upper = values.quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy()
    below, above = (((side.sum() + 1) / (values.count() + 1)).to_numpy() for side in (values <= 0, values >= 0))
    spread = {"se": se, "lower": lower, "upper": upper, "p_value": np.minimum(2 * np.minimum(below, above), 1)}
    units = "clusters" if cluster else "people"
    remark = f"SEs, percentile limits and p-values are from {resamples:,} resamples of {units}, not its own."
    if failed := int(values.loc[:, varies.to_numpy()].isna().any(axis="columns").sum()):
        remark += (
            f" {failed:,} lacked an estimate and are left out"
            + "".join(f"; most often, {text}" for text in draws.failures["message"][:1])
            + "."
        )
    if (varies & lacking).any():
        remark += f" Too many did for {', '.join(found['estimand'][varies & lacking])} to have any."
    return found.assign(
        **{name: np.where(varies & ~lacking, column, np.nan) for name, column in spread.items()}
    ), remark


def _resampler(table: pd.DataFrame, cluster: str | None) -> Callable[[np.random.Generator], Sample]:
    codes = pd.factorize(table[cluster], sort=True)[0] if cluster else np.arange(len(table))
    if codes.max() < 1:
        raise InputError("There is only one cluster or row to resample.")

    def resample(rng: np.random.Generator) -> Sample:
        times = np.bincount(rng.integers(codes.max() + 1, size=codes.max() + 1), minlength=codes.max() + 1)
        return Sample(table.take(np.repeat(np.arange(len(table)), times[codes])))

    return resample


def _named(function: Any, baselines: Any) -> Any:
    """With a lone estimate under the name that the fit gave it, since a resample has no truth to name it."""

    @functools.wraps(function, updated=())
    def estimator(data: Any, **options: Any) -> Any:
        result = function(data, **options)
        if getattr(result, "baselines", None) != baselines:
            raise FitError("the resample lacks a baseline category")
        return dict(returns.by_estimand(result, ["estimate"]))

    return estimator
