import gc
import json
import weakref

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from methods import plain_likelihood
from scipy import special

from simstudy import FitError, InputError, NotConverged
from simstudy.methods.principal import er_joint, pi_weighting, principal

NAMES = ["x", "x2", "x3", "x4", "x5"]
HARD = [
    {"n": 100, "odds_ratio": 0.5, "pi_deviation": 1, "nace": 0.5},
    {"n": 100, "odds_ratio": 1, "pi_deviation": 0, "nace": 0},
    {"n": 500, "odds_ratio": 1, "pi_deviation": 2, "nace": 1},
]
both = pytest.mark.parametrize("estimator", [er_joint, pi_weighting])


def trial(seed=0, **parameters):
    defaults = {
        "n_covariates": 5,
        "odds_ratio": 0.3,
        "complier_slope": 0.5,
        "pi_deviation": 0.5,
        "complier_sd": 1.4,
    }
    return principal(np.random.default_rng(seed), **defaults | parameters).data


def block(count, **parameters):
    return principal.block(np.random.default_rng(0).spawn(count), **parameters).data


def design(data, names):
    return np.column_stack([np.ones(len(data["y"])), *(data[name] for name in names)])


@pytest.mark.parametrize(
    ("covariates", "n", "adjust"), [(0, 400, True), (1, 150, True), (3, 1500, True), (2, 500, False)]
)
def test_er_joint_maximises_the_plain_likelihood(covariates, n, adjust):
    data, names = trial(n=n, bimodal=covariates == 3), NAMES[:covariates]
    x = design(data, names)
    cace, se, loglik = plain_likelihood.maximise(data["y"], data["z"], data["s"], x, x if adjust else x[:, :1])
    fit = er_joint(data, covariates=names, adjust_outcome=adjust)
    assert fit["cace"].value == pytest.approx(cace, abs=1e-5)
    assert fit["cace"].se == pytest.approx(se, rel=2e-4)
    assert fit["loglik"].value == pytest.approx(loglik, abs=1e-7)


@pytest.mark.parametrize(("covariates", "n"), [(0, 200), (1, 500), (5, 2000)])
@pytest.mark.parametrize("estimand", ["cace", "nace"])
def test_pi_weighting_is_logit_then_wls_with_the_stacked_sandwich(covariates, n, estimand):
    data, names = trial(n=n), NAMES[:covariates]
    y, z, s, x = data["y"], data["z"], data["s"], design(data, names)
    regressors = np.column_stack([z, x])

    def weights(beta):
        complier = np.where(z == 1, s, special.expit(x @ beta))
        return complier if estimand == "cace" else 1 - complier

    def equations(stacked):
        theta, beta = np.split(stacked, [regressors.shape[1]])
        regression = regressors.T * weights(beta) * (y - regressors @ theta)
        return np.vstack([regression, x.T * z * (s - special.expit(x @ beta))])

    beta = sm.Logit(s[z == 1], x[z == 1]).fit(disp=0).params
    stacked = np.concatenate([sm.WLS(y, regressors, weights(beta)).fit().params, beta])
    bread = np.linalg.inv(plain_likelihood.jacobian(lambda at: equations(at).sum(1), stacked))
    fit = pi_weighting(data, covariates=names)[estimand]
    assert fit.value == pytest.approx(stacked[0], abs=1e-9)
    assert fit.se == pytest.approx(np.linalg.norm(bread[0] @ equations(stacked)), rel=1e-6)


def test_both_match_the_reference_values_on_jobs_ii(shared):
    expected = json.loads((shared / "data/trials/expected.json").read_text())["files"]["jobs2.csv"]
    frame, checked = pd.read_csv(shared / "data/trials/jobs2.csv"), 0
    routes = {
        "er_joint_class_slopes": (er_joint, "cace", "se_sandwich", 1e-4),
        "pi_weighting_cace": (pi_weighting, "cace", "se_stacked", 1e-6),
        "pi_weighting_nace": (pi_weighting, "nace", "se_stacked", 1e-6),
    }
    for result in (result for result in expected["results"] if result["estimator"] in routes):
        estimator, estimand, se, tolerance = routes[result["estimator"]]
        fit = estimator(frame, "depress6", "Z", "W", expected["covariate_sets"][result["covariates"]])[estimand]
        assert (fit.value, fit.se) == pytest.approx((result["estimate"], result[se]), abs=tolerance)
        checked += 1
    assert checked == 9


@pytest.mark.parametrize("setting", HARD)
def test_the_default_search_finds_the_highest_maximum(setting):
    data = block(2000, **setting)
    default, one, many = (er_joint.block(data, covariates=["x"], starts=k)["loglik"].value for k in (None, 1, 41))
    assert np.mean(default > many - 1e-5) >= 0.995
    assert np.mean(one > many - 1e-5) < 0.995  # so the setting is a hard one


@pytest.mark.parametrize("setting", HARD)
def test_plain_em_from_random_starts_finds_nothing_higher(setting):
    data = block(200 if setting["n"] == 100 else 40, **setting)
    plain = plain_likelihood.many_start_em(data, 5, np.random.default_rng(1), steps=150)
    ours = er_joint.block(data, covariates=["x"])["loglik"].value
    assert np.mean(ours > plain - 1e-5) >= 0.995
    assert np.median(ours - plain) < 1e-3  # EM does get there


@both
def test_a_block_gives_the_bits_of_single_fits(estimator):
    data = block(12, n=700, n_covariates=2)
    together = estimator.block(data, covariates=["x", "x2"])["cace"]
    for r in range(12):
        alone = estimator({name: column[r] for name, column in data.items()}, covariates=["x", "x2"])["cace"]
        assert (alone.value, alone.se) == (together.value[r], together.se[r])


@both
@given(
    seed=st.integers(0, 10**6),
    unit=st.floats(1e-6, 1e6),
    scale=st.floats(1e-6, 1e6),
    shift=st.floats(-1e3, 1e3),
)
def test_fits_ignore_row_order_and_units_and_scale_with_the_outcome(estimator, seed, unit, scale, shift):
    frame = pd.DataFrame(trial(seed, n=300))
    changed = frame.sample(frac=1, random_state=seed).assign(
        x=lambda f: (f.x + shift) * unit, y=lambda f: (f.y + shift) * scale, z=lambda f: f.z.astype(bool)
    )
    before, after = (estimator(data, covariates=["x", "x2"])["cace"] for data in (frame, changed))
    assert after.value / scale == pytest.approx(before.value, abs=1e-7)
    assert after.se / scale == pytest.approx(before.se, rel=1e-5)


@both
@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        (lambda d: {"x2": 0 * d["x"] + 0.1}, FitError, "'x2' is constant, or collinear"),
        (lambda d: {"x2": 3 * d["x"] - 1}, FitError, "'x2' is constant, or collinear"),
        (lambda d: {"y": 0 * d["y"] + 0.3}, FitError, "outcome 'y' is constant"),
        (lambda d: {"y": np.where(d["x"] > 2, np.inf, d["y"])}, FitError, "'y' has infinite"),
        (lambda d: {"z": d["z"] + 1}, FitError, "'z' must hold only 0 and 1"),
        (lambda d: {"s": 0 * d["s"]}, FitError, "no compliers"),
        (lambda d: {"z": 0 * d["z"] + 1}, FitError, "assigned to control"),
        (lambda d: {"s": d["z"] * (d["x"] > 0)}, NotConverged, "separate"),
        (lambda d: {"x2": d["s"] * (d["x"] > 0)}, NotConverged, "separate"),
        (lambda d: {"y": [f"a{k}" for k in range(len(d["y"]))]}, InputError, "'y' is not numeric"),
    ],
)
def test_data_with_no_estimate_names_the_cause(estimator, change, kind, cause):
    data = trial()
    with pytest.raises(kind, match=cause):
        estimator(data | change(data), covariates=["x", "x2"])


def test_a_stratum_that_can_be_fitted_exactly_has_no_maximum():
    data = trial()
    data["s"][np.flatnonzero(data["s"])[2:]] = 0
    with pytest.raises(FitError, match="no maximum"):
        er_joint(data, covariates=["x"])


@both
def test_a_wrong_column_names_the_nearest(estimator):
    with pytest.raises(InputError, match="Did you mean 'x2'"):
        estimator(trial(), covariates=["xx2"])


@both
def test_a_fit_frees_its_data_without_the_garbage_collector(estimator):
    data = block(3)
    alive = weakref.ref(data["y"])
    gc.disable()
    try:
        estimator.block(data)
        del data
        assert alive() is None
    finally:
        gc.enable()
