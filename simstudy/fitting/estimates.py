"""One estimator's fit to real data, as rows with limits: its own, or those of a bootstrap."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import FitError, InputError, Sample
from simstudy.engine import recording, returns
from simstudy.engine.fit_columns import FIELDS, Fits
from simstudy.fitting.request import Method
from simstudy.measures.intervals import critical_values, two_sided_p_values
from simstudy.study.functions import ExternalFunction
from simstudy.tables import cell_text

_DEFAULT_RESAMPLES = 1000
_ENOUGH_DF = 50  # with fewer degrees of freedom, the percentile limits are too narrow
_MOST_GROUPS = 10  # a column with more values than this is not taken for arms
_MOST_LACKING = 0.2  # of the resamples; those that are left would be a selected few


def fit_one(
    table: pd.DataFrame, method: Method, options: dict[str, Any], own: Mapping[str, Any]
) -> tuple[pd.DataFrame, object, list[str]]:
    """Its rows, what it returned, and its notes."""
    level: float = own["level"]
    cluster = own.get("cluster")
    asked = own.get("bootstrap")
    fewest = math.ceil(2 / (1 - level) - 1e-6)
    clusters_itself = bool(cluster) and "cluster" in method.signature.defaults
    if asked and asked < fewest:
        raise InputError(
            f"bootstrap={asked} is too few: limits at level {level:g} need at least {fewest} resamples. "
            "bootstrap=0 turns resampling off."
        )
    if asked == 0 and cluster and not clusters_itself:
        raise InputError(f"{method.name} has no cluster-robust SE of its own, so cluster= cannot go with bootstrap=0.")

    def call(rows: pd.DataFrame, **more: str) -> object:
        supplies = {"level": level, "cell": {}, "estimands": None, "rng": np.random.default_rng(own["seed"])}
        wanted = [*method.signature.supplied, *(["rng"] if isinstance(method.function, ExternalFunction) else [])]
        return method.function(rows, **options | {name: supplies[name] for name in wanted} | more)

    result = call(table.copy(deep=False), **({"cluster": own["cluster"]} if clusters_itself else {}))
    found, lacking = _read(result, level)
    notes = [*getattr(result, "notes", ()), *lacking]
    if found.empty:
        raise FitError(" ".join(notes).removesuffix(".") or "it returned no estimate")
    found = _with_limits(found, level)
    need, refusal = getattr(result, "needs_bootstrap", None), getattr(result, "not_resampled", None)
    if found["estimate"].isna().all():
        refusal = "it is a test, with no estimate to resample"
    if asked or (cluster and not clusters_itself):
        if refusal:
            raise InputError(f"{method.name} takes no {'bootstrap' if asked else 'cluster'}=: {refusal}.")
    elif not need:
        return found, result, notes
    elif asked == 0 or refusal:
        return found, result, [*notes, f"These limits are its own, though {need}."]
    else:
        notes.append(f"The bootstrap is used because {need}. bootstrap=0 turns it off.")
    resamples = asked or max(_DEFAULT_RESAMPLES, 5 * fewest)
    baselines = getattr(result, "baselines", None)
    function = method.function if baselines is None else _with_same_baselines(method.function, baselines)
    estimator = {method.name: {"_target_": function, **options, **getattr(result, "settled", {})}}
    resampled, remark = _bootstrap(found, table, estimator, own, resamples)
    if clusters_itself:
        floor = found
    elif cluster:
        floor = _cluster_limits(resampled, table, cluster, call, level)
    else:
        df = [(getattr(result, "bootstrap_df", None) or {}).get(estimand, np.nan) for estimand in found["estimand"]]
        floor = _t_limits(resampled, resampled["se"], np.array(df, float), level)
    resampled, remarks = _widened(resampled, floor, "its own cluster-robust limits" if clusters_itself else "t limits")
    return resampled, result, [*notes, " ".join([remark, *remarks])]


def _read(result: object, level: float) -> tuple[pd.DataFrame, list[str]]:
    """A row for each estimand that has a result, and a note for each that has none and for the extras."""
    record = Fits(0, 1)
    read = returns.read_fit(result, {}, level)
    recording.record_fits(record, [read], level)
    notes, rows = [], []
    for _, estimand, fields in record.at(0):
        if code := int(fields["outcome"]):
            notes.append(f"no {estimand}: {record.outcomes[code].message}.")
        else:
            rows.append({"estimand": estimand} | {name: fields.get(name, np.nan) for name in FIELDS})
    if read.extras:
        notes.append(", ".join(f"{name} = {cell_text(value)}" for name, value in read.extras.items()) + ".")
    return pd.DataFrame(rows), notes


def _with_limits(found: pd.DataFrame, level: float) -> pd.DataFrame:
    """With t or normal limits and p-values, wherever it has none."""
    reach = critical_values(found["df"].to_numpy()[None], level)[0] * found["se"]
    has_limits = found["lower"].notna() | found["upper"].notna()
    p_values = two_sided_p_values(found["estimate"] / found["se"].where(found["se"] > 0), found["df"])
    return found.assign(
        lower=found["lower"].where(has_limits, found["estimate"] - reach),
        upper=found["upper"].where(has_limits, found["estimate"] + reach),
        p_value=found["p_value"].fillna(p_values),
    )


def _t_limits(found: pd.DataFrame, se: pd.Series, df: NDArray[np.float64], level: float) -> pd.DataFrame:
    return _with_limits(found.assign(se=se, df=df, lower=np.nan, upper=np.nan, p_value=np.nan), level)


def _cluster_limits(
    found: pd.DataFrame, table: pd.DataFrame, cluster: str, call: Callable[[pd.DataFrame], object], level: float
) -> pd.DataFrame:
    """Limits from the cluster bootstrap's SEs that allow for few clusters, in all or in one arm.

    Arms are not known here. But an estimand that cannot be had without the rows that hold one value of a column
    compares the m clusters that have that value with the k that have another. As for a difference of two means, its
    bootstrap variance is too small by (1/m + 1/k)/(1/(m − 1) + 1/(k − 1)), and has Welch's (1947) degrees of freedom.
    """
    codes = pd.factorize(table[cluster])[0]
    count = codes.max() + 1
    df, factor = np.full(len(found), count - 1.0), np.full(len(found), count / (count - 1))
    for m, k, rows in _small_groups(table, codes):
        welch = (1 / m + 1 / k) ** 2 / (1 / m**2 / (m - 1) + 1 / k**2 / (k - 1)) if m > 1 else 0.0
        if (candidates := found["se"].notna().to_numpy() & (df > welch)).any():
            rests = candidates & _lacking(found, call, table[~rows], level)
            df[rests] = welch
            factor[rests] = (1 / (m - 1) + 1 / (k - 1)) / (1 / m + 1 / k) if m > 1 else np.nan
    return _t_limits(found, found["se"] * np.sqrt(factor), np.maximum(df, 1), level)


def _small_groups(table: pd.DataFrame, clusters: NDArray[np.intp]) -> Iterator[tuple[int, int, NDArray[np.bool_]]]:
    """For each value of a column that few clusters hold: how many do, how many hold another, and its rows."""
    for _, column in table.items():
        try:
            codes, values = pd.factorize(column)
        except TypeError:  # a column of lists holds no arms
            continue
        if not 1 < len(values) <= _MOST_GROUPS:
            continue
        for code in range(len(values)):
            rows = codes == code
            holding, others = (int(np.count_nonzero(np.bincount(clusters[side]))) for side in (rows, ~rows))
            if holding <= min(others, _ENOUGH_DF):
                yield holding, others, rows


def _lacking(
    found: pd.DataFrame, call: Callable[[pd.DataFrame], object], rows: pd.DataFrame, level: float
) -> NDArray[np.bool_]:
    """Which estimands have no estimate in these rows."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = _read(call(rows), level)[0].set_index("estimand")["estimate"].reindex(found["estimand"])
    except Exception:  # an estimator may fail in any way when an arm is gone
        return np.ones(len(found), bool)
    # A generalised inverse gives 0 for what it cannot estimate. But a median of whole numbers may truly be 0.
    vanished = (values.abs().to_numpy() < 1e-10 * found["se"]) & (found["estimate"] % 0.5 != 0)
    return np.asarray(values.isna().to_numpy() | vanished)


def _widened(found: pd.DataFrame, floor: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[str]]:
    """The bootstrap's limits, made to include those of ``floor`` where an estimate rests on few people or clusters."""
    resampled = found["se"].notna()
    found = found.copy()
    remarks = []
    alone = resampled & floor["se"].isna() & floor["df"].notna()
    few = resampled & floor["se"].notna() & (floor["df"] < _ENOUGH_DF)
    rays = floor["lower"] > floor["upper"]
    for column, outer in (("lower", np.fmin), ("upper", np.fmax), ("p_value", np.fmax)):
        found[column] = found[column].mask(few, outer(found[column], floor[column]).mask(rays, floor[column]))
    found.loc[alone, ["se", "lower", "upper", "p_value"]] = np.nan
    if few.any():
        remarks.append(
            f"Percentiles are too narrow in so small a sample, so limits are widened to include {name}, "
            f"on as few as {floor['df'][few].min():.3g} degrees of freedom."
        )
    if alone.any():
        remarks.append(f"There are none for {', '.join(found['estimand'][alone])}, which one cluster alone settles.")
    return found, remarks


def _bootstrap(
    found: pd.DataFrame, table: pd.DataFrame, estimator: dict[str, Any], own: Mapping[str, Any], resamples: int
) -> tuple[pd.DataFrame, str]:
    """A study whose scenario resamples the people, or the clusters. So every step is refitted, on all cores."""
    from simstudy.simulating.running import run

    cluster = own.get("cluster")
    level = own["level"]
    settings = {"replications": resamples, "seed": own["seed"], "workers": own.get("workers"), "level": level}
    # A bootstrap that was not asked for shows no progress, and is mentioned only in its note.
    draws = run(_resampler(table, cluster), estimator, name="bootstrap", progress="bootstrap" in own, **settings)
    assert draws
    values = draws.estimates.pivot(index="replication", columns="estimand", values="estimate")
    values = values.reindex(columns=found["estimand"])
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
        cause = "".join(f"; most often, {text}" for text in draws.failures["message"][:1])
        remark += f" {failed:,} lacked an estimate and are left out{cause}."
    if (varies & lacking).any():
        remark += f" Too many did for {', '.join(found['estimand'][varies & lacking])} to have any."
    columns = {name: np.where(varies & ~lacking, column, np.nan) for name, column in spread.items()}
    return found.assign(**columns), remark


def _resampler(table: pd.DataFrame, cluster: str | None) -> Callable[[np.random.Generator], Sample]:
    codes = pd.factorize(table[cluster], sort=True)[0] if cluster else np.arange(len(table))
    if codes.max() < 1:
        raise InputError("There is only one cluster or row to resample.")

    def resample(rng: np.random.Generator) -> Sample:
        times = np.bincount(rng.integers(codes.max() + 1, size=codes.max() + 1), minlength=codes.max() + 1)
        return Sample(table.take(np.repeat(np.arange(len(table)), times[codes])))

    return resample


def _with_same_baselines(function: Any, baselines: Any) -> Any:
    """A resample whose coefficients are measured against other categories is a failure."""

    @functools.wraps(function, updated=())
    def estimator(data: Any, **options: Any) -> Any:
        result = function(data, **options)
        if getattr(result, "baselines", None) != baselines:
            raise FitError("the resample lacks a baseline category")
        return result

    return estimator
