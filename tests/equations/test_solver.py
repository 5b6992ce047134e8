"""Estimates and SEs against other libraries and closed forms, and the causes of failed fits."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from scipy import optimize, stats

import simstudy
from simstudy import FitError, estimating_equations, maximum_likelihood


def from_data(data):
    return {"b": data["start"] * np.ones(data["X"].shape[1])}


@maximum_likelihood(start=from_data)
def logistic(p, data):
    return log_sigmoid((2 * data["y"] - 1) * (data["X"] @ p["b"]))


@maximum_likelihood(start=from_data)
def naive_logistic(p, data):
    chance = 1 / (1 + jnp.exp(-data["X"] @ p["b"]))
    return data["y"] * jnp.log(chance) + (1 - data["y"]) * jnp.log(1 - chance)


@estimating_equations(start=from_data)
def logistic_equations(p, data):
    return data["X"] * (data["y"] - sigmoid(data["X"] @ p["b"]))[:, None]


@maximum_likelihood(start=from_data)
def poisson(p, data):
    return data["y"] * (data["X"] @ p["b"]) - jnp.exp(data["X"] @ p["b"])


@maximum_likelihood(start={"b": np.zeros(3), "sd": 1.0}, bounds={"sd": (0, None)})
def line(p, data):
    return norm.logpdf(data["y"], data["X"] @ p["b"], p["sd"])


LOGISTIC = [logistic, naive_logistic, logistic_equations]


def binary(seed, n=200, unit=1.0, start=0.0):
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=n), rng.random(n) < 0.4
    y = rng.random(n) < 1 / (1 + np.exp(0.3 - x - 0.5 * group))
    return {"X": np.c_[np.ones(n), unit * (x + 3), group], "y": y * 1.0, "start": start}


def assert_agrees(found, expected, rtol=1e-5):
    assert (found.value - expected.params) / expected.bse == pytest.approx(0, abs=rtol)
    assert found.se == pytest.approx(expected.bse, rel=rtol)


@pytest.mark.parametrize("estimator", LOGISTIC)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(193, 256), st.sampled_from([1e-6, 1, 3e4]), st.sampled_from([0.0, 1.0, -8.0]))
def test_logistic_regression_from_any_start_and_in_any_unit(estimator, seed, n, unit, start):
    data = binary(seed, n, unit, start)
    expected = sm.GLM(data["y"], data["X"], sm.families.Binomial()).fit(cov_type="HC0", tol=1e-13)
    assert_agrees(estimator(data)["b"], expected)


@pytest.mark.parametrize(("unit", "start"), [(1, 0.0), (1, 30.0), (3e4, 1.0), (3e4, 0.0), (1, -20.0)])
def test_poisson_regression_from_a_poor_start(unit, start):
    data = binary(1, 200, unit, start)
    data["y"] = np.random.default_rng(2).poisson(5000 * np.exp(0.1 * data["X"][:, 1] / unit))
    expected = sm.GLM(data["y"], data["X"], sm.families.Poisson()).fit(cov_type="HC0", tol=1e-13)
    assert_agrees(poisson(data)["b"], expected)


@pytest.mark.parametrize("size", [1e-7, 1, 5e4])
def test_a_normal_line_has_the_closed_forms(size):
    data = binary(3, unit=3e4)
    data["y"] = size * (data["X"] @ [1, 1e-4, 2] + np.random.default_rng(3).laplace(size=200))
    ols = sm.OLS(data["y"], data["X"])
    assert_agrees(line(data)["b"], ols.fit(cov_type="HC0"))
    fit, sd = line(data, se="information"), np.sqrt(ols.fit().ssr / 200)
    assert (fit["sd"].value, fit["sd"].se) == pytest.approx((sd, sd / 20), rel=1e-5)
    assert fit.extras["loglik"] == pytest.approx(ols.fit().llf)


def test_clusters_and_both_kinds_of_weight():
    rng = np.random.default_rng(4)
    data = binary(4) | {"site": rng.choice(list("abcdefghijkl"), 200), "w": rng.integers(0, 3, 200)}
    data["y"] = rng.normal(size=200)
    X, y, w = data["X"], data["y"], data["w"]
    clustered = sm.OLS(y, X).fit(
        cov_type="cluster", cov_kwds={"groups": np.unique(data["site"], return_inverse=True)[1]}
    )
    found = line(data, cluster="site")["b"]
    assert found.se == pytest.approx(clustered.bse * np.sqrt(197 / 199), rel=1e-5)  # which also has (n − 1)/(n − k)
    assert found.df == 11
    assert_agrees(line(data, sampling_weights="w")["b"], sm.WLS(y, X, w).fit(cov_type="HC0"))
    assert_agrees(line(data, weights="w")["b"], sm.OLS(y.repeat(w), X.repeat(w, axis=0)).fit(cov_type="HC0"))
    with pytest.raises(simstudy.InputError, match="only the sandwich"):
        line(data, cluster="site", se="information")


@pytest.mark.parametrize("estimator", LOGISTIC)
@pytest.mark.parametrize("kind", ["complete", "ones in the group", "zeros in the group", "zeros in the baseline"])
@pytest.mark.parametrize("unit", [1, 3e4])
def test_separation_is_a_failed_fit(estimator, kind, unit):
    for seed in range(4):
        data = binary(seed, unit=unit)
        x, group = data["X"][:, 1], data["X"][:, 2] == 1
        if kind == "complete":
            data["y"] = (x > 3 * unit) * 1.0
        else:
            data["y"][group if "group" in kind else ~group] = "ones" in kind
        with pytest.raises(FitError, match=r"(at|to) infinity"):
            estimator(data)


@pytest.mark.parametrize("estimator", LOGISTIC)
def test_collinear_columns_are_not_identified(estimator):
    data = binary(5)
    data["X"][:, 2] = 0.3 * data["X"][:, 1]
    with pytest.raises(FitError, match=r"not identified: .* cannot fix b\[1\], b\[2\]$"):
        estimator(data)


def test_a_curved_ridge_is_not_identified():
    @maximum_likelihood(start={"a": 1.0, "b": 2.0, "c": 0.0})
    def product(p, data):
        return norm.logpdf(data["y"], p["c"] + p["a"] * p["b"] * data["x"])

    for seed in range(40):
        x, noise = np.random.default_rng(seed).normal(size=(2, 60))
        with pytest.raises(FitError, match=r"not identified: .* cannot fix a, b$"):
            product({"x": x, "y": x + noise})


def test_a_maximum_on_a_bound_is_a_failed_fit():
    @maximum_likelihood(start={"variance": 1.0}, bounds={"variance": (0, None)})
    def excess(p, data):
        return norm.logpdf(data, 0, jnp.sqrt(1 + p["variance"]))

    y = np.random.default_rng(1).normal(size=50)
    assert excess(2 * y)["variance"].value == pytest.approx(4 * (y**2).mean() - 1)
    with pytest.raises(FitError, match="at a bound of variance"):
        excess(y / 2)


def mixture(p, data):
    return jnp.log(0.7 * norm.pdf(data, p["a"]) + 0.3 * norm.pdf(data, p["b"]))


def test_a_saddle_fails_and_the_highest_of_several_maxima_is_kept():
    rng = np.random.default_rng(6)
    y = rng.normal(size=200) + 5 * (rng.random(200) < 0.3)
    level = {"a": y.mean(), "b": y.mean()}
    with pytest.raises(simstudy.NotConverged, match="saddle"):
        maximum_likelihood(start=level)(mixture)(y)
    fit = maximum_likelihood(start=[{"a": 5, "b": 0}, level, {"b": 5, "a": 0}])(mixture)(y)
    best = optimize.minimize(lambda t: -np.log(stats.norm.pdf(y[:, None], t) @ [0.7, 0.3]).sum(), [0, 5], tol=1e-9)
    assert [fit["a"].value, fit["b"].value, fit.extras["loglik"]] == pytest.approx([*best.x, -best.fun], abs=1e-5)


def test_equations_with_no_root_fail():
    with pytest.raises(FitError):
        estimating_equations(start={"a": 1.0})(lambda p, y: y**2 + p["a"] ** 2)(np.arange(9.0))


def test_huber_from_a_start_at_which_every_row_is_clipped():
    @estimating_equations(start=from_data)
    def huber(p, data):
        return data["X"].T * jnp.clip(data["y"] - data["X"] @ p["b"], -1.345, 1.345)

    data = binary(7, unit=3e4)
    data["y"] = np.random.default_rng(7).standard_t(3, 200)
    near = huber(data)["b"]
    far = huber(data | {"y": data["y"] + data["X"] @ [1e4, 0.01, 300]})["b"]
    assert (far.value - near.value, far.se) == (pytest.approx([1e4, 0.01, 300]), pytest.approx(near.se))


def test_an_indicator_of_a_parameter_gets_no_standard_error():
    """Its slope is zero to JAX, so the sandwich would be 1.7 times too large here."""

    @estimating_equations(start={"mean": 0.0, "share": 0.5})
    def below(p, y):
        return [y - p["mean"], (y < p["mean"]) - p["share"]]

    with pytest.raises(FitError, match="jumps"):
        below(np.random.default_rng(8).normal(size=500))


def test_profile_limits_equal_the_closed_form_and_are_invariant():
    @maximum_likelihood(start={"p": 0.5}, bounds={"p": (0, 1)}, estimands=lambda p: {"odds": p["p"] / (1 - p["p"])})
    def share(p, y):
        return y * jnp.log(p["p"]) + (1 - y) * jnp.log1p(-p["p"])

    def excess(p):
        return 2 * (stats.binom.logpmf(2, 20, 0.1) - stats.binom.logpmf(2, 20, p)) - stats.chi2.ppf(0.9, 1)

    limits = np.array([optimize.brentq(excess, 1e-9, 0.1), optimize.brentq(excess, 0.1, 0.99)])
    fit = share(np.arange(20) < 2, limits="profile", level=0.9)
    assert [fit["p"].lower, fit["p"].upper] == pytest.approx(limits, rel=1e-5)
    assert [fit["odds"].lower, fit["odds"].upper] == pytest.approx(limits / (1 - limits), rel=1e-5)


def test_profile_limits_beside_other_parameters():
    data = binary(9)
    found = logistic(data, limits="profile")["b"]
    best = sm.Logit(data["y"], data["X"]).fit(disp=0).llf
    for limit in (found.lower[2], found.upper[2]):
        held = sm.Logit(data["y"], data["X"][:, :2], offset=limit * data["X"][:, 2]).fit(disp=0)
        assert 2 * (best - held.llf) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)


def test_double_precision_leaves_the_callers_settings_alone():
    y = 1e9 + np.random.default_rng(1).normal(size=30)
    found = estimating_equations(start={"mean": 0.0})(lambda p, y: y - p["mean"])(y)["mean"]
    assert (found.value - 1e9, found.se) == pytest.approx((y.mean() - 1e9, y.std() / 30**0.5), abs=1e-6)
    assert jnp.ones(1).dtype == np.float32
    assert jax.config.jax_compilation_cache_dir is None


def test_many_equations_on_many_rows():
    rng = np.random.default_rng(10)
    data = {"X": rng.normal(size=(1500, 20)), "y": rng.integers(2, size=1500), "start": 0.0}
    assert_agrees(logistic_equations(data)["b"], sm.Logit(data["y"], data["X"]).fit(cov_type="HC0", disp=0))


def saturating(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 200, 60)
    return {"x": x, "y": 200 * x / (40 + x) + rng.normal(0, 10, 60)}


@pytest.mark.parametrize(("v", "k", "data_sets"), [(1.0, 1.0, 10), (100.0, 20.0, 200)])
def test_a_saturating_curve_is_found_from_a_poor_start(v, k, data_sets):
    @maximum_likelihood(start={"v": v, "k": k, "sd": 1.0}, bounds={"sd": (0, None)})
    def curve(p, data):
        return norm.logpdf(data["y"], p["v"] * data["x"] / (p["k"] + data["x"]), p["sd"])

    for data in map(saturating, range(data_sets)):
        best = optimize.curve_fit(lambda x, v, k: v * x / (k + x), data["x"], data["y"], [200, 40])[0]
        fit = curve(data)
        assert [fit["v"].value, fit["k"].value] == pytest.approx(best, rel=1e-5)


def test_equations_that_vanish_far_away_give_no_estimate_there():
    @estimating_equations(start={"v": 100.0, "k": 20.0})
    def curve(p, data):
        share = data["x"] / (p["k"] + data["x"])
        residual = data["y"] - p["v"] * share
        return [residual * share, -residual * p["v"] * data["x"] / (p["k"] + data["x"]) ** 2]

    found = []
    for data in map(saturating, range(25)):
        with contextlib.suppress(FitError):
            found.append(curve(data)["k"].value)
    assert 0 < np.abs(found).max() < 1000


@pytest.mark.slow
def test_counts_with_no_overdispersion_put_it_at_its_bound():
    @maximum_likelihood(start={"mean": 0.0, "dispersion": 1.0}, bounds={"dispersion": (0, None)})
    def negative_binomial(p, y):
        size = 1 / p["dispersion"]
        return jax.scipy.stats.nbinom.logpmf(y, size, size / (size + jnp.exp(p["mean"])))

    for seed in range(10):
        with pytest.raises(FitError, match="at a bound of dispersion"):
            negative_binomial(np.random.default_rng(seed).binomial(10, 0.4, 60))


def test_a_loss_in_place_of_a_likelihood_is_named():
    with pytest.raises(FitError, match=r"minus sign|minimum"):
        maximum_likelihood(start={"m": 0.0})(lambda p, y: (y - p["m"]) ** 2)(np.arange(9.0))


@pytest.mark.slow
@pytest.mark.parametrize("is_bounded", [True, False])
def test_rounding_errors_far_towards_infinity_are_no_maximum(is_bounded):
    """A negative binomial's size has a finite estimate exactly if the variance exceeds the mean."""

    @maximum_likelihood(start={"a": 0.0, "k": 1.0}, bounds={"k": (0, None)} if is_bounded else {})
    def counts(p, data):
        y, mean, k = data["y"], jnp.exp(p["a"]), p["k"] if is_bounded else jnp.exp(p["k"])
        return gammaln(y + k) - gammaln(k) + k * jnp.log(k / (k + mean)) + y * jnp.log(mean / (k + mean))

    for y in np.random.default_rng(1).poisson(5, (60, 1000)):
        if y.var() < y.mean():
            with pytest.raises(FitError):
                counts({"y": y})
        elif y.var() > 1.01 * y.mean():
            assert counts({"y": y})["a"].value == pytest.approx(np.log(y.mean()))


@pytest.mark.slow
def test_a_profile_is_followed_where_a_nuisance_sd_reaches_zero():
    """The limits are from profiling the same likelihood with SciPy."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)

    @maximum_likelihood(start={"a": 0, "b": 0, "s": 1}, bounds={"s": (0, None)})
    def random_intercept(p, data):
        group, odds = data["g"].astype(int), (p["a"] + p["b"] * data["x"])[:, None] + p["s"] * nodes
        of_groups = jax.ops.segment_sum(data["y"][:, None] * odds - jnp.logaddexp(0, odds), group, 20)
        return jax.nn.logsumexp(of_groups, 1, b=weights)[group] / 5

    rng, group = np.random.default_rng(13), np.arange(100) // 5
    x = rng.normal(size=100)
    y = rng.random(100) < 1 / (1 + np.exp(-0.5 * x - rng.normal(size=20)[group]))
    slope = random_intercept({"x": x, "g": group, "y": y}, limits="profile")["b"]
    assert [slope.lower, slope.upper] == pytest.approx([0.3206, 1.5479], abs=1e-4)


@pytest.mark.slow
def test_an_intercept_beside_both_dummies_is_not_identified():
    @maximum_likelihood(start={"b": np.zeros(3)})
    def logit(p, data):
        odds = p["b"][0] + p["b"][1] * data["x"] + p["b"][2] * (1 - data["x"])
        return jax.nn.log_sigmoid((2 * data["y"] - 1) * odds)

    for x, y in np.random.default_rng(1).random((10, 2, 2000)) < 0.4:
        with pytest.raises(FitError, match="not identified"):
            logit({"x": x, "y": y})
