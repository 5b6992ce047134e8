"""Sensitivity curves pass through the estimator beside them, and bounds hold what their assumptions allow."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import simstudy
from simstudy.contract import InputError
from simstudy.methods import principal as p

PROGNOSTIC = Path(__file__).parents[1] / "data/cases/prognostic_trial.csv"
X = ["x", "x2"]
NO_DEVIATION = {"mean_difference": 0, "standardized": 0, "mean_ratio": 1, "odds_ratio": 1}
DESIGNS = list(itertools.product([False, True], [0, 0.3], [[], X], [None, "site"]))
each_design = pytest.mark.parametrize(("binary", "always", "covariates", "cluster"), DESIGNS)


def trial(seed=0, **parameters):
    slopes = {"complier_slope": 0.8, "never_taker_slope": 0.8}
    frame = pd.DataFrame(p.principal(np.random.default_rng(seed), n_covariates=2, **slopes | parameters).data)
    return frame.assign(site=frame.index // 10, y=frame["y"] + (0 if parameters.get("binary") else 10))


def first(fit):
    return next(iter(fit.values()))


def values(fit):
    return {name: found.value for name, found in fit.items()}


def test_the_prognostic_trial():
    names = ["wald", "itt", "pi_weighting", "pi_sensitivity", "average_effect_bounds"]
    rows = simstudy.fit(PROGNOSTIC, names, covariates=["x"], assumed_deviation=[0], bootstrap=0).estimates
    rows = rows.set_index(["estimator", "estimand"])
    assert rows.loc["pi_sensitivity"].iloc[0].tolist() == rows.loc[("pi_weighting", "cace")].tolist()
    assert rows.loc["pi_sensitivity"].iloc[0, :2].tolist() == pytest.approx([0.623, 0.173], abs=5e-4)
    found = rows["estimate"]
    assert found["average_effect_bounds", "same_sign_upper"] == pytest.approx(found["wald", "cace"])
    assert found["average_effect_bounds", "same_sign_lower"] == pytest.approx(found["itt", "itt"])


@each_design
def test_no_deviation_is_pi_weighting(binary, always, covariates, cluster):
    frame, roles = trial(binary=binary, always_taker_share=always), {"covariates": covariates, "cluster": cluster}
    for options in ({}, {"assignment_model": "constant"} if always else {"adjust_outcome": False}):
        beside = p.pi_weighting(frame, **roles, **options)
        for scale, none in list(NO_DEVIATION.items())[: 3 + binary]:
            fit = p.pi_sensitivity(
                frame, **roles, **options, scale=scale, assumed_deviation=[none], tipping_points=False
            )
            found, wanted = first(fit), beside["cace"]
            assert (found.value, found.se) == pytest.approx((wanted.value, wanted.se), rel=1e-12)
            assert (found.df, fit.needs_bootstrap) == (wanted.df, beside.needs_bootstrap)


@each_design
def test_no_nace_is_the_estimator_with_its_own_limits(binary, always, covariates, cluster):
    frame, roles = trial(binary=binary, always_taker_share=always), {"covariates": covariates, "cluster": cluster}
    cases = [("wald", {}), ("er_joint", {}), ("er_joint", {"adjust_outcome": False, "starts": 2})]
    for method, options in cases + [("wald", {"standard_error": "hc3"})] * (cluster is None):
        beside = getattr(p, method)(frame, **roles, **options)
        fit = p.er_sensitivity(frame, **roles, **options, method=method, assumed_nace=[0], tipping_points=False)
        assert (first(fit), fit.needs_bootstrap) == (beside["cace"], beside.needs_bootstrap)


def test_a_small_trials_curve_asks_for_the_bootstrap_if_its_estimator_does():
    frame = trial(n=60)
    assert p.pi_sensitivity(frame).needs_bootstrap == p.pi_weighting(frame).needs_bootstrap
    assert p.er_sensitivity(frame, method="er_joint").needs_bootstrap == p.er_joint(frame).needs_bootstrap


def test_the_line_has_the_closed_form_slope():
    frame = trial()
    treated, controls = frame.query("z == 1"), frame.query("z == 0")
    score = sm.Logit(treated["s"], sm.add_constant(treated[X])).fit(disp=0).predict(sm.add_constant(controls[X]))
    slope, cace = (score * (1 - score)).sum() / score.sum(), p.pi_weighting(frame, covariates=X)["cace"].value
    fit = p.pi_sensitivity(frame, covariates=X, assumed_deviation=[0.7])
    assert first(fit).value == pytest.approx(cace - 0.7 * slope)
    assert fit["tipping_point"].value == pytest.approx(cace / slope)


@pytest.mark.slow
@pytest.mark.parametrize(("always", "scale"), list(itertools.product([0, 0.3], ["mean_difference", "mean_ratio"])))
def test_the_se_grows_as_the_numerical_influences_do(always, scale):
    frame = trial(n=120, always_taker_share=always).assign(count=200)

    def curve(data, **options):
        assumed = [NO_DEVIATION[scale], 3]
        fit = p.pi_sensitivity(
            data, covariates=X, scale=scale, assumed_deviation=assumed, tipping_points=False, **options
        )
        return list(fit.values())

    def moved(row):
        data = frame.assign(count=frame["count"] + (frame.index == row))
        return [found.value for found in curve(data, weights="count")]

    spread, (none, far) = np.std([moved(row) for row in frame.index], axis=0), curve(frame)
    assert far.se / none.se == pytest.approx(spread[1] / spread[0], rel=2e-3)


@pytest.mark.parametrize("n", [500, 200_000])
def test_the_interval_tips_where_the_printed_limit_is_zero(n):
    frame = trial(n=n)
    tips = p.er_sensitivity(frame, covariates=X)["interval_tipping_point"].value
    assert p.wald(frame, covariates=X, nace=tips)["cace"].lower == pytest.approx(0, abs=1e-8)


def test_a_search_that_could_not_be_made_says_so():
    fit = p.er_sensitivity(trial(binary=True), method="er_joint", assumed_nace=[0])
    assert all("at some it could not" in note for note in fit.notes[:2])


def test_a_bootstrap_of_the_curve_is_the_estimators_at_zero():
    names = ["pi_weighting", "pi_sensitivity"]
    rows = simstudy.fit(PROGNOSTIC, names, covariates=["x"], assumed_deviation=[0], bootstrap=40, workers=1).estimates
    beside, at_zero = rows.groupby("estimator", sort=False).head(1)[["se", "lower", "upper"]].to_numpy()
    assert at_zero == pytest.approx(beside)
    assert "tipping_point" in set(rows["estimand"])


@pytest.mark.parametrize("always", [0, 0.3])
def test_each_bound_is_wald_at_its_own_nace(always):
    frame = trial(compliance_intercept=1, always_taker_share=always)
    fit = p.average_effect_bounds(frame, covariates=X)
    for name, k in {"same_sign_lower": 1, "same_sign_upper": 0, "lower": 1, "upper": -1}.items():
        assert p.wald(frame, covariates=X, nace=k * fit[name].value)["cace"].value == pytest.approx(fit[name].value)
    assert ("no effect on always-takers" if always else "no always-takers") in fit.notes[0]


@pytest.mark.parametrize(("intercept", "cace", "always"), list(itertools.product([-1, 0.1, 1], [-2, 0.3, 2], [0, 0.2])))
def test_bounds_on_a_risk_difference_are_those_of_a_search(intercept, cace, always):
    frame = trial(n=4000, binary=True, compliance_intercept=intercept, cace=cace, always_taker_share=always)
    treated, controls = frame.query("z == 1"), frame.query("z == 0")
    compliers, never_takers = treated["s"].mean() - controls["s"].mean(), 1 - treated["s"].mean()
    complier_risk = ((treated["y"] * treated["s"]).mean() - (controls["y"] * controls["s"]).mean()) / compliers
    untreated_events = (controls["y"] * (1 - controls["s"])).mean()
    risks = np.linspace(0, 1, 200_001)  # These are the compliers' under control, and they fix the never-takers'.
    others = (untreated_events - compliers * risks) / never_takers
    caces, naces = complier_risk - risks, treated.query("s == 0")["y"].mean() - others
    allowed = (others >= 0) & (others <= 1) & (abs(naces) <= abs(caces))
    found = values(p.average_effect_bounds(frame))
    for prefix, kept in (("", allowed), ("same_sign_", allowed & (naces * caces >= 0))):
        wanted = [caces[kept].min(), caces[kept].max()]
        assert [found[f"{prefix}lower"], found[f"{prefix}upper"]] == pytest.approx(wanted, abs=1e-5)
    assert max(map(abs, values(p.average_effect_bounds(frame, covariates=X)).values())) <= 1


def test_bounds_under_full_compliance_are_the_itt():
    frame = trial().eval("s = z")
    effect = p.itt(frame, covariates=X)["itt"].value
    assert list(values(p.average_effect_bounds(frame, covariates=X)).values()) == pytest.approx([effect] * 4)


def test_bounds_leave_covariates_and_clusters_to_those_that_use_them():
    frame = trial(binary=True)
    assert not simstudy.fit(frame, ["wald", "balke_pearl"], covariates=X).failures
    with pytest.raises(InputError, match="No estimator here has the option 'covariates'"):
        simstudy.fit(frame, "balke_pearl", covariates=X)
    fitted = simstudy.fit(frame, "average_effect_bounds", cluster="site", bootstrap=40, workers=1)
    assert "resamples of clusters" in fitted.notes[-1]
    assert fitted.estimates["se"].gt(0).all()
