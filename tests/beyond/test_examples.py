"""The bundled studies of tests, selection and a two-stage trial, against published figures and closed forms."""

import numpy as np
import pytest
from helpers import run
from scipy import integrate, stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.oneway import anova_oneway

from simstudy import Estimate, Sample
from simstudy.methods.examples import equal_means, sparse, two_stage

ALPHA = 0.05
Z = stats.norm.isf(ALPHA / 2)


def assert_agrees(row, **expected):
    """Within 3.5 Monte Carlo SEs."""
    assert {name: row[name] for name in expected} == {
        name: pytest.approx(value, abs=3.5 * row[f"{name}_mcse"]) for name, value in expected.items()
    }


def test_brown_and_forsythes_table():
    figures = run("brown_forsythe", replications=10_000).comparison.figures
    assert len(figures) == 132
    assert figures["agrees"].sum() >= 129


def groups_and_their_summaries(sizes, sds, count):
    rng = np.random.default_rng(0)
    groups = [rng.normal(0, sd, (count, size)) for size, sd in zip(sizes, sds, strict=True)]
    return groups, {
        "n": np.tile(sizes, (count, 1)),
        "mean": np.transpose([y.mean(axis=1) for y in groups]),
        "variance": np.transpose([y.var(axis=1, ddof=1) for y in groups]),
    }


DESIGNS = [((4, 8, 10, 12), (3, 2, 2, 1)), ((4,) * 6, (1,) * 6), ((5, 20), (1, 3))]


@pytest.mark.parametrize(("sizes", "sds"), DESIGNS)
def test_the_f_tests_are_scipys_and_statsmodels(sizes, sds):
    groups, data = groups_and_their_summaries(sizes, sds, 20)
    samples = list(zip(*groups, strict=True))
    assert equal_means.anova.block(data).p_value == pytest.approx(stats.f_oneway(*groups, axis=1).pvalue)
    assert equal_means.welch.block(data).p_value == pytest.approx(
        [anova_oneway(y, use_var="unequal").pvalue for y in samples]
    )
    # statsmodels' first p-value has Mehrotra's degrees of freedom, and its second has Brown and Forsythe's.
    expected = [anova_oneway(y, use_var="bf").pvalue2 for y in samples]
    assert equal_means.brown_forsythe.block(data).p_value == pytest.approx(expected)


@pytest.mark.parametrize(("sizes", "sds"), DESIGNS)
def test_the_p_value_of_james_gives_his_decision_at_every_level(sizes, sds):
    _, data = groups_and_their_summaries(sizes, sds, 2000)
    g, w = len(sizes), data["n"] / data["variance"]
    q = (w * (data["mean"] - np.average(data["mean"], axis=1, weights=w, keepdims=True)) ** 2).sum(axis=1)
    spread = ((1 - w / w.sum(axis=1, keepdims=True)) ** 2 / (data["n"] - 1)).sum(axis=1)

    def critical(alpha):
        c = stats.chi2.isf(alpha, g - 1)
        return c * (1 + (3 * c + g + 1) * spread / (2 * (g**2 - 1)))

    p = equal_means.james.block(data).p_value
    assert critical(p) == pytest.approx(q)
    for alpha in (0.1, 0.05, 0.01):
        assert np.array_equal(p <= alpha, q > critical(alpha))


# With uncorrelated predictors the least-squares estimates are independent, and normal with this SE.
TERMS, SIGNALS, SE, PENALTY, EFFECT = 20, 5, 0.1, 0.2, 0.3
NULLS = TERMS - SIGNALS


def beyond(limit, mean):
    return stats.norm.sf(limit, mean, SE) + stats.norm.cdf(-limit, mean, SE)


@pytest.fixture(scope="module")
def selection():
    results = run("sparse_selection", grid={"correlation": [0], "effect": [EFFECT]}, replications=2000)
    return results.summary(elements=False).set_index(["estimator", "estimand"]).sort_index()


def test_benjamini_hochberg_and_bonferroni_have_their_exact_error_rates(selection):
    assert_agrees(selection.loc["benjamini_hochberg", "beta"], fdr=ALPHA * NULLS / TERMS)
    power = beyond(SE * stats.norm.isf(ALPHA / TERMS / 2), EFFECT)
    assert_agrees(
        selection.loc["bonferroni", "beta"],
        fwer=1 - (1 - ALPHA / TERMS) ** NULLS,
        true_positive_rate=power,
        false_positive_rate=ALPHA / TERMS,
        exact_selection=power**SIGNALS * (1 - ALPHA / TERMS) ** NULLS,
    )


def test_independent_intervals_all_cover_with_the_product_of_their_levels(selection):
    assert_agrees(selection.loc["bonferroni", "beta"], coverage=0.95, simultaneous_coverage=0.95**TERMS, mse=SE**2)


def test_the_lasso_is_soft_thresholding(selection):
    def mean_excess(mean):
        """Of max(estimate − penalty, 0)."""
        return stats.norm(mean, SE).expect(lambda b: b - PENALTY, lb=PENALTY)

    true, false = beyond(PENALTY, EFFECT), beyond(PENALTY, 0)
    assert_agrees(
        selection.loc["lasso", "beta"],
        true_positive_rate=true,
        false_positive_rate=false,
        selected=SIGNALS * true + NULLS * false,
    )
    assert_agrees(selection.loc["lasso", "beta (non-null)"], mean_estimate=mean_excess(EFFECT) - mean_excess(-EFFECT))
    assert_agrees(selection.loc["lasso", "beta (null)"], mean_estimate=0)


def test_coverage_after_selection(selection):
    """A selected null term lies over 2 SEs from 0, so never covers. A signal is selected and covers between the
    penalty and 1.96 SEs above its truth.
    """
    covers = stats.norm.cdf(Z) - stats.norm.cdf(PENALTY, EFFECT, SE)
    true, false = beyond(PENALTY, EFFECT), beyond(PENALTY, 0)
    rows = selection.loc["refitted_lasso"]
    assert_agrees(rows.loc["beta"], coverage=SIGNALS * covers / (SIGNALS * true + NULLS * false))
    assert_agrees(rows.loc["beta (non-null)"], coverage=covers / true)
    assert rows.loc["beta (null)", "coverage"] == 0


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_the_adjusted_p_values_are_scipys(correlation):
    rng = np.random.default_rng(0)
    x = sparse.design(rng, correlation=correlation)
    for _ in range(10):
        data = sparse.sparse(rng, x).data
        p = OLS(data["y"], x).fit(cov_type="fixed scale", use_t=False).pvalues
        assert sparse.benjamini_hochberg(data).p_value == pytest.approx(stats.false_discovery_control(p))


PER_STAGE = 50
POCOCK = 2.178  # Pocock (1977), for two looks at 0.05


def two_looks(effect):
    """The stages' own z statistics are independent and normal about ``drift``, and the final one is their sum/√2."""
    drift = effect * PER_STAGE**0.5
    stage = stats.norm(drift)
    stops = stage.sf(POCOCK) + stage.cdf(-POCOCK)
    later, _ = integrate.quad(
        lambda z: stage.pdf(z) * (stage.sf(POCOCK * 2**0.5 - z) + stage.cdf(-POCOCK * 2**0.5 - z)), -POCOCK, POCOCK
    )
    excess = (stage.pdf(POCOCK) - stage.pdf(-POCOCK)) / PER_STAGE**0.5  # the mean of error × stopped
    return {"stops": stops, "power": stops + later, "excess": excess}


@pytest.fixture(scope="module")
def trial():
    return run("two_stage", grid={"effect": [0, 0.2, 0.4]}, replications=10_000)


def test_the_boundary_is_pococks():
    assert two_stage.pocock_boundary(0.95) == pytest.approx(POCOCK, abs=0.0005)
    assert two_looks(0)["power"] == pytest.approx(ALPHA, abs=0.0001)


@pytest.mark.parametrize("effect", [0, 0.2, 0.4])
def test_a_two_stage_trial(trial, effect):
    exact = two_looks(effect)
    rows = trial.summary().set_index(["effect", "estimator"]).loc[effect]
    assert_agrees(
        rows.loc["pocock"],
        power=exact["power"],
        stopped_early=exact["stops"],
        n=PER_STAGE * (2 - exact["stops"]),
        bias=exact["excess"] / 2,
    )
    drift = effect * (2 * PER_STAGE) ** 0.5
    assert_agrees(rows.loc["fixed"], power=stats.norm.sf(Z - drift) + stats.norm.cdf(-Z - drift), n=2 * PER_STAGE)
    if effect == 0:
        for _, row in rows.iterrows():
            assert_agrees(row, size=ALPHA)
    given = trial.summary(given="stopped_early").query("estimator == 'pocock' and effect == @effect")
    assert given["stopped_early"].tolist() == [False, True]
    assert_agrees(given.iloc[0], bias=-exact["excess"] / 2 / (1 - exact["stops"]))
    assert_agrees(given.iloc[1], bias=exact["excess"] / exact["stops"])


def test_a_permutation_test_has_exactly_its_size():
    """Rejecting only at p < α would give 0.04, which is 5 MCSEs away."""

    def skewed(rng):
        return Sample(rng.exponential(size=30), truth={"shift": 0.0})

    def permutation(y, rng):
        shuffled = rng.permuted(np.tile(y, (99, 1)), axis=1)
        return Estimate(p_value=(1 + (shuffled[:, :10].sum(axis=1) >= y[:10].sum()).sum()) / 100)

    assert_agrees(run(skewed, [permutation], replications=12_000).summary().iloc[0], size=ALPHA)
