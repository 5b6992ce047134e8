"""What all the estimators share, and the ones that have no reference values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from methods import plain_likelihood
from scipy import optimize, special, stats

import simstudy
from simstudy import FitError
from simstudy.methods import principal as p
from simstudy.methods.numerics.matching import Neighbours

OF_THE_CACE = [
    p.er_joint,
    p.pi_joint,
    p.pi_weighting,
    p.pi_matching,
    p.pi_multiply_robust,
    p.wald,
    p.as_treated,
    p.per_protocol,
]
X = ["x", "x2"]
each = pytest.mark.parametrize("estimator", OF_THE_CACE, ids=lambda function: function.__name__)


def trial(seed=0, **parameters):
    slopes = {"complier_slope": 0.5, "never_taker_slope": 0.5}
    return pd.DataFrame(p.principal(np.random.default_rng(seed), n_covariates=2, **slopes | parameters).data)


def pair(fit, estimand="cace"):
    return fit[estimand].value, fit[estimand].se


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parameters", "names"),
    [
        ({}, [f.__name__ for f in OF_THE_CACE] + ["itt"]),
        ({"binary": True}, ["er_joint", "pi_joint", "pi_weighting", "pi_matching", "pi_multiply_robust", "wald"]),
        (
            {"always_taker_share": 0.4, "n": 1500},
            ["er_joint", "pi_joint", "pi_weighting", "pi_multiply_robust", "wald"],
        ),
        (
            {"always_taker_share": 0.4, "n": 1500, "binary": True},
            ["er_joint", "pi_joint", "pi_weighting", "wald"],
        ),
        ({"pi_deviation": 1, "never_taker_sd": 2}, ["er_joint", "wald"]),
        ({"nace": 0.5, "errors": "skewed"}, ["pi_weighting", "pi_matching", "pi_multiply_robust", "itt"]),
    ],
)
def test_coverage_is_nominal_where_the_assumptions_hold(parameters, names):
    parameters = {"n": 800, "complier_slope": 0.5, "never_taker_slope": 0.5} | parameters
    summary = simstudy.run(p.principal, names, parameters=parameters, replications=1000, progress=False).summary()
    rows = summary[summary["coverage"].notna()].set_index(["estimator", "estimand"])
    assert set(rows.index.get_level_values(0)) == set(names)
    assert rows["failures"].max() <= 2
    assert (rows["coverage"] - 0.95).abs()[lambda gap: gap > 3.5 * 0.0069].to_dict() == {}
    assert (rows["bias"].abs() / rows["empirical_se"])[lambda ratio: ratio > 0.15].to_dict() == {}


@each
@pytest.mark.parametrize(
    "kind", [{}, {"binary": True}, {"always_taker_share": 0.3}], ids=["normal", "binary", "two-sided"]
)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), unit=st.floats(1e-5, 1e5), scale=st.floats(1e-5, 1e5))
def test_results_ignore_row_order_and_units_and_scale_with_the_outcome(estimator, kind, seed, unit, scale):
    frame = trial(seed, n=900, **kind | ({"always_taker_share": 0} if estimator is p.pi_matching else {}))
    changed = frame.sample(frac=1, random_state=seed).assign(
        x=lambda f: (f.x + 50) * unit, y=lambda f: (f.y - 7) * scale
    )
    before, after = (pair(estimator(data, covariates=X)) for data in (frame, changed))
    assert np.array(after) / scale == pytest.approx(before, rel=1e-4, abs=1e-6)


@each
def test_labels_categories_and_counts_give_the_result_of_plain_numbers(estimator):
    frame = trial().assign(count=np.arange(500) % 3, site=np.resize(["north", "South", "east", "south "], 500))
    plain = frame.assign(n=frame["site"] == "north", e=frame["site"] == "east").loc[frame.index.repeat(frame["count"])]
    labelled = frame.assign(z=frame["z"].map({1: "Drug", 0: "placebo"}), s=frame["s"].map({1: "Yes", 0: "no"}))
    found = estimator(labelled, covariates=["x", "site"], treated="drug", weights="count")
    assert pair(found) == pytest.approx(pair(estimator(plain, covariates=["x", "n", "e"])), rel=1e-5)


@each
def test_copies_within_clusters_add_no_information(estimator):
    frame = trial().assign(person=range(500))
    options = {"standard_error": "hc0"} | ({"neighbours": 1} if estimator is p.pi_matching else {})
    value, se = pair(estimator(frame, covariates=X, **options))
    clustered = estimator(pd.concat([frame] * 3), covariates=X, cluster="person", **options)
    assert (*pair(clustered), clustered["cace"].df) == pytest.approx((value, se * (500 / 499) ** 0.5, 499), rel=1e-4)


def test_clustered_two_stage_least_squares_is_linearmodels():
    from linearmodels import IV2SLS

    frame = trial(always_taker_share=0.3).assign(site=np.arange(500) % 25)
    theirs = IV2SLS(frame["y"], sm.add_constant(frame[X]), frame["s"], frame["z"]).fit(
        cov_type="clustered", clusters=frame["site"]
    )
    assert pair(p.wald(frame, covariates=X, cluster="site", standard_error="hc0")) == pytest.approx(
        (theirs.params["s"], theirs.std_errors["s"] * (25 / 24) ** 0.5)
    )


def test_three_bernoulli_strata_maximise_the_plain_likelihood():
    frame = trial(n=3000, binary=True, always_taker_share=0.4, pi_deviation=0.5)
    y, z, s, x = *(frame[name].to_numpy() for name in "yzs"), sm.add_constant(frame[["x"]]).to_numpy()

    def parts(theta):
        shares = special.softmax([0 * y, x @ theta[:2], x @ theta[2:4]], axis=0)
        return shares, lambda u, arm: special.expit(theta[4 + u] + theta[7] * arm * (u == 1) + theta[8] * x[:, 1])

    def rows(theta):
        shares, risk = parts(theta)
        allowed = s == 0, s == z, s == 1
        return np.log(sum(allowed[u] * shares[u] * np.where(y, risk(u, z), 1 - risk(u, z)) for u in range(3)))

    def cace(theta):
        shares, risk = parts(theta)
        return np.average(risk(1, 1) - risk(1, 0), weights=shares[1])

    def gradient(theta):
        return plain_likelihood.jacobian(rows, theta).sum(0)

    theta = optimize.minimize(lambda t: -rows(t).sum(), np.zeros(9), jac=lambda t: -gradient(t)).x
    direction = np.linalg.solve(
        plain_likelihood.jacobian(gradient, theta, 1e-4), plain_likelihood.jacobian(cace, theta)
    )
    fit = p.er_joint(frame, covariates=["x"])
    expected = cace(theta), np.linalg.norm(plain_likelihood.jacobian(rows, theta) @ direction), rows(theta).sum()
    assert (*pair(fit), fit["loglik"].value) == pytest.approx(expected, abs=1e-5)


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=15),
    st.lists(st.integers(0, 12), min_size=1, max_size=15),
    st.integers(1, 4),
)
def test_matching_agrees_with_a_distance_matrix(targets, pool, neighbours):
    distance = np.abs(np.subtract.outer(targets, pool))
    matched = distance <= np.sort(distance)[:, [min(neighbours, len(pool)) - 1]]
    found = Neighbours(np.array(targets) / 10, np.array(pool) / 10, neighbours).weights()
    assert found == pytest.approx((matched / matched.sum(1, keepdims=True)).sum(0))


@each
def test_full_compliance_gives_the_itt(estimator):
    frame = trial().assign(s=lambda f: f["z"])
    ols = sm.OLS(frame["y"], sm.add_constant(frame[["z", *X]])).fit(cov_type="HC2")
    fit = estimator(frame, covariates=X)
    assert pair(fit) == pytest.approx((ols.params["z"], ols.bse["z"]))
    assert estimator in (p.as_treated, p.per_protocol) or "the CACE is the ITT" in fit.notes[0]


@each
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x2": 3.3}, "'x2' is constant, or collinear"),
        ({"x2": lambda f: 2 * f.x + 1}, "'x2' is constant, or collinear"),
        ({"s": 0}, "no compliers|'s' is constant"),
        ({"z": lambda f: f.z + 1}, "treated="),
    ],
)
def test_data_with_no_estimate_names_the_cause(estimator, change, cause):
    with pytest.raises(FitError, match=cause):
        estimator(trial().assign(**change), covariates=X)


@pytest.mark.parametrize("estimator", OF_THE_CACE[:5], ids=lambda function: function.__name__)
@pytest.mark.parametrize("binary", [False, True])
def test_separation_is_named(estimator, binary):
    with pytest.raises(FitError, match="separate"):
        estimator(trial(binary=binary).assign(s=lambda f: f.z * (f.x > 0)), covariates=X)


def test_a_column_that_is_constant_among_the_rows_with_weight_is_named():
    frame = trial().assign(x2=lambda f: f.x2 * (f.z > f.s))
    for estimator in (p.pi_weighting, p.per_protocol):
        with pytest.raises(FitError, match="'x2' is constant"):
            estimator(frame, covariates=X)


def test_leverage_of_one_is_named_with_an_alternative():
    with pytest.raises(FitError, match=r"leverage 1.*hc2"):
        p.itt(trial().assign(x2=np.arange(500) == 0), covariates=X, standard_error="hc3")


def test_a_weak_instrument_gives_two_rays_or_the_whole_line():
    people = np.arange(500)
    frame = pd.DataFrame({"z": people % 2, "s": 1 * (people // 2 < 100 + 5 * (people % 2)), "y": np.sin(people // 2)})
    fits = [p.wald(frame.assign(y=frame["y"] + shift * frame["z"])) for shift in (0, 1)]
    assert (fits[0]["cace"].lower, fits[0]["cace"].upper, fits[1]["cace"].two_rays) == (-np.inf, np.inf, True)
    assert "weak" in fits[0].notes[-1]
    for limit in (fits[1]["cace"].lower, fits[1]["cace"].upper):
        test = sm.OLS(frame["y"] + frame["z"] - limit * frame["s"], sm.add_constant(frame["z"])).fit(cov_type="HC2")
        assert abs(test.tvalues["z"]) == pytest.approx(stats.t.ppf(0.975, 498))


@pytest.mark.slow
def test_the_true_violation_restores_the_cace():
    frame = trial(n=50_000, nace=0.4, pi_deviation=0.8, always_taker_share=0)
    found = [
        p.er_sensitivity(frame, covariates=X, assumed_nace=[0.4])["cace[nace=0.4]"],
        p.er_joint(frame, covariates=X, nace=0.4)["cace"],
    ]
    for scale in ("mean_difference", "standardized"):
        found.append(p.pi_sensitivity(frame, covariates=X, scale=scale, assumed_deviation=[0.8])[f"cace[{scale}=0.8]"])
    assert [abs(estimate.value - 0.5) < 3.5 * estimate.se for estimate in found] == [True] * 4
    sample = p.principal(np.random.default_rng(0), n=50_000, binary=True, pi_deviation=1)
    odds = next(
        iter(p.pi_sensitivity(sample.data, covariates=["x"], scale="odds_ratio", assumed_deviation=[np.e]).values())
    )
    assert abs(odds.value - sample.truth["cace"]) < 3.5 * odds.se


def test_tipping_points():
    frame = trial(n=1000)
    fit, treated = p.er_sensitivity(frame), frame[frame["z"] == 1]
    assert fit["tipping_point"].value == pytest.approx(p.itt(frame)["itt"].value / (1 - treated["s"].mean()))
    assert p.wald(frame, nace=fit["interval_tipping_point"].value)["cace"].p_value == pytest.approx(0.05)
    far = p.pi_sensitivity(frame.assign(y=frame["y"] + 50 * frame["z"]), scale="standardized")
    assert "tipping_point" not in far
    assert "does not reach 0" in far.notes[0]


def test_bounds():
    frame = trial(binary=True, compliance_intercept=1)
    effect, share = p.itt(frame)["itt"].value, frame.query("z == 1")["s"].mean()
    found = {name: bound.value for name, bound in p.average_effect_bounds(frame).items()}
    assert found == pytest.approx(
        {
            "same_sign_lower": effect,
            "same_sign_upper": effect / share,
            "lower": effect,
            "upper": effect / (2 * share - 1),
        }
    )
    assert "unbounded" in p.average_effect_bounds(trial(compliance_intercept=-1)).notes[-1]
    with pytest.raises(FitError, match="contradict"):
        p.balke_pearl(frame.assign(y=frame["z"], s=0))


def test_the_multinomial_scores_se_is_the_jackknifes():
    frame = trial(n=300, always_taker_share=0.3, odds_ratio=0.2, complier_slope=2, never_taker_slope=2)

    def cace(data):
        return p.pi_weighting(data, covariates=["x"], score_model="multinomial")["cace"]

    left_out = [cace(frame.drop(index=row)).value for row in frame.index]
    assert cace(frame).se == pytest.approx(np.std(left_out) * (len(frame) - 1) ** 0.5, rel=0.05)
