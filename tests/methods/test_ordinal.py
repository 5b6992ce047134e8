"""The ordinal pack on data of its own: independent checks, invariances, coverage and refusals."""

import functools

import numpy as np
import pandas as pd
import pytest
from helpers import assert_nominal
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import simstudy
from simstudy import FitError, InputError, NotConverged
from simstudy.cli.fit_command import fit_command
from simstudy.methods import ordinal as o
from simstudy.methods.numerics import nuts
from simstudy.methods.ordinal import comparators

WORDS = ["never", "rarely", "sometimes", "often", "always"]
ANCOVA = {"formula": "y ~ treated + x", "treatment": "treated"}


def trial(seed=0, **parameters):
    return pd.DataFrame(o.ordinal_trial(np.random.default_rng(seed), **parameters).data)


def pairs(fit, names=("latent_ate", "mean_score_ate")):
    return [number for name in names for number in (fit[name].value, fit[name].se)]


def table(counts):
    u, v = np.indices(np.shape(counts)).reshape(2, -1)
    return pd.DataFrame({"u": u, "v": v, "n": np.ravel(counts)})


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_fit_and_its_predictions_are_statsmodels(link):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    data = trial()
    theirs = OrderedModel(data["y"], data[["treated", "x"]], distr=link).fit(method="bfgs", gtol=1e-8, disp=0)
    fit = o.cumulative_link(data, link=link, **ANCOVA)
    assert pairs(fit, ["x"]) == pytest.approx([theirs.params["x"], theirs.bse["x"]], abs=1e-5)
    assert fit.predict().to_numpy() == pytest.approx(theirs.predict(), abs=1e-6)
    people = fit.people().set_index("estimand")
    assert people.loc["mean_score_effect", "estimate"].mean() == pytest.approx(fit["mean_score_ate"].value)


@pytest.mark.parametrize(
    ("link", "wanted"),
    [
        ("probit", [0.38711509, 0.18410853, 0.52896830, 0.08906742, 0.69250429, 0.13474403]),
        ("logit", [0.67517628, 0.31435788, 0.90648691, 0.15504380, 0.73640228, 0.14110635]),
    ],
)
def test_a_scale_by_arm_is_clms(link, wanted):
    x, t, y = np.indices((3, 2, 4)).reshape(3, -1)
    n = [30, 22, 10, 4, 25, 9, 9, 12, 18, 25, 14, 8, 20, 10, 11, 21, 9, 17, 24, 15, 14, 8, 12, 33]
    fit = o.cumulative_link({"x": x, "t": t, "y": y, "n": n}, "y ~ t + x", link=link, scale="t", weights="n")
    assert pairs(fit, ["t", "x", "log_scale[t]"]) == pytest.approx(wanted, abs=1e-6)


def test_a_monotonic_fit_that_is_inside_its_constraint_is_the_free_one():
    data = o.ordinal_levels(np.random.default_rng(0), n=20_000, effect=-3).data
    free, monotonic = (o.cumulative_link(data, f"y ~ {term}(level)") for term in ("C", "mo"))
    assert pairs(monotonic, ["mo(level)[3]", "mo(level)"]) == pytest.approx(pairs(free, ["C(level)[3]", "C(level)[8]"]))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_posteriors_gradient(link, monkeypatch):
    def check(density, start, rng, **settings):
        point = start(rng) + 0.02 * rng.standard_normal(len(start(rng)))
        assert density(point)[1] == pytest.approx(approx_fprime(point, lambda p: density(p)[0], 1e-7), abs=2e-3)
        raise StopIteration

    monkeypatch.setattr(nuts, "sample", check)
    data = trial(n=120).assign(k=np.arange(120) % 4, m=np.arange(120) % 3, g=np.arange(120) // 60)
    with pytest.raises(StopIteration):
        o.cumulative_link_bayes(
            data, "y ~ x + mo(k):C(g) + mo(m)", link=link, category_specific="treated", scale="g", priors={"x": [1, 2]}
        )


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), unit=st.floats(1e-5, 1e5), scale=st.sampled_from([(), ("treated",)]))
def test_row_order_units_labels_and_counts_change_nothing(seed, unit, scale):
    data = trial(seed, shares="even").assign(count=np.arange(350) % 3)
    changed = data.sample(frac=1, random_state=seed).assign(
        x=lambda f: (f.x + 1000) * unit,
        y=lambda f: [WORDS[y - 1].upper() if row % 5 else WORDS[y - 1] for row, y in enumerate(f.y)],
        treated=lambda f: f.treated.map({0: "usual", 1: "new"}),
    )
    found = o.cumulative_link(changed, **ANCOVA, order=WORDS, weights="count", treated="new", scale=scale)
    wanted = o.cumulative_link(data.loc[data.index.repeat(data["count"])], **ANCOVA, scale=scale)
    assert pairs(found) == pytest.approx(pairs(wanted), rel=1e-5, abs=1e-8)


def test_text_needs_a_stated_order():
    data = trial().assign(y=lambda f: [WORDS[y - 1] for y in f.y])
    for order, message in [
        ((), "order=a,b,c"),
        (WORDS[:-1], "leaves out 'always'"),
        ([WORDS, WORDS[::-1]], "Two orders"),
    ]:
        with pytest.raises(InputError, match=message):
            o.cumulative_link(data, **ANCOVA, order=order)
    with pytest.raises(InputError, match="order=a,b,c"):
        o.cumulative_link(data.astype({"y": "category"}), **ANCOVA)
    with pytest.raises(InputError, match="order=a,b,c"):
        o.cumulative_link(trial().assign(w=data["y"][::-1].to_numpy()), "y ~ mo(w)")
    ordered = data.astype({"y": pd.CategoricalDtype(WORDS, ordered=True)})
    assert pairs(o.cumulative_link(ordered, **ANCOVA)) == pytest.approx(pairs(o.cumulative_link(trial(), **ANCOVA)))


def test_an_empty_category_keeps_the_others_scores():
    data = trial().query("y != 3")
    means = data.groupby("treated")["y"].mean()
    for outcome, order in ((data["y"], ()), (data["y"].map(lambda y: WORDS[y - 1]), WORDS)):
        fit = o.cumulative_link(data.assign(y=outcome), "y ~ 1", "treated", category_specific="treated", order=order)
        assert fit["mean_score_ate"].value == pytest.approx(means[1] - means[0])
    assert "empty" in str(fit["category_ate[sometimes]"].failure)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.assign(x=f.y + 0.1 * np.sin(f.x)), {}, "'x' has no finite estimate"),
        (lambda f: f.assign(y=f.y.where(f.treated == 0, 5)), {}, "'treated' has no finite estimate"),
        (lambda f: f.assign(x=1.0 * ((f.y == 1) & (f.index < 9))), {}, "'x' has no finite estimate"),
        (
            lambda f: f.query("y != 3 or treated == 0"),
            {"category_specific": "treated"},
            "3 is empty where|curves cross",
        ),
        (lambda f: f.assign(x=f.x * np.where(f.y == 3, 0.05, 1)), {"category_specific": "x"}, "curves cross"),
        (lambda f: f.assign(x=2 * f.treated), {}, "'x' is constant, or collinear"),
        (lambda f: f.assign(y=2), {}, "constant"),
        (lambda f: f, {"cluster": "treated"}, "one cluster"),
    ],
)
def test_data_with_no_estimate_fails_and_says_why(link, change, options, message):
    with pytest.raises(FitError, match=message):
        o.cumulative_link(change(trial()), link=link, **ANCOVA, **options)


def test_a_target_with_some_covariates_reweights_the_sample(here):
    data = trial().assign(old=lambda f: np.where(np.arange(350) % 3, "yes", "no"))
    data.to_csv("trial.csv", index=False)
    (here / "target.csv").write_text("Old;weight\nyes;0,2\nno;0,8\n")
    fitted = simstudy.fit(
        "trial.csv", "cumulative_link", formula="y ~ treated * old + x", treatment="treated", target="target.csv"
    )
    fit = fitted.fits["cumulative_link"]
    effects = fit.people().query("estimand == 'mean_score_effect'")["estimate"].groupby(data["old"].to_numpy()).mean()
    assert fit["mean_score_ate"].value == pytest.approx(0.2 * effects["yes"] + 0.8 * effects["no"])
    with pytest.raises(FitError, match="nobody in the target's cell x=7"):
        fit.contrast(target={"x": 7})


def test_a_bad_sample_is_a_failed_fit_and_a_seed_repeats_a_good_one():
    sample = functools.partial(o.cumulative_link_bayes, trial(n=60), "y ~ treated", chains=2, draws=200)
    with pytest.raises(NotConverged, match="diverged"):
        sample(target_accept=0.01)
    with pytest.raises(NotConverged, match="R-hat"):
        nuts.diagnose(["a"], np.random.default_rng(0).normal([[0], [1]], 1, (1, 2, 200)))
    assert sample() == sample() != sample(rng=np.random.default_rng(2))
    with pytest.raises(InputError, match="cluster"):
        sample(cluster="y")


def test_the_posterior_density_does_not_depend_on_where_its_arrays_lie(monkeypatch):
    def compare(density, start, rng, **settings):
        held = {}
        for point in [start(rng) for _ in range(40)]:
            values = set()
            for place in rng.integers(30, size=200):
                # Freeing the gradients in a random order moves the arrays of the next call.
                value, held[place] = density(point)
                values.add(value)
            assert len(values) == 1
        raise FitError("compared")

    monkeypatch.setattr(nuts, "sample", compare)
    with pytest.raises(FitError, match="compared"):
        o.cumulative_link_bayes(trial(n=60), "y ~ treated")


def test_default_priors_never_quietly_overrule_the_data():
    sample = functools.partial(o.cumulative_link_bayes, formula="y ~ x", chains=2, draws=200)
    small, years = trial().assign(x=lambda f: f.x / 20), trial().assign(x=lambda f: f.x + 2020)
    with pytest.raises(FitError, match="default priors do not suit 'x'"):
        sample(small)
    assert "The priors move x from" in sample(small, coefficient_sd=0.5).notes[-1]
    wanted = o.cumulative_link(years, "y ~ x")["x"]
    assert sample(years)["x"].value == pytest.approx(wanted.value, abs=wanted.se)


@pytest.mark.parametrize("labels", [(1, 2), (2, 1), ("usual", "new")])
def test_predictions_read_the_arms_as_the_fit_did_and_keep_the_index(labels):
    plain = trial().sort_values("x")
    data, wanted = (
        plain.assign(treated=np.array(labels)[plain["treated"]]),
        o.cumulative_link(plain, **ANCOVA).predict(plain),
    )
    fitted = simstudy.fit(data, "cumulative_link", **ANCOVA, treated=labels[1]).fits["cumulative_link"]
    for fit in (o.cumulative_link(data, **ANCOVA, treated=labels[1]), fitted):
        pd.testing.assert_frame_equal(fit.predict(), wanted)
        pd.testing.assert_frame_equal(fit.predict(data[plain["treated"] == 0]), wanted[plain["treated"] == 0])


def test_nearly_collinear_columns_are_not_separation():
    data = trial().assign(year=np.arange(350) % 6)
    near, far = (o.cumulative_link(data.assign(year=data["year"] + start), "y ~ year * x") for start in (0, 2015))
    assert pairs(far, ["year:x"]) == pytest.approx(pairs(near, ["year:x"]), rel=1e-5)
    with pytest.raises(FitError, match=r"center\(year\)"):
        o.cumulative_link(data.assign(year=data["year"] + 2015), "y ~ x", scale="year")


def test_the_command_takes_an_order_by_name_and_refuses_counts_given_twice_or_never(here):
    trial().assign(y=lambda f: [WORDS[y - 1] for y in f.y]).to_csv("trial.csv", index=False)
    fitted = fit_command("trial.csv", ["cumulative_link", "formula=y ~ x", f"order={{y: [{','.join(WORDS)}]}}"])
    assert fitted.estimates["estimate"][0] == pytest.approx(o.cumulative_link(trial(), "y ~ x")["x"].value)
    for options, message in (({"count": "n", "weights": "n"}, "twice"), ({}, "count=")):
        with pytest.raises(InputError, match=message):
            simstudy.fit(table([[9, 3], [2, 8]]), "linear_by_linear", row="u", column="v", **options)


def test_a_two_by_two_table_gives_its_log_odds_ratio_from_counts_or_people():
    cells = table([[12, 5], [7, 20]])
    for fit in (
        o.linear_by_linear(cells, "u", "v", "n"),
        o.linear_by_linear(cells.loc[cells.index.repeat(cells["n"])], "u", "v"),
    ):
        assert pairs(fit, ["beta"]) == pytest.approx([np.log(12 * 20 / 35), (1 / cells["n"]).sum() ** 0.5])


@given(st.lists(st.integers(1, 60), min_size=12, max_size=12), st.floats(1e-3, 1e4), st.sampled_from([1, 10**6]))
def test_the_association_ignores_the_scores_origin_and_scales_with_their_unit(counts, unit, size):
    cells = table(size * np.reshape(counts, (4, 3)))
    plain = o.linear_by_linear(cells, "u", "v", "n")
    moved = o.linear_by_linear(cells, "v", "u", "n", row_scores=list(unit * np.arange(2001.0, 2004)))
    assert moved["beta"].upper * unit == pytest.approx(plain["beta"].upper, abs=1e-6)
    assert moved["g2"].value == pytest.approx(plain["g2"].value, rel=1e-6, abs=1e-6)


def test_tables_with_empty_cells():
    with pytest.raises(NotConverged, match="infinite"):
        o.linear_by_linear(table([[9, 3, 0], [0, 4, 8]]), "u", "v", "n")
    gap = o.linear_by_linear(table([[9, 3, 1], [0, 0, 0], [2, 0, 8]]), "u", "v", "n")
    assert gap["beta"].value == pytest.approx(
        o.linear_by_linear(table([[9, 3, 1], [2, 0, 8]]), "u", "v", "n")["beta"].value / 2
    )


def test_numbers_keep_their_scores_beside_ordered_text():
    cells = table([[9, 3], [5, 5], [2, 8]]).assign(u=lambda f: f.u**3)
    worded = o.linear_by_linear(
        cells.assign(v=np.array(["low", "high"])[cells["v"]]), "u", "v", "n", order=["low", "high"]
    )
    scored = o.linear_by_linear(cells, "u", "v", "n", row_scores=[0, 1, 8])  # its column scores are shifted by 1
    assert pairs(worded, ["beta"]) == pytest.approx(pairs(scored, ["beta"]))


def test_the_bootstrap_refuses_to_resample_cells():
    with pytest.raises(InputError, match="weights=n"):
        simstudy.fit(table([[9, 3], [2, 8]]), "linear_by_linear", row="u", column="v", count="n", bootstrap=100)


def probit(**options):
    return functools.partial(o.cumulative_link, link="probit", **ANCOVA | options)


@pytest.mark.parametrize(
    ("scenario", "estimator"),
    [
        (o.ordinal_trial, probit(at={"x": 0})),
        (functools.partial(o.ordinal_trial, spread=2), probit(scale="treated")),
        (functools.partial(o.ordinal_trial, spread=2, slope=0, shares="even"), probit(category_specific="treated")),
        (
            functools.partial(o.ordinal_levels, n=600, shape="u_shaped"),
            functools.partial(comparators.level_effects, model="free"),
        ),
        (
            functools.partial(o.ordinal_survey, n=2000, selection="covariates"),
            functools.partial(comparators.survey_estimates, method="post_stratified"),
        ),
        (
            functools.partial(o.ordinal_table, n=600, margins="uneven"),
            functools.partial(o.linear_by_linear, row="row", column="column", count="count"),
        ),
    ],
    ids=["ancova", "scale", "specific", "levels", "post-stratified", "table"],
)
def test_coverage_is_nominal_where_the_model_is_true(scenario, estimator):
    assert_nominal(scenario, estimator)


def test_leaving_out_a_covariate_gives_the_marginal_latent_effect():
    sample = o.ordinal_trial(np.random.default_rng(0), n=400_000, slope=1.4)
    found = probit(formula="y ~ treated")(sample.data)["latent_ate"]
    assert found.value == pytest.approx(sample.truth["marginal_latent_ate"], abs=3.5 * found.se)


def test_the_report_holds_every_figure_and_keeps_labels_as_text(here):
    data = trial(n=150).assign(y=lambda f: f.y.map("<b>{{{}$".format), k=np.arange(150) % 3)
    order = [f"<b>{{{k}$" for k in range(1, 6)]
    fitted = simstudy.fit(data, "cumulative_link", formula="y ~ treated + x + mo(k)", treatment="treated", order=order)
    page = fitted.report("fit.html").read_text("utf-8")
    assert (page.count("<img"), "<b>" in page, "Not available" in page) == (7, False, False)


def test_the_normal_tail_is_scipys_however_far_out():
    import numba
    from scipy.special import ndtr

    from simstudy.methods.numerics.normal import normal_tail

    compiled, z = numba.njit(lambda z: normal_tail(z)[0]), np.linspace(-37, 37, 3001)
    assert list(map(compiled, z)) == pytest.approx(ndtr(-np.abs(z)), rel=1e-12, abs=0)


@pytest.mark.parametrize("term", ["C(mo(level))", "I(mo(level) > 2)"])
def test_a_monotonic_predictor_is_refused_inside_a_function(term):
    with pytest.raises(InputError, match="inside another function"):
        o.cumulative_link(o.ordinal_levels(np.random.default_rng(1)).data, f"y ~ {term}")
