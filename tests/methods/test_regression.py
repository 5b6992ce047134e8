"""The regression pack on data of its own: independent checks, invariances, coverage and refusals."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_nominal
from hypothesis import given, settings
from hypothesis import strategies as st

import simstudy
from simstudy import FitError, InputError, Sample
from simstudy.methods import regression as r
from simstudy.methods.numerics.matching import greedy_pairs

SCORES = {"outcome": "y", "treatment": "treated", "covariates": ["x1", "x2"]}


def draw(scenario, seed=0, **parameters):
    return pd.DataFrame(scenario(np.random.default_rng(seed), **parameters).data)


def pair(estimate):
    return estimate.value, estimate.se


@pytest.mark.parametrize("kind", ["classical", "hc0", "hc1", "hc2", "hc3"])
def test_least_squares_is_statsmodels(kind):
    import statsmodels.formula.api as smf

    data = draw(r.grouped, slope_sd=1)
    theirs = smf.ols("y ~ v * x", data).fit(cov_type="nonrobust" if kind == "classical" else kind.upper())
    fit = r.ols(data, "y ~ v * x", kind)
    assert [pair(fit[name]) for name in theirs.params.index] == pytest.approx(np.c_[theirs.params, theirs.bse])
    assert fit["r_squared"].value == pytest.approx(theirs.rsquared)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"standard_error": "robust"}, {"cov_type": "HC0"}),
        (
            {"cluster": "group", "standard_error": "hc0"},
            {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(200) // 10, "use_correction": False}},
        ),
    ],
)
def test_logistic_regression_is_statsmodels_and_a_multinomial_of_two_classes(ours, theirs):
    import statsmodels.formula.api as smf

    data = draw(r.grouped).assign(y=lambda f: 1 * (f.y > 0))
    wanted = smf.logit("y ~ v + x", data).fit(disp=0, **theirs)
    expected = pytest.approx((wanted.params["x"], wanted.bse["x"] * (20 / 19) ** (0.5 * ("cluster" in ours))))
    assert pair(r.logistic(data, "y ~ v + x", **ours)["x"]) == expected
    assert pair(r.multinomial(data, "y ~ v + x", **ours)["1:x"]) == expected


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_the_areas_are_scikit_learns_on_held_out_rows_with_ties(seed):
    from sklearn.metrics import roc_auc_score

    data = draw(r.rare_class, seed, intercept=0).round({"x": 0})
    fit, test = r.multinomial(data, "y ~ x + d", train="train"), data[~data["train"]]
    area = partial(roc_auc_score, test["y"], fit.probabilities(test).round(12))
    found = [fit[f"test_auc_{name}"].value for name in ("hand_till", "mean", "weighted")]
    assert found == pytest.approx(
        [area(multi_class="ovo"), area(multi_class="ovr"), area(multi_class="ovr", average="weighted")]
    )


@pytest.mark.parametrize("estimator", [r.logistic, r.multinomial])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(x=f.x + 20 * (f.y == "C")), "'x' has no finite estimate"),
        (lambda f: f.assign(x=np.where(f.y == "C", f.x.clip(0), f.x.clip(None, 0))), "'x' has no finite estimate"),
        (lambda f: f.assign(d=f.d * (f.y != "C")), "empty cell: no row with d = 1 has y = C"),
        (lambda f: f.assign(d=np.where((f.y == "A") & (f.d == 1), "odd", "usual")), "d = odd has y = "),
        (lambda f: f.assign(y="A"), "constant"),
        (lambda f: f.assign(d=3 * f.x), "collinear"),
    ],
)
def test_a_logit_with_no_estimate_fails_and_says_why(estimator, change, message):
    data = draw(r.rare_class, n_test=1)
    with pytest.raises(FitError, match=message):
        estimator(change(data if estimator is r.multinomial else data[data["y"] != "B"]), "y ~ x + d")


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.05, 0.6]), st.sampled_from(["reml", "ml"]))
def test_random_intercepts_reach_the_maximum_of_the_dense_likelihood(seed, variance, method):
    data = draw(r.grouped, seed, groups=7, group_variance=variance).sample(30, random_state=seed)
    x, same = np.c_[np.ones(30), data["v"], data["x"]], data["group"].to_numpy() == data[["group"]].to_numpy()

    def dense(ratio):
        inverse, df = np.linalg.inv(np.eye(30) + ratio * same), 30 - 3 * (method == "reml")
        b = np.linalg.solve(x.T @ inverse @ x, x.T @ inverse @ data["y"])
        squares = (data["y"] - x @ b) @ inverse @ (data["y"] - x @ b)
        restriction = np.linalg.slogdet(x.T @ inverse @ x)[1] * (method == "reml")
        return df * (1 + np.log(2 * np.pi * squares / df)) - np.linalg.slogdet(inverse)[1] + restriction, b[1]

    fit = r.random_intercept(data, "y ~ v + x", "group", method)
    criterion = fit["reml_criterion"].value if method == "reml" else -2 * fit["loglik"].value
    assert (criterion, fit["v"].value) == pytest.approx(
        dense(fit["group_variance"].value / fit["residual_sd"].value ** 2)
    )
    assert criterion <= min(dense(ratio)[0] for ratio in [0, *np.geomspace(1e-3, 100, 60)]) + 1e-9
    assert fit["zero_variance"].value == (fit["group_sd"].value == 0) == ("estimated as 0" in fit.notes[-1])


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (lambda f: f, "y ~ x + C(group)", "no more groups"),
        (lambda f: f.assign(group=1), "y ~ x", "no more groups"),
        (lambda f: f.assign(group=f.index), "y ~ x", "too few rows"),
        (lambda f: f.assign(y=f.group + f.x), "y ~ x", "no variation left"),
    ],
)
def test_groups_that_tell_nothing_are_refused(change, formula, message):
    with pytest.raises((FitError, InputError), match=message):
        r.random_intercept(change(draw(r.grouped)), formula, "group")


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), unit=st.floats(1e-9, 1e9))
@pytest.mark.parametrize(
    ("scenario", "estimator", "column", "estimand"),
    [
        (r.grouped, partial(r.random_intercept, formula="y ~ v + x", group="group"), "x", "v"),
        (r.grouped, partial(r.ols, formula="y ~ v + x", cluster="group"), "x", "v"),
        (r.surface, partial(r.tree, formula="y ~ x1 + x2 + x3", train="train"), "x1", "test_rmse"),
        (partial(r.confounded, signs=True), partial(r.ps_matching, **SCORES), "x1", "att"),
        (r.confounded, partial(r.ps_weighting, **SCORES), "x1", "att"),
    ],
)
def test_results_ignore_row_order_and_units_and_scale_with_the_outcome(
    scenario, estimator, column, estimand, seed, unit
):
    data = draw(scenario, seed)
    changed = data.sample(frac=1, random_state=seed).assign(y=lambda f: (f.y + 100) / unit)
    changed[column] = (changed[column] + 1000) * unit
    before, after = estimator(data)[estimand], estimator(changed)[estimand]
    assert (after.value * unit, (after.se or 0) * unit) == pytest.approx((before.value, before.se or 0), rel=1e-5)


def test_a_tree_keeps_a_weak_split_above_a_strong_one_and_splits_levels_into_sets():
    a, b = np.indices((4, 40)).reshape(2, -1)
    data = pd.DataFrame({"a": np.array(list("pqrs"))[a], "b": b, "y": (a % 2 == b // 20) + 0.1 * (a % 2)})
    fit = r.tree(data, "y ~ a + b")
    assert fit.nodes()["split"].tolist() == [
        "root",
        "a = p, r",
        "b >= 19.5",
        "b < 19.5",
        "a = q, s",
        "b < 19.5",
        "b >= 19.5",
    ]
    assert fit.predict().tolist() == pytest.approx(data["y"])
    rare = pd.concat([data.assign(train=1), pd.DataFrame([{"a": "rare", "b": 19.4, "y": 1, "train": 0}])])
    assert r.tree(rare, "y ~ a + b", train="train")["test_rmse"].value == pytest.approx(0)
    assert r.tree(data, "y ~ a + b", cp=0.34)["leaves"].value == 1
    with pytest.raises(InputError, match="40 categories"):
        r.tree(data, "y ~ C(b)")


def test_cross_validation_finds_the_step_and_a_share_holds_rows_out():
    data = draw(r.surface, n=2001, n_test=1).query("train")
    assert r.tree(data, "y ~ x1 + x2 + x3", cp=0.001)["leaves"].value > 20
    fit = r.tree(data, "y ~ x1 + x2 + x3", cp=0.001, folds=5, train=0.8)
    assert (fit["leaves"].value, fit.root.rows, fit["test_rmse"].value) == (3, 1600, pytest.approx(1, abs=0.12))


def test_yes_and_no_keep_their_names_through_fit():
    data = draw(r.confounded).assign(
        y=lambda f: np.where(f.y > 0, "yes", "no"), z=lambda f: np.where(f.x2 > 0, "Y", "N")
    )
    for estimator in (r.tree, r.logistic, r.multinomial):
        assert simstudy.fit(data, estimator, formula="y ~ x1 + z").fits[estimator.__name__] == estimator(
            data, "y ~ x1 + z"
        )


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=30))
def test_greedy_pairs_follow_the_plain_rule(rows):
    score, treated = (np.array(column) for column in zip(*rows, strict=True))
    place, free, wanted = np.argsort(np.argsort(score, kind="stable")), set(np.flatnonzero(~treated)), {}
    for row in sorted(np.flatnonzero(treated), key=lambda row: -score[row])[: len(free)]:
        sides = [[j for j in free if side * (place[j] - place[row]) > 0] for side in (-1, 1)]
        nearest = [min(side, key=lambda j: abs(place[j] - place[row])) for side in sides if side]
        wanted[row] = min(nearest, key=lambda j: (abs(score[j] - score[row]), abs(place[j] - place[row])))
        free.remove(wanted[row])
    assert dict(zip(*greedy_pairs(1.0 * score, treated), strict=True)) == wanted


def test_poor_balance_and_lost_rows_are_said_plainly():
    fit = r.ps_matching(draw(r.confounded, intercept=0.5, strength=1), **SCORES, rule="random")
    assert "The controls ran out" in " ".join(fit.notes)
    assert fit.notes[-1].startswith("Balance is poor")
    assert r.ps_weighting(draw(r.confounded, n=5000), **SCORES).notes[-1].startswith("Balance is good")


def test_separation_fails_only_where_treated_rows_lose_their_controls():
    data = draw(r.confounded)
    odd = data.index.isin(data.index[data["treated"] == 0][:20])
    found = r.ps_weighting(data.assign(odd=odd), "y", "treated", ["x1", "x2", "odd"])["att"]
    assert pair(found) == pytest.approx(pair(r.ps_weighting(data[~odd], **SCORES)["att"]), rel=1e-5)
    with pytest.raises(FitError, match=r"no comparable control \(see 'odd'"):
        r.ps_matching(data.assign(odd=(data.index < 100) * data["treated"]), "y", "treated", ["x1", "odd"])


def test_the_true_att_is_the_mean_effect_of_the_treated():
    for signs in (False, True):
        sample = r.confounded(np.random.default_rng(0), n=1_000_000, hidden=0.5, modification=1, signs=signs)
        effects = 1 + sample.data["x1"][sample.data["treated"] == 1]
        assert effects.mean() == pytest.approx(sample.truth["att"], abs=3.5 * effects.std() / len(effects) ** 0.5)


def binary(rng):
    x = rng.normal(size=500)
    return Sample({"x": x, "y": 1 * (x + rng.logistic(size=500) > 0.5)}, {"x": 1, "Intercept": -0.5})


@pytest.mark.parametrize(
    ("scenario", "estimator"),
    [
        (partial(r.grouped, group_variance=0), partial(r.ols, formula="y ~ v + x")),
        (partial(r.grouped, groups=50, slope_sd=0.5), partial(r.ols, formula="y ~ v + x", cluster="group")),
        (partial(r.grouped, groups=6), partial(r.random_intercept, formula="y ~ v + x", group="group")),
        (binary, partial(r.logistic, formula="y ~ x", estimands=["x"])),
        (
            partial(r.rare_class, n=600, intercept=0, n_test=1),
            partial(r.multinomial, formula="y ~ x + d", estimands=["C:d"]),
        ),
        (partial(r.confounded, modification=1), partial(r.ps_matching, **SCORES, estimands=["att"])),
        (r.confounded, partial(r.ps_matching, **SCORES, rule="matchit", estimands=["att"])),
        (partial(r.confounded, modification=1), partial(r.ps_weighting, **SCORES, estimands=["att"])),
    ],
    ids=["ols", "clustered", "random intercept", "logistic", "multinomial", "matching", "pairs", "weighting"],
)
def test_coverage_is_nominal_where_the_model_is_true(scenario, estimator):
    assert_nominal(scenario, estimator)


def test_predictions_and_pairs_carry_the_frames_labels():
    data = (
        draw(r.confounded).assign(group=np.arange(1000) % 9).sample(frac=1, random_state=0).rename(index="id{}".format)
    )
    for estimator in (r.ols, r.tree, partial(r.random_intercept, group="group")):
        fit = estimator(data, "y ~ x1")
        pd.testing.assert_series_equal(fit.predict(), fit.predict(data.astype({"group": str})))
    assert fit.predict({"x1": 0, "group": 99}).item() == pytest.approx(fit["Intercept"].value)
    pairs = r.ps_matching(data, **SCORES, rule="matchit").pairs()
    assert [set(data.loc[pairs[f"{arm}_row"], "treated"]) for arm in ("treated", "control")] == [{1}, {0}]


def test_a_bootstrap_keeps_the_baseline_and_never_tests_on_copies_of_fitted_rows():
    data = pd.DataFrame({"a": ["first"] * 2 + ["second", "third"] * 30})
    data["y"] = 10 * (data["a"] == "first") + np.sin(np.arange(62))
    rows = simstudy.fit(data, "ols", formula="y ~ a", bootstrap=100, workers=1).estimates.set_index("estimand")
    assert rows.loc["a[third]", "upper"] < -9
    with pytest.raises(InputError, match="held out"):
        simstudy.fit(data, "ols", formula="y ~ 1", bootstrap=100, train=0.8)


@pytest.mark.parametrize(("estimator", "name"), [(r.logistic, "year:x"), (r.multinomial, "1:year:x")])
def test_nearly_collinear_columns_are_not_separation(estimator, name):
    data = draw(r.grouped).assign(y=lambda f: 1 * (f.y > 0), year=np.arange(200) % 7)
    near, far = (estimator(data.assign(year=data["year"] + start), "y ~ year * x") for start in (0, 2015))
    assert pair(far[name]) == pytest.approx(pair(near[name]), rel=1e-5)


def test_new_rows_get_the_effect_of_their_own_group():
    fit = r.random_intercept(draw(r.grouped), "y ~ x", "group")
    new = {"x": [0.0, 0.0, 0.0], "group": [7, 3, 99]}
    effects = fit.group_effects()["effect"].tolist()
    shifts = fit.predict(new) - fit.predict(new, group_effects=False)
    assert shifts.tolist() == pytest.approx([effects[7], effects[3], 0])
