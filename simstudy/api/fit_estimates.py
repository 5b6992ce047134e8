"""One estimator's fit to real data, as rows with limits: its own, or those of a bootstrap."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.api.fit_request import Method
from simstudy.contract import FitError, InputError, Sample
from simstudy.engine import returns
from simstudy.engine.fits import FIELDS, Fits
from simstudy.measures.intervals import critical_values, two_sided_p_values

_CLUSTER_RESAMPLES = 1000
_MOST_LACKING = 0.2  # of the resamples; those that are left would be a selected few


def fit_one(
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
