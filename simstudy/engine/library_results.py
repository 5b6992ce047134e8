"""Other libraries' results as estimates: tidy data frames, statsmodels' fits and SciPy's tests.

Each is known by its attributes, so that none of those libraries is imported.
"""

from typing import Any

import numpy as np

from simstudy.contract import Estimate, NotConverged
from simstudy.engine.vectors import Vector, read_numbers

# The columns of a tidy frame, under our names and broom's.
_TERM_COLUMNS = ("estimand", "term")
_TIDY_COLUMNS = {
    "value": ("estimate",),
    "se": ("se", "robust.se", "robust_se", "std.error", "std_error"),  # Beside a robust SE, std.error is the naive one.
    "df": ("df",),
    "lower": ("lower", "conf.low", "conf_low"),
    "upper": ("upper", "conf.high", "conf_high"),
    "p_value": ("p_value", "p.value", "pvalue"),
    "reject": ("reject",),
    "truth": ("truth",),
}


def is_tidy_frame(result: Any) -> bool:
    return hasattr(result, "columns") and bool(_tidy_columns(result).keys() & {"value", "p_value", "reject"})


def is_model(result: Any) -> bool:
    return hasattr(result, "params") and hasattr(result, "model") and not hasattr(result, "items")


def is_test(result: Any) -> bool:
    return hasattr(result, "pvalue") and not hasattr(result, "items")  # A Series has its labels as attributes.


def from_tidy_frame(frame: Any) -> Estimate:
    """A vector, labelled by the terms or else by the index. A lone row that has neither is a scalar."""
    columns = {field: frame[name].to_numpy(float, na_value=np.nan) for field, name in _tidy_columns(frame).items()}
    lacks_df = columns.keys() >= {"value", "se", "p_value"} and not columns.keys() & {"df", "lower", "upper"}
    if lacks_df and "statistic" in frame.columns:
        columns |= _implied_df(columns["value"], columns["se"], columns["p_value"])
    term = next((name for name in _TERM_COLUMNS if name in frame.columns), None)
    if term is not None:
        return _labelled(frame[term].tolist(), columns)
    if frame.index.dtype.kind not in "iu":
        return _labelled(frame.index.tolist(), columns)
    # Its rows may have been sorted, so a column that could name them must not be passed over.
    texts = [
        name for name in frame.select_dtypes(exclude=["number", "bool"]) if name not in _tidy_columns(frame).values()
    ]
    naming = [name for name in texts if frame[name].is_unique and len(frame) > 1]
    if len(naming) > 1:
        raise ValueError(f"its rows may be named by {' or '.join(map(str, naming))}. Call that column term")
    if naming or (len(frame) > 1 and frame.index.tolist() != list(range(len(frame)))):
        return _labelled((frame[naming[0]] if naming else frame.index).tolist(), columns)
    return Estimate(**{field: values[0] if len(frame) == 1 else values for field, values in columns.items()})


def from_model(fit: Any, level: float) -> Estimate:
    """Its parameters as a labelled vector, with statsmodels' own limits and p-values."""
    if np.ndim(fit.params) != 1:
        raise ValueError("its parameters form a matrix. Return them as Estimate(fit.params, se=fit.bse)")
    report = getattr(fit, "mle_retvals", None) or {}
    if not (report.get("converged", True) and getattr(fit, "converged", True)):
        raise NotConverged("statsmodels reports that the fit did not converge")
    # The wrapper only adds pandas labels to each attribute, which takes longer than the attribute does.
    terms = fit.params.index.tolist() if hasattr(fit.params, "index") else _parameter_names(fit)
    fit = getattr(fit, "_results", fit)
    columns = {"value": fit.params}
    if hasattr(fit, "bse"):  # A penalised fit has only its parameters.
        lower, upper = np.asarray(fit.conf_int(alpha=1 - level)).T
        columns |= {"se": fit.bse, "lower": lower, "upper": upper, "p_value": fit.pvalues}
        if getattr(fit, "use_t", False):
            columns["df"] = np.full(len(terms), getattr(fit, "df_resid_inference", None) or fit.df_resid)
    return _labelled(terms, columns)


def from_test(test: Any, level: float) -> Estimate:
    """The p-value, and an estimate and limits where the result has them. A test statistic is no estimate."""
    estimate = Estimate(p_value=test.pvalue)
    if hasattr(test, "slope"):  # linregress
        estimate.value = test.slope
        estimate.se = test.stderr
        with np.errstate(all="ignore"):  # It gives no degrees of freedom, but t² = df·r²/(1 − r²).
            df = np.rint((np.asarray(test.slope) / test.stderr / test.rvalue) ** 2 * (1 - test.rvalue**2))
        estimate.df = np.where(df > 0, df, np.nan)
    elif hasattr(test, "proportion_ci"):  # binomtest
        estimate.value = test.statistic
        estimate.lower, estimate.upper = test.proportion_ci(confidence_level=level)
    elif hasattr(test, "correlation"):
        estimate.value = test.correlation
    if hasattr(test, "confidence_interval"):
        estimate.lower, estimate.upper = test.confidence_interval(confidence_level=level)
    if hasattr(test, "confidence_interval") and hasattr(test, "df"):
        # A t test's estimate is not public. It is the middle of a two-sided interval, and the finite limit
        # of a one-sided interval at level 1/2.
        two_sided = np.isfinite(estimate.lower) & np.isfinite(estimate.upper)
        if np.all(two_sided):
            estimate.value = (estimate.lower + estimate.upper) / 2
        else:
            low, high = test.confidence_interval(confidence_level=0.5)
            estimate.value = np.where(two_sided, (low + high) / 2, np.where(np.isfinite(low), low, high))
        estimate.df = test.df
    return estimate


def _tidy_columns(frame: Any) -> dict[str, str]:
    present = set(frame.columns)
    return {field: name for field, names in _TIDY_COLUMNS.items() for name in reversed(names) if name in present}


def _implied_df(value: Any, se: Any, p_value: Any) -> dict[str, Any]:
    """The column that broom leaves out for lm, if the p-values are those of two-sided t tests.

    Any p-value above the normal one is t's for some df, even an adjusted one. So a df must be whole, or serve two rows.
    """
    from scipy.special import ndtr, stdtr, stdtridf

    def gives(p: Any) -> Any:
        return np.abs(p - p_value) <= 1e-7 * np.minimum(p_value, 1 - p_value) + 1e-15 * p_value

    with np.errstate(all="ignore"):
        t = -np.abs(value / se)
        telling = (p_value > 0) & np.isfinite(t) & ~gives(2 * ndtr(t))
        if not telling.any():
            return {}
        solved = np.where(telling, stdtridf(p_value / 2, t), np.nan)
        df = np.where(gives(2 * stdtr(np.rint(solved), t)), np.rint(solved), np.nan)
        # A row whose p-value is 0 or 1 says nothing, and takes the df of the others.
        for shared in () if np.isfinite(df).all() else (*np.unique(df[df > 0]), *solved[solved > 0]):
            served = gives(2 * stdtr(shared, t))
            if shared in df or len(np.unique(t[served & telling].round(3))) > 1:
                df[served & np.isnan(df)] = shared
    return {"df": df} if np.isfinite(df).any() else {}


def _parameter_names(fit: Any) -> list[str]:
    names = list(fit.model.data.param_names or ())
    return names + [f"parameter{number + 1}" for number in range(len(names), len(fit.params))]


def _labelled(terms: list[Any], columns: dict[str, Any]) -> Estimate:
    if len(set(terms)) < len(terms):
        raise ValueError(f"the term {next(term for term in terms if terms.count(term) > 1)} is repeated")
    vector = read_numbers(dict.fromkeys(terms, 0.0))
    assert isinstance(vector, Vector)
    return Estimate(**{field: vector._replace(values=np.array(values, float)) for field, values in columns.items()})
