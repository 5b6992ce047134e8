"""The checks of a fit's assumptions: how often they warn, and that a study never runs them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import Fit
from simstudy.methods import principal as p
from simstudy.methods.principal import joint
from simstudy.methods.regression import mixed, random_intercept
from simstudy.methods.regression.mixed import slope_p_values

TRIALS = 1000
# A true rate of 1% goes above this once in a thousand runs.
MOST_FALSE_ALARMS = stats.binom.ppf(0.999, TRIALS, 0.01) / TRIALS


def skew_alarms(count=TRIALS, **parameters):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(count):
        try:
            alarms.append(bool(p.er_joint(p.principal(rng, **parameters).data, covariates=["x"]).warnings))
        except simstudy.FitError:
            continue
    return np.mean(alarms)


def growth(rng, slope_sd=0.0, groups=30, rows=5):
    group, time = np.repeat(np.arange(groups), rows), np.tile(np.arange(rows) - (rows - 1) / 2, groups)
    y = rng.normal(size=groups)[group] + (1 + slope_sd * rng.normal(size=groups)[group]) * time
    return {"y": y + rng.normal(size=len(y)), "time": time, "x": rng.normal(size=len(y)), "arm": group % 2, "id": group}


def slope_alarms(count=TRIALS, **parameters):
    rng = np.random.default_rng(0)
    fits = (random_intercept(growth(rng, **parameters), "y ~ time + x + arm", "id") for _ in range(count))
    return np.mean([bool(fit.warnings) for fit in fits])


@pytest.mark.parametrize(
    "parameters", [{"n": 100}, {"pi_deviation": 2, "complier_sd": 2, "complier_slope": 1, "compliance_intercept": 1}]
)
def test_normal_strata_seldom_look_skewed(parameters):
    assert skew_alarms(**parameters) <= MOST_FALSE_ALARMS


def test_the_mixture_of_compliers_and_always_takers_is_not_taken_for_skew():
    assert skew_alarms(100, n=2000, always_taker_share=0.3, pi_deviation=3) <= stats.binom.ppf(0.999, 100, 0.01) / 100


def test_skewed_errors_are_found():
    assert skew_alarms(200, n=200, errors="skewed") > 0.9


def test_the_skew_comes_first_and_only_where_the_model_is_normal():
    data = p.principal(np.random.default_rng(0), errors="skewed").data
    for fit in (p.er_joint(data), p.er_sensitivity(data, method="er_joint")):
        assert fit.notes[0].startswith("The residuals are skewed")
        assert fit.warnings == fit.notes[:1]
    assert "er_joint: The residuals are skewed" in simstudy.fit(data, "er_joint").write()
    assert not p.er_joint(data | {"y": data["y"] > 2}).warnings


def test_the_test_of_slopes_is_the_analysis_of_covariance():
    frame = pd.DataFrame(growth(np.random.default_rng(0), 0.2)).sample(110, random_state=0)
    design = np.array([frame["arm"], frame["time"], frame["x"], frame["time"] * frame["arm"]], float)
    found = slope_p_values(design, frame["y"].to_numpy(), pd.factorize(frame["id"])[0])
    groups = pd.get_dummies(frame["id"]).to_numpy(float)
    common = np.column_stack([groups, design.T])

    def squares(columns):
        residuals = frame["y"] - columns @ np.linalg.lstsq(columns, frame["y"])[0]
        return residuals @ residuals, len(frame) - np.linalg.matrix_rank(columns)

    assert list(found) == [1, 2, 3]
    for term, p_value in found.items():
        (small, small_df), (large, df) = squares(common), squares(np.hstack([common, groups * design[term, :, None]]))
        assert p_value == pytest.approx(stats.f.sf((small - large) / (small_df - df) / (large / df), small_df - df, df))


def test_common_slopes_seldom_seem_to_vary():
    assert slope_alarms() <= MOST_FALSE_ALARMS


def test_varying_slopes_are_found_and_said_first():
    assert slope_alarms(200, slope_sd=0.6) > 0.9
    data = growth(np.random.default_rng(0), 1.0)
    data["x"][0] = np.nan
    assert (
        random_intercept(data, "y ~ time + x", "id")
        .notes[0]
        .startswith("Slopes vary between the groups of id, for time")
    )


@pytest.mark.parametrize(("formula", "rows"), [("y ~ time", 2), ("y ~ arm", 5), ("y ~ 1", 5), ("y ~ C(time)", 2)])
def test_designs_with_no_slope_to_test(formula, rows):
    assert not random_intercept(growth(np.random.default_rng(0), 1.0, rows=rows), formula, "id").warnings


def test_checks_wait_until_notes_are_read(monkeypatch):
    calls = []
    for module, name in ((joint, "skewness_warnings"), (mixed, "varying_slopes")):
        monkeypatch.setattr(module, name, lambda *_: calls.append(1) or ["Mind this."])
    rng = np.random.default_rng(0)
    fits = [p.er_joint(p.principal(rng).data), random_intercept(growth(rng), "y ~ time", "id")]
    assert not calls
    assert [fit.notes[0] for fit in fits * 2] == ["Mind this."] * 4
    assert len(calls) == 2


def test_a_study_runs_no_check():
    def estimator(data):
        fit = Fit({"cace": 0.0})
        fit.check = lambda: 1 / 0
        return fit

    assert simstudy.run(p.principal, {"mine": estimator}, replications=3, workers=1, progress=False).failures.empty
