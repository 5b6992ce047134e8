"""Over repeated studies, the root-mean-square MCSE of each measure is within 15% of the measure's real spread.

The spread of 800 studies is itself known to 1/√1600 = 2.5%.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import simstudy

STUDIES = 800
BETA = np.array([3.0, 2.5, 2.0, 0.0, 0.0, 0.0])
CORRELATION = 0.8
ACROSS = ["fdr", "fwer", "true_positive_rate", "false_positive_rate", "exact_selection", "simultaneous_coverage"]


def long_table(axes, **columns):
    """A row for each combination of the axes' labels. The columns are broadcast to them."""
    shape = [len(labels) for labels in axes.values()]
    keys = {}
    for (name, labels), codes in zip(axes.items(), np.indices(shape, sparse=True), strict=True):
        codes = np.broadcast_to(codes, shape).ravel()
        keys[name] = pd.Categorical.from_codes(codes, labels) if name == "estimator" else np.asarray(labels)[codes]
    return pd.DataFrame(keys | {name: np.broadcast_to(column, shape).ravel() for name, column in columns.items()})


def ratios(rows, measures):
    """Of MCSE to spread. ``rows`` has one row for each study."""
    assert len(rows) == rows["study"].nunique() == STUDIES
    return {
        name: np.sqrt((rows[f"{name}_mcse"] ** 2).mean(skipna=False)) / rows[name].std(skipna=False)
        for name in measures
    }


def assert_calibrated(rows, measures):
    assert ratios(rows, measures) == pytest.approx(dict.fromkeys(measures, 1.0), abs=0.15)


def differences(measures):
    return [f"{name}_difference" for name in measures]


def correlated_pair(rng, shape, correlation):
    """Standard normal. Axis 0 has the two."""
    return correlation**0.5 * rng.normal(size=shape) + (1 - correlation) ** 0.5 * rng.normal(size=(2, *shape))


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
@pytest.mark.parametrize("common", [False, True], ids=["independent cells", "common random numbers"])
def test_size_and_adjusted_power(common, discrete):
    """Two one-sided z tests of different power, of which one is liberal.

    Discrete p-values are multiples of 0.01, as from 99 permutations. On a coarser grid, where an attainable size lies
    just off α, the MCSE of adjusted power can be up to 30% too large. That case is not checked here.
    """
    rng = np.random.default_rng(1)
    shifts = np.array([0.0, 1.0, 2.5])[:, None, None]
    z = correlated_pair(rng, (1 if common else 3, STUDIES, 1000), 0.7)
    p = special.ndtr(-np.stack([z[0] + shifts, 1.2 * (z[1] + 0.8 * shifts)]))
    axes = {
        "estimator": ["exact", "liberal"],
        "shift": shifts.ravel(),
        "study": range(STUDIES),
        "replication": range(1000),
    }
    table = long_table(axes, p_value=np.ceil(100 * p) / 100 if discrete else p, truth=shifts)
    summary = simstudy.summarize(
        table, by=["study", "shift"], measures=["size", "adjusted_power"], null_cell={"shift": 0}, reference="exact"
    )
    for (estimator, shift), rows in summary.groupby(["estimator", "shift"]):
        measures = ["adjusted_power" if shift else "size"]
        assert_calibrated(rows, measures + differences(measures) * (estimator == "liberal"))


@pytest.fixture(scope="module")
def vectors():
    """``shrunk`` is biased, and ``selected`` gives an estimate and an interval only for the terms that it selects."""
    rng = np.random.default_rng(2)
    shape = STUDIES, 200, len(BETA)
    noise = CORRELATION**0.5 * correlated_pair(rng, (*shape[:2], 1), 0.7)
    noise = noise + (1 - CORRELATION) ** 0.5 * correlated_pair(rng, shape, 0.7)
    plain, other = BETA + noise
    se = np.sqrt(rng.chisquare(20, (3, *shape[:2], 1)) / 20) * rng.uniform(0.9, 1.1, (3, *shape))
    se[1] *= 0.7
    estimate = np.stack([plain, 0.8 * other + 0.1, other])
    reject = abs(estimate) > np.array([1.96, 1.96, 1.0])[:, None, None, None] * se
    estimate[2][~reject[2]] = se[2][~reject[2]] = np.nan
    axes = {
        "estimator": ["plain", "shrunk", "selected"],
        "study": range(STUDIES),
        "replication": range(shape[1]),
        "term": range(len(BETA)),
    }
    table = long_table(axes, estimate=estimate, se=se, reject=reject, truth=BETA).assign(estimand="beta")
    return simstudy.summarize(table, by="study", element="term", reference="plain", elements=False)


AVERAGES = [
    *["bias", "median_bias", "standardized_bias", "mean_estimate", "median_estimate"],
    *["empirical_se", "robust_se", "mse", "rmse", "mean_absolute_error"],
    *["model_se", "mean_se", "mean_variance", "median_variance", "model_se_error", "se_ratio", "squared_se_ratio"],
    *["coverage", "bias_eliminated_coverage", "interval_above_truth", "interval_below_truth", "interval_width"],
]
RELATIVE = ["relative_bias", "percent_bias", "mean_absolute_relative_error"]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["plain", "shrunk", "selected"])
def test_measures_across_elements(vectors, estimator):
    rows = vectors[(vectors["estimator"] == estimator) & (vectors["estimand"] == "beta")]
    assert_calibrated(rows, ACROSS + differences(ACROSS) * (estimator != "plain"))


@pytest.mark.slow
@pytest.mark.parametrize("estimand", ["beta", "beta (null)", "beta (non-null)"])
@pytest.mark.parametrize("estimator", ["plain", "shrunk", "selected"])
def test_averages_over_elements(vectors, estimator, estimand):
    rows = vectors[(vectors["estimator"] == estimator) & (vectors["estimand"] == estimand)]
    measures = (
        AVERAGES + ["power"] + ["size"] * (estimand != "beta (non-null)") + RELATIVE * (estimand != "beta (null)")
    )
    if estimator == "selected" and estimand != "beta (non-null)":
        # A selected null term's estimates have a gap at their median, and a quantile's MCSE needs a smooth density.
        measures = [name for name in measures if name not in ("median_bias", "median_estimate", "robust_se")]
    if estimator != "plain":
        measures += [*differences(measures), "relative_precision", "relative_efficiency"]
    assert_calibrated(rows, measures)


@pytest.fixture(scope="module")
def trials():
    """Two rules for stopping after the first of two stages."""
    rng = np.random.default_rng(3)
    first, second = rng.normal(1, 1, (2, STUDIES, 300))
    early = correlated_pair(rng, first.shape, 0.5) / 2 + first > np.array([1.5, 1.0])[:, None, None]
    table = long_table(
        {"estimator": ["late", "soon"], "study": range(STUDIES), "replication": range(300)},
        estimate=np.where(early, first, (first + second) / 2),
        se=np.where(early, 1, 0.5**0.5),
        early=early,
        patients=np.where(early, 50, 100) + rng.poisson(5, early.shape),
        reason=np.where(early, "efficacy", np.where(second < 0, "futility", "end")),
        seconds=np.exp(0.7 * correlated_pair(rng, first.shape, 0.5)),
    )
    return simstudy.from_estimates(
        table, truth=1, by="study", extras=["early", "patients", "reason"], seconds="seconds"
    )


def test_extras_and_seconds(trials):
    measures = ["early", "patients", "reason[efficacy]", "reason[futility]", "reason[end]", "seconds"]
    summary = trials.summary(measures=["early", "patients", "reason", "seconds"], reference="late")
    for estimator, rows in summary.groupby("estimator"):
        assert_calibrated(rows, measures + differences(measures) * (estimator == "soon"))


def test_measures_given_an_extra(trials):
    measures = ["bias", "empirical_se", "rmse", "coverage", "power", "patients"]
    groups = trials.summary(measures=measures, given="early").groupby(["estimator", "early"])
    assert len(groups) == 4
    for _, rows in groups:
        assert_calibrated(rows, measures)
