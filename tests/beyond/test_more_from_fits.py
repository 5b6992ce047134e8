"""Extras, times, truths that estimators use or state, and other libraries' results."""

import time

import numpy as np
import pandas as pd
import pytest
from helpers import normal_mean, run, t_interval

import simstudy
from simstudy import Estimate, Fit, InputError, Sample


def described(data):
    y = data["y"]
    if y[1] > 1.5:
        raise ValueError("unlucky")
    return Fit(
        t_interval(data), extras={"n": int(y[2] > 0) + 1, "early": y[0] > 0, "side": "lmh"[np.digitize(y[0], [-1, 1])]}
    )


@pytest.fixture(scope="module")
def results():
    return run(estimators=[described, t_interval], grid={"mean": [0.0, -9.0]}, replications=120)


def test_extras_are_stored_and_summarised_with_their_errors(results):
    assert list(results.fits.loc[:, "replication":]) == [
        "replication",
        "estimator",
        "status",
        "message",
        "seconds",
        "extra.n",
        "early",
        "side",
    ]
    fits = results.fits.query("estimator == 'described' and mean == 0 and status == 'ok'")
    row = results.summary().iloc[0]
    assert 0 < row["failures"] == 120 - len(fits)
    for column, values in (("extra.n", fits["extra.n"]), ("early", fits["early"]), ("side[m]", fits["side"] == "m")):
        values = values.astype(float)
        assert row[[column, f"{column}_mcse"]].tolist() == pytest.approx([values.mean(), values.sem()])
    assert results.summary()["side[h]"].fillna(-1).tolist()[1:] == [-1, 0, -1]
    assert results.summary()["n"].tolist() == [20] * 4
    assert "side[l]" in results.table(["n", "side"]).write()


def test_given_splits_a_summary(results):
    summary = results.summary(given="early").query("estimator == 'described' and mean == 0")
    rows = results.estimates.merge(results.fits.drop(columns=["status", "message"])).query(
        "estimator == 'described' and mean == 0"
    )
    expected = rows.groupby("early")["estimate"]
    assert summary["early"].tolist()[:2] == [False, True]
    assert summary["bias"].tolist()[:2] == pytest.approx(expected.mean().tolist())
    assert summary["bias_mcse"].tolist()[:2] == pytest.approx(expected.sem().tolist())
    assert summary["side[h]"].tolist()[0] == 0
    assert summary["replications"].sum() == 120
    assert summary["failures"].tolist()[2] == summary["replications"].tolist()[2] > 0
    assert results.plot("distribution", given="early").axes
    with pytest.raises(InputError, match="Did you mean 'early'"):
        results.summary(given="erly")


def test_an_own_measure_may_use_an_extra(results):
    summary = results.summary(measures={"twice": lambda r: r.mean(2 * r.extra("n")), "n": "n"})
    np.testing.assert_allclose(summary["twice"], 2 * summary["extra.n"])


def test_labels_are_complete_across_batches_and_too_many_have_no_shares(monkeypatch):
    def labelled(data, cell):
        return Fit(t_interval(data), extras={"cell": f"n{cell['n']}", "id": repr(data["y"][0])})

    monkeypatch.setattr("simstudy.store.rows._BATCH_ROWS", 10)
    results = run(estimators=[labelled], grid={"n": [5, 6]})
    assert results.summary().filter(regex=r"\]$").to_dict("list") == {"cell[n5]": [1, 0], "cell[n6]": [0, 1]}
    assert results.fits["id"].nunique() == 60


@pytest.mark.slow
def test_precision_solve_and_published_take_an_extra(write):
    write("paper.csv", "estimator,estimand,replications,digits,extra.early\ndescribed,mean,1000,2,0.5")
    results = run(estimators=[described], precision={"early": 0.02}, replications=5000, published={"file": "paper.csv"})
    assert results.summary()["replications"].item() == 800
    assert results.comparison.figures["agrees"].tolist() == [True]
    found = simstudy.solve(
        normal_mean,
        [described],
        parameter="mean",
        between=[-2.0, 1.0],
        measure="early",
        target=0.5,
        replications=150,
        progress=False,
    )
    assert abs(found["value"].item()) < 0.15
    with pytest.raises(InputError, match="needs fits that give the extra 'unheard'"):
        run(precision={"unheard": 0.1}, replications=300)


def test_extras_and_times_come_from_another_programs_file(write, cli):
    write("fits.csv", "estimate;stop;rule;time\n1;TRUE;a;0,5\n2;TRUE;b;1,5\n6;FALSE;b;1\n8;FALSE;b;1\n")
    analysis = simstudy.from_estimates("fits.csv", truth=0, extras=["stop", "rule"], seconds="time")
    assert analysis.summary()[["stop", "rule[b]", "seconds"]].to_numpy().tolist() == [[0.5, 0.75, 1.0]]
    assert analysis.summary(given="stop")["bias"].tolist() == [7, 1.5]
    assert "1.5 (0.5)" in cli("summarize", "fits.csv", "truth=0", "extras=stop", "given=stop").stdout


def test_an_extra_that_is_no_single_value_is_refused():
    with pytest.raises(InputError, match="the extra 'path' must be one number, boolean or label, not list"):
        run(estimators={"m": lambda data: Fit({"mean": 0.0}, extras={"path": [1, 2]})}, replications=3)


def test_seconds_is_the_mean_for_a_fit_without_a_workers_start_up():
    def slow(data, cell):
        import sys

        time.sleep(0.002 * cell["n"] if hasattr(sys, "warmed") else 1.0)
        sys.warmed = True
        return 0.0

    results = run(estimators=[slow], grid={"n": [1, 10]}, replications=12)
    seconds = results.summary()["seconds"]
    assert seconds.tolist() == pytest.approx(results.fits.groupby("n")["seconds"].mean().tolist())
    assert (seconds >= [0.002, 0.02]).all()
    assert results.fits["seconds"].max() < 1.0


def test_new_names_take_nothing_from_parameters_and_own_measures(here):
    def scenario(rng, size=5, seconds=1, reject=True, level=2, vector=3):
        return Sample(rng.normal(size=2), {"b": np.zeros(2)})

    def fdr(r):
        return r.mean(r.estimate)

    results = run(scenario, {"m": lambda y: Estimate(y, se=1.0, reject=y > 1)}, output="out")
    summary = results.summary(level=[0.95, 0.9])
    assert summary.loc[0, ["size", "seconds", "reject", "level", "vector"]].tolist() == [5, 1, True, 2, 3]
    assert summary["measure.size"][0] == pytest.approx(results.estimates["measure.reject"].mean())
    assert summary["measure.seconds"][0] == pytest.approx(results.fits["measure.seconds"].mean())
    assert summary["measure.level"].tolist() == [0.95] * 3 + [0.9] * 3
    assert "Size" in results.table(["size"]).write()
    own = results.summary(measures=[fdr, "mean_estimate"])
    assert own["fdr"].tolist() == own["mean_estimate"].tolist()
    assert results.report().exists()


def test_truth_is_supplied_only_where_nothing_else_sets_it():
    def oracle(data, truth):
        value = truth["mean"] if isinstance(truth, dict) else truth
        return {"mean": value}

    estimators = {
        "supplied": oracle,
        "set": {"_target_": oracle, "truth": 7.0},
        "default": lambda data, truth=5.0: truth,
    }
    assert run(estimators=estimators, parameters={"mean": 2.0}).summary()["mean_estimate"].tolist() == [2, 7, 5]


def test_an_estimator_may_state_its_own_truth_and_changes_no_others():
    def own(data, truth):
        truth["mean"] = 99
        return {"mean": Estimate(1.0, truth=data["y"][0]), "loss": Estimate(data["y"][:2], truth=data["y"][:2] - 3)}

    summary = run(estimators={"own": own, "other": lambda data, truth: truth["mean"] + data["y"][0]}).summary()
    assert summary["estimand"].tolist() == ["mean", "loss", "loss[1]", "loss[2]", "mean"]
    assert summary["bias"].tolist() == pytest.approx([1 - summary["bias"][4], 3, 3, 3, summary["mean_estimate"][4]])


def test_an_estimator_that_changes_its_data_and_draws_globally_sees_it_unchanged():
    def careless(data):
        data["y"] += 1
        return data["y"][0] + 0 * np.random.normal()

    expected = run(estimators={"m": lambda data: data["y"][0] + 1}, replications=200).estimates["estimate"]
    assert run(estimators={"m": careless}, replications=200).estimates["estimate"].tolist() == expected.tolist()


def line(rng, truth_as="scalars"):
    x = rng.normal(size=(12, 2))
    truths = {
        "scalars": {"a": 1.0, "b": 0.0},
        "labelled": {"beta": {"b": 0.0, "a": 1.0}},
        "array": {"beta": [1.0, 0.0]},
    }
    return Sample(pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] + rng.normal(size=12)}), truths[truth_as])


def ols(data):
    import statsmodels.formula.api as smf

    return smf.ols("y ~ a + b", data).fit(cov_type="HC3")


def tidy(data):
    fit = ols(data)
    limits = fit.conf_int(0.1)
    columns = {
        "estimate": fit.params,
        "std.error": fit.bse,
        "conf.low": limits[0],
        "conf.high": limits[1],
        "p.value": fit.pvalues,
    }
    return pd.DataFrame(columns).reset_index(names="term")


def test_a_statsmodels_fit_or_a_tidy_frame_is_an_estimator_with_its_own_limits():
    results = run(line, [ols, tidy], grid={"truth_as": ["scalars", "labelled", "array"]}, replications=2, level=0.9)
    for truth_as, name in (("scalars", "a"), ("labelled", "beta[a]"), ("array", "beta[1]")):
        expected = tidy(simstudy.replay(results, 2, {"truth_as": truth_as}).data).iloc[1, 1:].tolist()
        rows = results.estimates.query(f"truth_as == '{truth_as}' and estimand == '{name}' and replication == 2")
        assert (
            rows[["estimate", "se", "lower", "upper", "p_value", "truth"]].to_numpy().tolist() == [[*expected, 1.0]] * 2
        )
    data = line(np.random.default_rng(1)).data
    assert simstudy.fit(data, ols, level=0.9).estimates["lower"].tolist() == ols(data).conf_int(0.1)[0].tolist()


def scipy_t(data, alternative="two-sided"):
    from scipy import stats

    return stats.ttest_1samp(data["y"], 0, alternative=alternative)


def test_a_scipy_result_is_an_estimator_and_its_limits_follow_the_level(here):
    estimators = {"t": t_interval, "scipy": scipy_t, "greater": {"_target_": scipy_t, "alternative": "greater"}}
    for level in (0.95, 0.5):
        summary = run(estimators=estimators, level=level, output="out").summary()
        for name in ("interval_width", "coverage", "size"):
            assert summary[name][1] == pytest.approx(summary[name][0])
        assert summary["bias"].tolist() == pytest.approx([summary["bias"][0]] * 3)


def test_linregress_has_its_degrees_of_freedom():
    from scipy import stats

    data = line(np.random.default_rng(1)).data
    fitted = simstudy.fit(data, {"slope": lambda data: stats.linregress(data["a"], data["y"])}).estimates
    assert (fitted["upper"] - fitted["estimate"]).item() == pytest.approx(stats.t.ppf(0.975, 10) * fitted["se"].item())


def test_a_block_estimator_may_return_a_scipy_result():
    @simstudy.block_estimator
    def block(data):
        from scipy import stats

        return stats.ttest_1samp(data["y"], 0, axis=1)

    summary = run(estimators=[scipy_t, block], replications=60).summary()
    assert summary["failures"].tolist() == [0, 0]
    assert summary["interval_width"][1] == pytest.approx(summary["interval_width"][0])


def test_a_statsmodels_fit_that_did_not_converge_is_a_failure():
    import statsmodels.formula.api as smf

    data = line(np.random.default_rng(1)).data.eval("z = 1 * (y > 0)")
    with pytest.warns(UserWarning), pytest.raises(InputError, match="did not converge"):
        simstudy.fit(data, {"hasty": lambda data: smf.logit("z ~ b", data).fit(maxiter=1, disp=0)})
