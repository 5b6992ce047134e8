import numba
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import simstudy
from simstudy.methods.numerics import elementary, uniforms
from simstudy.methods.principal import itt, principal, wald

N = 200_000


def within_error(fit, expected):
    assert np.all(np.abs(fit.params - expected) < 4 * fit.bse), fit.params


def test_every_parameter_of_equations_1_and_2_is_recovered():
    sample = principal(
        np.random.default_rng(0),
        n=N,
        cace=0.7,
        nace=-0.3,
        odds_ratio=0.4,
        pi_deviation=0.6,
        complier_slope=0.5,
        never_taker_slope=-0.2,
        complier_sd=1.5,
        never_taker_sd=0.8,
        compliance_intercept=0.3,
        assignment_probability=0.7,
    )
    y, z, s, x = (sample.data[name] for name in "yzsx")
    assert list(sample.data) == ["y", "z", "s", "x"]
    assert (sample.truth["cace"], sample.truth["nace"]) == (0.7, -0.3)
    assert stats.kstest(x, "norm").pvalue > 1e-3
    within_error(sm.OLS(z, sm.add_constant(x)).fit(), [0.7, 0])
    assert not s[z == 0].any()
    within_error(sm.Logit(s[z == 1], sm.add_constant(x[z == 1])).fit(disp=0), [0.3, np.log(0.4)])
    for received, mean, sd in ((1, 1.7 + 0.5 * x, 1.5), (0, 0.1 - 0.2 * x, 0.8)):
        assert stats.kstest(((y - mean) / sd)[(z == 1) & (s == received)], "norm").pvalue > 1e-3
    share = special.expit(0.3 + np.log(0.4) * x)
    mixture = share * stats.norm.cdf(y, 1 + 0.5 * x, 1.5) + (1 - share) * stats.norm.cdf(y, 0.4 - 0.2 * x, 0.8)
    assert stats.kstest(mixture[z == 0], "uniform").pvalue > 1e-3


def test_only_compliers_are_bimodal():
    data = principal(np.random.default_rng(0), n=N, bimodal=True, mode_distance=4, odds_ratio=0.1).data
    compliers, never_takers = data["s"] == 1, data["z"] > data["s"]
    modes = stats.kstest(data["y"][compliers] - 1.5, lambda e: (stats.norm.cdf(e - 2) + stats.norm.cdf(e + 2)) / 2)
    assert modes.pvalue > 1e-3
    assert stats.pearsonr(data["y"][compliers], data["x"][compliers]).pvalue > 1e-3
    assert stats.kstest(data["y"][never_takers] - 1, "norm").pvalue > 1e-3


def test_further_covariates_are_independent_and_share_the_odds_ratio():
    data = principal(np.random.default_rng(0), n=N, n_covariates=4, odds_ratio=0.2).data
    x = np.column_stack([data[name] for name in ("x", "x2", "x3", "x4")])
    assert np.abs(np.cov(x.T) - np.eye(4)).max() < 4 * np.sqrt(2 / N)
    treated = data["z"] == 1
    within_error(sm.Logit(data["s"][treated], x[treated]).fit(disp=0), np.log(0.2) / 2)


@numba.njit
def elementary_functions(x, positive, fraction):
    return elementary.expit(x), elementary.log(positive), elementary.on_circle(fraction)


@given(st.floats(-690, 690), st.floats(1e-300, 1e300), st.floats(0, 1))
def test_the_polynomials_agree_with_the_c_library(x, positive, fraction):
    expit, log, circle = elementary_functions(x, positive, fraction)
    angle = 2 * np.pi * (fraction - 0.5)
    assert expit == pytest.approx(special.expit(x), rel=1e-12, abs=0)
    assert log == pytest.approx(np.log(positive), rel=1e-14, abs=0)
    assert circle == pytest.approx((np.cos(angle), np.sin(angle)), abs=1e-14)


@numba.njit
def draw(address, out):
    uniforms.draw_uniforms(address, out)


@pytest.mark.parametrize("kind", [np.random.SFC64, np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_kernel_draws_what_numpy_would(kind):
    ours, theirs, out = np.random.Generator(kind(3)), np.random.Generator(kind(3)), np.empty(100)
    draw(uniforms.addresses([ours])[0], out)
    assert np.array_equal([*out, ours.random()], theirs.random(101))


@pytest.mark.parametrize("errors", ["skewed", "heavy_tailed"])
def test_other_errors_have_mean_0_and_variance_1(errors):
    data = principal(np.random.default_rng(0), n=10 * N, errors=errors).data
    noise = data["y"][data["z"] == 0] - 1
    assert abs(noise.mean()) < 4 * stats.sem(noise)
    assert abs(np.mean(noise**2) - 1) < 4 * stats.sem(noise**2)
    assert (stats.skew(noise) > 1.5, stats.kurtosis(noise) > 3) == (errors == "skewed", True)


def test_the_truths_of_a_binary_two_sided_misspecified_trial_are_exact():
    parameters = {
        "binary": True,
        "always_taker_share": 0.3,
        "compliance_curvature": 0.5,
        "complier_slope": 1,
        "pi_deviation": 0.4,
        "n": 10 * N,
    }
    sample, unaffected = (principal(np.random.default_rng(0), nace=nace, **parameters) for nace in (0.6, 0))
    for found, wanted in (
        (itt(sample.data)["itt"], sample.truth["itt"]),
        (wald(unaffected.data)["cace"], unaffected.truth["cace"]),
    ):
        assert abs(found.value - wanted) < 4 * found.se
    assert sample.truth["nace"] == pytest.approx(special.expit(0.2) - special.expit(-0.4))
    x, s, controls = sample.data["x"], sample.data["s"], sample.data["z"] == 0
    assert s[controls].mean() == pytest.approx(
        0.3 * special.expit(-np.log(0.5) * x - 0.5 * (x**2 - 1)).mean(), abs=0.0015
    )


def test_the_papers_cells_keep_their_numbers():
    results = simstudy.run("principal", replications=3, progress=False)
    assert results.estimates["estimate"].iloc[[0, 4, -4]].tolist() == pytest.approx(
        [0.181150924, 0.521474144, 0.947825155], abs=1e-7
    )
