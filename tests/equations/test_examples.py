"""The estimators of docs/estimators.md, each against an independent route."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.special import expit
from statsmodels.base.model import GenericLikelihoodModel

import simstudy
from simstudy.methods import principal

PAGE = (Path(__file__).parents[2] / "docs" / "estimators.md").read_text("utf-8")


@functools.cache
def example(name):
    namespace = {"__name__": "example"}
    exec(re.search(rf"```python file={name}.py\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    return SimpleNamespace(**namespace)


def heavy_tailed(rng, n=300):
    x = rng.normal(size=n)
    return simstudy.Sample({"x": x, "y": 1 + 2 * x + rng.standard_t(3, n)}, truth={"intercept": 1.0, "slopes": [2.0]})


def confounded(rng, n=500):
    """The outcome's model is wrong, and the effect varies."""
    x = rng.uniform(-2, 2, n)
    a = rng.random(n) < expit(0.5 * x)
    return simstudy.Sample({"x": x, "a": a, "y": x**2 + a * (1 + 2 * x) + rng.normal(size=n)}, truth={"ate": 1.0})


@pytest.mark.parametrize("seed", range(5))
def test_the_papers_estimators_equal_the_bundled_ones(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=500), rng.random(500) < 0.5
    complier = rng.random(500) < expit(-x)
    data = {"x": x, "z": z, "s": z & complier, "y": 1 + complier * (0.5 + 0.5 * z) + rng.normal(size=500)}
    roles = {"outcome": "y", "assigned": "z", "received": "s", "covariates": ["x"], "standard_error": "hc0"}
    ours = example("stuart_jo")
    for estimator, bundled in ((ours.exclusion, principal.er_joint), (ours.ignorability, principal.pi_weighting)):
        found, expected = estimator(data)["cace"], bundled(data, **roles)["cace"]
        assert (found.value, found.se) == pytest.approx((expected.value, expected.se), abs=1e-5)


@pytest.mark.slow
def test_weibull_equals_scipys_densities_in_statsmodels():
    data = example("weibull").censored(np.random.default_rng(1)).data

    class Weibull(GenericLikelihoodModel):
        def loglikeobs(self, t):
            law = stats.weibull_min(t[2], scale=np.exp(-(t[0] + np.log(t[1]) * data["x"]) / t[2]))
            return np.where(data["died"], law.logpdf(data["time"]), law.logsf(data["time"]))

    expected = Weibull(data["time"], extra_params_names=list("abc")).fit([0, 2, 1.5], method="newton", disp=0)
    for se, errors in (("sandwich", expected.bsejhj), ("information", expected.bse)):
        fit = example("weibull").weibull(data, se=se)
        found = [fit[name] for name in ("a", "hazard_ratio", "shape")]
        assert [one.value for one in found] == pytest.approx(expected.params, abs=1e-5)
        assert [one.se for one in found] == pytest.approx(errors, abs=1e-5)


def test_huber_equals_scipys_robust_least_squares():
    data = heavy_tailed(np.random.default_rng(2)).data
    X = sm.add_constant(data["x"])
    best = optimize.least_squares(lambda b: data["y"] - X @ b, [0, 0], loss="huber", f_scale=1.345, ftol=1e-15)
    inner = X[abs(best.fun) < 1.345]
    influence = (X * best.fun.clip(-1.345, 1.345)[:, None]) @ np.linalg.inv(inner.T @ inner)
    fit = example("robust").huber(data)
    assert [fit["intercept"].value, *fit["slopes"].value] == pytest.approx(best.x, abs=1e-5)
    assert [fit["intercept"].se, *fit["slopes"].se] == pytest.approx(np.linalg.norm(influence, axis=0), abs=1e-5)


def test_the_doubly_robust_effect_equals_refitting_with_each_rows_weight_changed():
    x, a, y = confounded(np.random.default_rng(3), n=80).data.values()
    X = sm.add_constant(x)

    def effect(w):
        chance = sm.GLM(a * 1.0, X, sm.families.Binomial(), var_weights=w).fit(tol=1e-13).predict(X)
        y1, y0 = (X @ sm.WLS(y, X, w * arm).fit().params for arm in (a, ~a))
        return np.average(y1 + a * (y - y1) / chance - y0 - ~a * (y - y0) / (1 - chance), weights=w)

    influence = [(effect(1 + step) - effect(1 - step)) / 2e-4 for step in 1e-4 * np.eye(80)]
    found = example("doubly_robust").aipw({"x": x, "a": a, "y": y})["ate"]
    assert (found.value, found.se) == pytest.approx((effect(np.ones(80)), np.linalg.norm(influence)), abs=1e-6)


@pytest.mark.parametrize("name", ["weibull", "robust", "doubly_robust"])
def test_intervals_cover_at_their_level(name):
    scenario = {"weibull": example("weibull").censored, "robust": heavy_tailed, "doubly_robust": confounded}[name]
    estimator = getattr(example(name), {"weibull": "weibull", "robust": "huber", "doubly_robust": "aipw"}[name])
    rng, covered = np.random.default_rng(4), []
    for _ in range(2000):
        sample = scenario(rng, n=500)
        fit = estimator(sample.data)
        covered.append(np.hstack([abs(fit[k].value - truth) < 1.96 * fit[k].se for k, truth in sample.truth.items()]))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 2000))
