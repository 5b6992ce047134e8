"""Default SEs and degrees of freedom: against R's estimatr, and where there can be none."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.methods import principal as p
from simstudy.methods import regression as r
from simstudy.methods.coverage_cases import CASES, cluster_trial, default_interval, small_sample
from simstudy.methods.numerics.regression import Errors, LeastSquares
from simstudy.methods.ordinal import cumulative_link

FOLDER = Path(__file__).parents[1] / "data"
DATA = pd.read_csv(FOLDER / "estimatr/data.csv")
EXPECTED = pd.read_csv(FOLDER / "estimatr/expected.csv", index_col=["case", "term"]).sort_index()
FEW_TREATED = FOLDER / "cases/few_treated_clusters.csv"
SANDWICHES = [p.er_joint, p.pi_joint, p.pi_weighting, p.pi_multiply_robust]


def numbers(found):
    return found.value, found.se, found.df


def estimatr(case, term):
    return pytest.approx(tuple(EXPECTED.loc[case, term]), rel=1e-7)


def trial(**parameters):
    return pd.DataFrame(p.principal(np.random.default_rng(1), **parameters).data)


def clustered(**parameters):
    return pd.DataFrame(cluster_trial(np.random.default_rng(1), **parameters).data)


@pytest.mark.parametrize(
    ("case", "formula", "options", "without_se"),
    [
        ("rows", "y ~ z + x", {"standard_error": "robust"}, []),
        ("clusters", "y ~ z + x", {"cluster": "g"}, []),
        ("pairs", "y ~ z + x", {"cluster": "pair"}, []),
        ("stata", "y ~ z + x", {"cluster": "g", "standard_error": "hc1"}, []),
        ("few_treated", "y ~ arm + x", {"cluster": "g"}, []),
        ("lone_row", "y ~ z + x + lone", {"standard_error": "robust"}, ["lone"]),
        ("far_row", "y ~ z + far", {"standard_error": "robust"}, []),
        ("far_row_clusters", "y ~ z + far", {"cluster": "g"}, []),
        ("local", "y ~ z + local", {"cluster": "g"}, ["local"]),
        ("fixed_effects", "y ~ z + x + C(g)", {"cluster": "g"}, []),
    ],
)
def test_least_squares_is_estimatr(case, formula, options, without_se):
    fit = r.ols(DATA, formula, **options)
    for term in EXPECTED.loc[case].index:
        if term in without_se:
            assert fit[term].se is None
            assert f"SE for '{term}'" in " ".join(fit.notes)
        else:
            assert numbers(fit[term]) == estimatr(case, term)


@pytest.mark.parametrize(
    ("case", "estimator", "options", "term"),
    [
        ("rows", p.itt, {}, "z"),
        ("clusters", p.itt, {"cluster": "g"}, "z"),
        ("counts", p.itt, {"weights": "count"}, "z"),
        ("as_treated", p.as_treated, {}, "s"),
        ("as_treated_clusters", p.as_treated, {"cluster": "g"}, "s"),
        ("per_protocol", p.per_protocol, {}, "s"),
        ("per_protocol_clusters", p.per_protocol, {"cluster": "g"}, "s"),
        ("wald", p.wald, {}, "s"),
        ("wald_clusters", p.wald, {"cluster": "g"}, "s"),
    ],
)
def test_comparisons_are_estimatr(case, estimator, options, term):
    fit = estimator(DATA, covariates=["x"], **options)
    assert numbers(fit["itt" if estimator is p.itt else "cace"]) == estimatr(case, term)


@pytest.mark.parametrize(("case", "cluster"), [("weights", None), ("weights_clusters", DATA["g"].to_numpy() - 1)])
def test_weighted_rows_are_estimatr(case, cluster):
    names = ["Intercept", "z", "x"]
    regression = LeastSquares(DATA.assign(Intercept=1.0)[names].to_numpy().T, names, DATA["w"].to_numpy())
    values, residuals = regression.coefficients(DATA["y"].to_numpy())
    errors = Errors(regression, "hc2", cluster)
    ses, dfs = np.diag(errors.covariance(residuals, residuals)) ** 0.5, errors.degrees_of_freedom(np.eye(3))
    for name, *found in zip(names, values, ses, dfs, strict=True):
        assert tuple(found) == estimatr(case, name)


@pytest.mark.slow
def test_the_logits_have_the_cr2_of_their_working_regression():
    for estimator, prefix in ((r.logistic, ""), (r.multinomial, "1:"), (cumulative_link, "")):
        fit = estimator(DATA, "event ~ arm + x", cluster="g")
        for term in ("arm", "x"):
            assert numbers(fit[prefix + term]) == pytest.approx(tuple(EXPECTED.loc["logistic", term]), rel=1e-4)


def test_a_multinomial_contrast_does_not_depend_on_the_baseline():
    data = clustered(treated_clusters=6)
    one, other = (r.multinomial(data, "rating ~ z + x", baseline=k, cluster="group") for k in ("0", "2"))
    assert numbers(one["2:z"])[1:] == pytest.approx(numbers(other["0:z"])[1:])


@pytest.mark.parametrize(
    "estimator",
    [r.multinomial, cumulative_link, partial(cumulative_link, link="probit", scale=["x"], category_specific=["z"])],
)
def test_with_many_clusters_the_correction_vanishes(estimator):
    data = clustered(clusters=4000, treated_clusters=2000, cluster_size=3)
    new, old = (
        estimator(data, "rating ~ z + x", cluster="group", standard_error=kind)
        for kind in ("robust" if estimator is r.multinomial else "auto", "hc0")
    )
    assert [e.se or 0 for e in new.values()] == pytest.approx([e.se or 0 for e in old.values()], rel=2e-3)


def test_the_small_cases_have_their_right_limits():
    columns = ["estimate", "se", "lower", "upper"]
    small = simstudy.fit(FOLDER / "cases/small_trial.csv", "itt", outcome="y", assigned="z", covariates=list("abcd"))
    assert small.estimates[columns].iloc[0].tolist() == pytest.approx([-0.34873682, 0.6372947, -1.7403504, 1.0428767])
    few = simstudy.fit(FEW_TREATED, "ols", formula="y ~ three", cluster="g").estimates
    assert few[columns].iloc[1].tolist() == pytest.approx([0.19846847, 0.5001081, -1.6819296, 2.078867])
    with pytest.raises(InputError, match="no cluster-robust SE for 'one'"):
        simstudy.fit(FEW_TREATED, "ols", formula="y ~ one", cluster="g")


@pytest.mark.parametrize("kind", [{}, {"standard_error": "hc0"}])
@pytest.mark.parametrize(
    ("estimator", "outcome"),
    [(r.ols, "y"), (r.logistic, "event"), (r.multinomial, "rating"), (cumulative_link, "rating")],
)
def test_one_treated_cluster_gives_no_se(estimator, outcome, kind):
    data = clustered(treated_clusters=1, cluster_size=40)
    with pytest.raises(FitError, match="one cluster alone"):
        estimator(data, f"{outcome} ~ z", cluster="group", **kind)
    fit = estimator(data, f"{outcome} ~ z + x", cluster="group", **kind)
    assert {found.se for name, found in fit.items() if name.rstrip("]").endswith("z")} == {None}
    assert all(found.se > 0 for name, found in fit.items() if name.rstrip("]").endswith("x"))


@pytest.mark.parametrize("estimator", [*SANDWICHES, p.pi_matching, p.as_treated, p.per_protocol])
def test_compliers_in_one_cluster_are_refused(estimator):
    data = clustered()
    with pytest.raises(FitError, match="no cluster-robust SE"):
        estimator(data.assign(s=data["s"] * (data["group"] == 0)), cluster="group")


def test_one_treated_person_is_refused():
    with pytest.raises(FitError, match="one row alone"):
        p.itt(DATA, assigned="lone")


@pytest.mark.parametrize("estimator", SANDWICHES)
def test_few_treated_clusters_widen_the_stratum_estimators(estimator):
    new, old = (estimator(clustered(), cluster="group", standard_error=kind)["cace"] for kind in ("auto", "hc0"))
    assert (new.value, old.df) == (old.value, 39)
    assert new.se > 1.1 * old.se
    assert new.df < 3


@pytest.mark.parametrize("clusters", [None, 4, 50_000])
def test_memory_is_linear_in_the_rows(clusters):
    data = trial(n=200_000).assign(group=np.arange(200_000) % (clusters or 1))
    options = {"covariates": ["x"], "cluster": clusters and "group"}
    p.itt(data[:100], **options)  # so that imports are not counted
    tracemalloc.start()
    p.itt(data, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(data)


def test_wald_names_the_covariate_that_copies_the_treatment():
    with pytest.raises(FitError, match="covariate 'dose' copies 's'"):
        p.wald(DATA.assign(dose=5 - 2 * DATA["s"]), covariates=["x", "dose"])
    with pytest.raises(FitError, match="covariates 'x', 'sum' together copy 's'"):
        p.wald(DATA.assign(sum=DATA["s"] + DATA["x"]), covariates=["x", "sum"])
    with pytest.raises(FitError, match="covariate 'offer' copies 'z'"):
        p.wald(DATA.assign(offer=DATA["z"]), covariates=["offer"])


def test_per_protocol_reports_its_rows():
    assert f"Used {(DATA['s'] == DATA['z']).sum()} of the 120 rows" in simstudy.fit(DATA, "per_protocol").notes[-1]


def test_the_matching_variance_is_abadie_and_imbens():
    data = pd.DataFrame(r.confounded(np.random.default_rng(1), n=80, intercept=0).data)
    fit = r.ps_matching(data, "y", "treated", ["x1", "x2"])
    score, y, treated = fit.rows()["score"].to_numpy(), data["y"].to_numpy(), data["treated"].to_numpy() == 1
    nearest = abs(score[:, None] - score[~treated]).argsort(axis=1)
    differences = y[treated] - y[~treated][nearest[treated, 0]]
    uses = np.bincount(nearest[treated, 0], minlength=(~treated).sum())
    variances = y[~treated][nearest[~treated, :5]].var(axis=1, ddof=1)
    variance = differences.var(ddof=1) / treated.sum() + (uses * (uses - 1)) @ variances / treated.sum() ** 2
    assert fit["att"].se == pytest.approx(variance**0.5)


@pytest.mark.parametrize("name", ["er_joint", "pi_joint", "pi_weighting", "pi_multiply_robust"])
def test_fit_resamples_a_small_trial_unless_told_not_to(name):
    small, fit = trial(n=50), partial(simstudy.fit, estimators=name, covariates=["x"], workers=1)
    default, own = fit(small), fit(small, bootstrap=0)
    assert "bootstrap=0 turns it off" in " ".join(default.notes)
    pd.testing.assert_frame_equal(default.estimates, fit(small, bootstrap=1000).estimates)
    assert own.estimates["se"][0] == own.fits[name]["cace"].se != default.estimates["se"][0]
    assert "too narrow" in own.notes[-1]
    assert "resamples" not in " ".join(fit(trial(n=500)).notes)


def test_a_fit_that_cannot_be_resampled_keeps_its_limits():
    def mean(data):
        fit = Fit({"mean": Estimate(data["y"].mean(), 1.0)})
        fit.needs_bootstrap, fit.not_resampled = "there are few rows", "rows depend on each other"
        return fit

    assert simstudy.fit(DATA, mean).notes[-1] == "mean: These limits are its own, though there are few rows."


def difference(data):
    return data["y"][data["z"] == 1].mean() - data["y"][data["z"] == 0].mean()


def test_too_few_resamples_are_an_error():
    with pytest.raises(InputError, match=r"bootstrap=39 is too few.*at least 40"):
        simstudy.fit(DATA, "itt", bootstrap=39)
    with pytest.raises(InputError, match="cluster= cannot go with bootstrap=0"):
        simstudy.fit(DATA, difference, cluster="g", bootstrap=0)


@pytest.mark.slow
def test_the_cluster_bootstrap_allows_for_few_treated_clusters():
    fit = partial(simstudy.fit, cluster="group", workers=1)
    data, limits = clustered().eval("unused = group == 20"), ["lower", "upper"]
    cr2 = fit(data, "itt").estimates[limits].iloc[0]
    assert fit(data, "itt", bootstrap=200).estimates[limits].iloc[0].tolist() == cr2.tolist()
    resampled = fit(data, difference)
    assert "2.34 degrees of freedom" in resampled.notes[-1]
    assert np.ptp(resampled.estimates[limits].iloc[0]) == pytest.approx(np.ptp(cr2), rel=0.15)
    assert fit(clustered(treated_clusters=1), difference).estimates[["se", *limits]].isna().all(axis=None)


@pytest.mark.parametrize("name", ["itt_20", "pi_weighting_3_of_40", "er_joint_50", "pi_weighting_50"])
def test_the_study_measures_the_interval_that_fit_gives(name):
    rng, case = np.random.default_rng(1), CASES[name]
    data = small_sample(rng, name).data
    ours = default_interval(data, {"case": name}, rng)["effect"]
    row = simstudy.fit(data, case.estimator, **case.options, workers=1).estimates.iloc[0]
    if ours.lower is None:
        assert (ours.value, ours.se) == pytest.approx((row["estimate"], row["se"]))
    else:  # the resamples differ, and each 2.5% quantile of 1,000 has an SD of 0.085 SEs
        assert (ours.lower, ours.upper) == pytest.approx((row["lower"], row["upper"]), abs=0.4 * row["se"])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_default_intervals_cover_in_small_samples():
    summary = simstudy.run("small_samples", progress=False).summary().set_index(["estimator", "case"]).sort_index()
    default = summary.loc["default"].drop("ols_1_of_60")
    assert summary.loc[("default", "ols_1_of_60"), "failure_rate"] == 1
    assert default.index[~(default["coverage"] >= 0.93)].tolist() == []
    assert default["failure_rate"].max() < 0.05
    assert summary.loc["plain", "coverage"].max() < 0.93
