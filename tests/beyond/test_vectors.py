"""Truths and estimates that are vectors or matrices."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_rows, run, without_time
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy import Estimate, Fit, InputError, Sample

BETA = np.array([3.0, 2.0, 0.0, 0.0, 0.0])
NAMES = list("abcde")


def means(rng, shift=0.0, labelled=False):
    beta = BETA + shift
    return Sample(beta + rng.normal(size=5) + rng.normal(), {"beta": pd.Series(beta, NAMES) if labelled else beta})


def plain(y):
    return Estimate(y, se=2**0.5)


def selected(y):
    keep = abs(y) > 1.5
    return {"beta": Estimate(np.where(keep, y, np.nan), se=np.where(keep, 2**0.5, np.nan), reject=keep)}


def matrix(results, column, estimator):
    rows = results.estimates[results.estimates["estimator"] == estimator]
    return rows.pivot(index="replication", columns="estimand", values=column).to_numpy()


def whole(summary, estimator="plain"):
    return summary[(summary["estimand"] == "beta") & (summary["estimator"] == estimator)].iloc[0]


def mean_with_mcse(values):
    return pytest.approx([np.mean(values), np.std(values, ddof=1) / len(values) ** 0.5])


def pair(row, name):
    return row[[name, f"{name}_mcse"]].tolist()


@pytest.fixture(scope="module")
def results():
    return run(means, [plain, selected], replications=200)


def test_elements_are_rows_after_the_whole(results):
    assert results.summary()["estimand"].tolist() == ["beta", *(f"beta[{j}]" for j in range(1, 6))] * 2
    assert results.manifest.vectors == ["beta"]
    assert len(results.fits) == 400
    np.testing.assert_array_equal(matrix(results, "estimate", "plain")[6], simstudy.replay(results, 7).data)


def test_measures_across_elements_are_means_over_replications(results):
    estimates = matrix(results, "estimate", "plain")
    rejects = abs(estimates) > 1.959963984540054 * 2**0.5
    covers = abs(estimates - BETA) <= 1.959963984540054 * 2**0.5
    false, true = rejects[:, 2:].sum(axis=1), rejects[:, :2].sum(axis=1)
    row = whole(results.summary())
    assert pair(row, "fdr") == mean_with_mcse(false / np.maximum(false + true, 1))
    assert pair(row, "true_positive_rate") == mean_with_mcse(true / 2)
    assert pair(row, "false_positive_rate") == mean_with_mcse(false / 3)
    assert pair(row, "bias") == mean_with_mcse((estimates - BETA).mean(axis=1))
    assert pair(row, "mse") == mean_with_mcse(((estimates - BETA) ** 2).mean(axis=1))
    assert row["coverage_mcse"] == pytest.approx(covers.mean(axis=1).std() / 200**0.5)
    assert row["fwer"] == (false > 0).mean()
    assert row["exact_selection"] == ((false == 0) & (true == 2)).mean()
    assert row["simultaneous_coverage"] == covers.all(axis=1).mean()
    elements = results.summary()[1:6]
    for name in ("rmse", "empirical_se", "coverage", "median_bias", "model_se_error"):
        assert row[name] == pytest.approx(elements[name].mean())


def test_differences_are_paired_by_replication(results):
    proportions = []
    for rejects in (matrix(results, "reject", "selected") == 1, abs(matrix(results, "estimate", "plain")) > 2.7718076):
        proportions.append(rejects[:, 2:].sum(axis=1) / np.maximum(rejects.sum(axis=1), 1))
    row = whole(results.summary(reference="plain"), "selected")
    assert pair(row, "fdr_difference") == mean_with_mcse(proportions[0] - proportions[1])
    assert row["pairs"] == 200


def test_a_term_that_was_not_selected_is_no_failure(results):
    estimates = matrix(results, "estimate", "selected")
    chosen = ~np.isnan(estimates)
    row = whole(results.summary(), "selected")
    assert results.failures.empty
    assert (results.summary()["failures"] == 0).all()
    assert row["intervals"] == chosen.sum()
    assert row["coverage"] == pytest.approx((abs(estimates - BETA) <= 2.7718076).sum() / chosen.sum())
    assert results.summary()["empirical_se"].iloc[-1] == pytest.approx(np.nanstd(estimates[:, 4], ddof=1))
    assert str(chosen.sum()) in results.table(["coverage"]).write()


def test_tables_lead_with_the_whole_and_with_null_against_non_null(results):
    summary = results.summary(elements=False)
    assert summary["estimand"].tolist() == ["beta", "beta (null)", "beta (non-null)"] * 2
    errors = matrix(results, "estimate", "plain") - BETA
    assert pair(summary.iloc[1], "bias") == mean_with_mcse(errors[:, 2:].mean(axis=1))
    assert pair(summary.iloc[2], "bias") == mean_with_mcse(errors[:, :2].mean(axis=1))
    for text in (repr(results), results.table().write()):
        assert "(non-null)" in text
        assert "beta[" not in text
    assert "beta[3]" in results.table(elements=True).write()
    assert "(null)" not in results.table(where={"estimand": "beta[3]"}).write()


def test_which_elements_are_null_may_vary():
    def shuffled(rng):
        beta = rng.permutation(BETA)
        return Sample(beta + rng.normal(size=5), {"beta": beta})

    results = run(shuffled, {"half": lambda y: y / 2})
    truth = matrix(results, "truth", "half")
    errors = matrix(results, "estimate", "half") - truth
    assert results.summary(elements=False)["bias"][1:].tolist() == pytest.approx(
        [errors[truth == 0].mean(), errors[truth != 0].mean()]
    )


def own_fdr(r):
    return r.mean((r.rejects & (r.truth == 0)).sum(axis=0) / np.maximum(r.rejects.sum(axis=0), 1))


def test_an_own_measure_works_across_elements():
    def squared(r):
        return r.mean(r.error**2)

    results = run(means, [plain, selected], grid={"shift": [0.0, -2.0]}, replications=60)
    summary = results.summary(measures=["fdr", "mse", own_fdr, squared], reference="plain")
    for end in ("", "_mcse", "_difference", "_difference_mcse"):
        np.testing.assert_allclose(summary[f"own_fdr{end}"], summary[f"fdr{end}"], atol=1e-12)
        np.testing.assert_allclose(summary[f"squared{end}"], summary[f"mse{end}"], atol=1e-12)


@pytest.mark.parametrize("measure", [own_fdr, lambda r: r.mean(r.estimate - r.estimate.mean(axis=0))])
def test_an_own_measure_may_not_mix_cells(measure):
    with pytest.raises(InputError, match="combines the rows"):
        run(grid={"mean": [0.0, 1.0]}).summary(measures={"mixed": measure})


@given(st.permutations(range(5)), st.sampled_from([dict, pd.Series]))
def test_labelled_vectors_are_matched_by_label(order, kind):
    from simstudy.engine.returns import read_fit, read_truth

    truths = read_truth(Sample(None, {"beta": dict(zip(NAMES, BETA, strict=True))}))
    given = kind({NAMES[j]: float(j) for j in order})
    (vector,) = read_fit({"beta": Estimate(given, se=pd.Series(range(5), NAMES))}, truths, 0.95).arrays
    assert vector.fields["estimate"].tolist() == vector.fields["se"].tolist() == [0, 1, 2, 3, 4]


def test_labels_that_are_left_out_were_not_selected():
    def only_selected(y):
        return {"beta": Estimate(pd.Series(y, NAMES)[abs(y) > 1.5], se=2**0.5, reject=True)}

    summary = run(means, [selected, only_selected], parameters={"labelled": True}, replications=100).summary()
    for name in ("fdr", "coverage", "bias", "intervals", "power", "failures"):
        np.testing.assert_array_equal(summary[name][:6], summary[name][6:])


def in_order_of_size(y):
    z = pd.Series(y, NAMES).sort_values()
    keep = abs(z.to_numpy()) > 1.5
    return Estimate(z.where(keep), se=np.where(keep, 2**0.5, np.nan), reject=keep)


def with_own_truths(y, truth):
    kept = pd.Series(y, NAMES)[abs(y) > 1.5]
    return Estimate(kept, se=2**0.5, reject=True, truth=truth["beta"][kept.index])


def with_intercept(y):
    return Estimate(
        pd.concat([pd.Series({"Intercept": 9.0}), pd.Series(y, NAMES)[abs(y) > 1.5]]), se=2**0.5, reject=True
    )


def tidy_selection(y):
    return pd.DataFrame({"term": NAMES, "estimate": y, "se": 2**0.5, "reject": True})[abs(y) > 1.5]


def tidy_under_another_name(y):
    return (
        pd.DataFrame({"variable": NAMES, "estimate": y, "se": 2**0.5})
        .assign(reject=abs(y) > 1.5)[::-1]
        .reset_index(drop=True)
    )


def test_every_way_to_state_a_selection_gives_the_same_measures():
    ways = [selected, in_order_of_size, with_own_truths, with_intercept, tidy_selection, tidy_under_another_name]
    results = run(means, ways, parameters={"labelled": True}, replications=120)
    summary = results.summary().query("estimand == 'beta'")
    assert (matrix(results, "reject", "selected").sum(axis=1) == 0).any()
    assert (summary[["failures", "fdr", "true_positive_rate", "exact_selection"]].nunique() == 1).all()
    assert summary["coverage"][:5].nunique() == 1


def test_failures_may_count_against_simultaneous_coverage():
    results = run(means, {"plain": lambda y: Estimate(np.where(y > 4, np.nan, y), se=50.0)}, replications=50)
    summary = results.summary(failures="miss")
    assert summary["simultaneous_coverage"][0] == pytest.approx(1 - summary["failure_rate"][0]) != 1


def test_a_matrix_is_named_by_row_and_column():
    truth = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], ["r", "s"], [0.5, 1.0])
    results = run(
        lambda rng: Sample(rng.normal(), {"b": truth, "c": np.eye(2)}),
        {"m": lambda y: {"b": truth[::-1] + y, "c": np.eye(2) + y}},
    )
    summary = results.summary()
    assert summary["estimand"].tolist()[:8] == [
        "b",
        "b[r,0.5]",
        "b[r,1]",
        "b[s,0.5]",
        "b[s,1]",
        "c",
        "c[1,1]",
        "c[1,2]",
    ]
    assert np.ptp(summary["bias"]) < 1e-12


def test_a_scalar_with_brackets_stays_a_scalar():
    results = run(estimators={"m": lambda data: {"auc[a]": data["y"][0], "auc[b]": data["y"][1], "mean": 0.0}})
    assert results.summary()["estimand"].tolist() == ["auc[a]", "auc[b]", "mean"]
    assert results.manifest.vectors == []


@pytest.mark.parametrize(
    ("returned", "labelled", "message"),
    [
        (lambda y: y[:4], False, r"has 4 element\(s\), but its truth has 5 element\(s\)"),
        (lambda y: Estimate(y, se=y[:3] ** 2), False, r"the se of 'beta' has 3 element\(s\)"),
        (lambda y: y[0], False, "is one number, but its truth has 5"),
        (lambda y: {"beta": pd.Series(y, list("abcdz"))}, True, "a, b, c, d, e. Not expected: z"),
        (lambda y: {"beta": pd.Series(y[:3], list("abc"))}, True, "Lacking: d, e. If those were not selected"),
        (lambda y: {"beta": pd.Series(y, list("aabcd"))}, True, "the label a is repeated"),
        (lambda y: {"beta": pd.Series(y).sort_index(ascending=False)}, False, "out of order"),
        (lambda y: Estimate(y, reject=y), False, "reject must be true or false"),
        (lambda y: Estimate(se=y), False, "needs a value, a p_value or reject"),
        (lambda y: {"beta": "big"}, False, "must be a number, a vector"),
        (lambda y: {"other": (1.0, 0.1)}, False, r"return Estimate\(value, se=se\)"),
        (lambda y: "big", False, "must return a dict, an Estimate, a number, a tidy data frame"),
        (lambda y: {"other": np.zeros(1_000_001)}, False, "the limit is 1,000,000"),
    ],
)
def test_what_does_not_match_shows_what_was_expected(returned, labelled, message):
    with pytest.raises(InputError, match=message):
        run(means, {"wrong": returned}, parameters={"labelled": labelled}, replications=3)


def test_a_failed_element_fails_the_whole_for_measures_across_elements():
    results = run(
        means, {"plain": lambda y: Estimate(np.where((y > 4) & (BETA == 3), np.nan, y), se=1.0)}, replications=100
    )
    summary = results.summary()
    failed = summary["failures"][1]
    assert 0 < failed == summary["failures"][0] == results.failures["fits"].item()
    assert summary["failures"][2:].sum() == 0
    assert summary["failure_rate"][0] == failed / 100
    assert summary["used"][0] == 100 - failed


def test_a_vector_may_differ_in_length_between_replications(here):
    def groups(rng):
        effects = rng.normal(size=rng.integers(2, 5))
        return Sample(effects + rng.normal(size=len(effects)), {"beta": effects})

    results = run(groups, [plain], replications=90, output="out")
    summary = results.summary(level=0.9)
    assert summary["failures"].sum() == 0
    assert summary["replications"].tolist()[:3] == [90, 90, 90]
    assert 0 < summary["replications"][4] < summary["replications"][3] < 90
    assert summary["bias"][0] == pytest.approx((results.estimates["estimate"] - results.estimates["truth"]).mean())


@simstudy.block_scenario
def block_means(rngs):
    return Sample(np.array([BETA + rng.normal(size=5) + rng.normal() for rng in rngs]), {"beta": BETA[None]})


@simstudy.block_estimator
def block_selected(y, truth):
    assert truth["beta"].shape == y.shape
    return Fit(selected(y), extras={"largest": y.max(axis=1), "rule": "fixed"})


@pytest.mark.slow
def test_the_block_form_gives_the_same_rows():
    def one(y):
        return Fit(selected(y), extras={"largest": y.max(), "rule": "fixed"})

    expected = run(means, {"m": one}, replications=100)
    for scenario, estimator in ((block_means, block_selected), (means, block_selected), (block_means, one)):
        results = run(scenario, {"m": estimator}, replications=100)
        assert_same_rows(results.estimates.loc[:, "replication":], expected.estimates.loc[:, "replication":])
        pd.testing.assert_frame_equal(results.fits[["largest", "rule"]], expected.fits[["largest", "rule"]])
    found = simstudy.check(block_means, [block_selected], workers=1)
    assert not found.problems
    assert found.trials[["estimands", "extras"]].to_numpy().tolist() == [["beta", "largest, rule"]]


def test_in_the_block_form_axis_0_is_the_replications():
    @simstudy.block_scenario
    def forgetful(rngs):
        return Sample(np.array([rng.normal(size=5) for rng in rngs]), {"beta": BETA})

    with pytest.raises(InputError, match=r"axis 0 is the replications.*vector\[None\]"):
        run(forgetful, [plain], replications=3)


def test_check_finds_a_vector_that_does_not_repeat():
    noisy = {"noisy": lambda y: y + np.random.default_rng().normal(size=5)}
    assert "different results" in simstudy.check(means, noisy, workers=1).problems[0]


def assert_same_results(results, expected):
    pd.testing.assert_frame_equal(without_time(results.fits), without_time(expected.fits))
    for options in ({}, {"reference": "plain", "failures": "common"}, {"given": "sign", "elements": False}):
        pd.testing.assert_frame_equal(
            without_time(results.summary(**options)), without_time(expected.summary(**options))
        )


@pytest.mark.slow
def test_stored_resumed_and_restored_results_are_those_in_memory(here):
    def flaky(y):
        if y[0] > 5:
            raise ValueError("too large")
        return Fit(selected(y), extras={"count": int((y > 1).sum()), "sign": "+" if y[4] > 0 else "-"})

    settings = {"grid": {"shift": [0.0, 1.0]}, "replications": 80}
    expected = run(means, [plain, flaky], **settings)
    run(means, [plain, flaky], **settings | {"replications": 33}, output="out")
    stored = run(means, [plain, flaky], **settings, output="out", workers=2)
    assert_same_rows(stored.estimates, expected.estimates)
    assert_same_results(stored, expected)
    shutil.rmtree(here / "out/work")
    (here / "out/summary.parquet").unlink()
    with pytest.warns(UserWarning, match="is made again"):
        restored = simstudy.load("out")
    assert_same_results(restored, expected)


def test_a_study_may_keep_a_vector_or_one_element():
    assert run(means, [plain], estimands=["beta"]).summary().shape[0] == 6
    summary = run(means, [plain], estimands=["beta[2]"]).summary()
    assert summary["estimand"].tolist() == ["beta[2]"]
    assert summary["bias"].item() == run(means, [plain]).summary()["bias"][2]


def test_precision_and_solve_go_by_the_whole_vector():
    summary = run(means, [selected], precision={"fdr": 0.012}, replications=5000).summary()
    assert 200 < summary["replications"][0] < 2000
    assert summary["fdr_mcse"][0] <= 0.012
    found = simstudy.solve(
        means,
        [plain],
        parameter="shift",
        between=[0.5, 6.0],
        measure="true_positive_rate",
        target=0.8,
        replications=100,
        progress=False,
    )
    assert found["estimand"].item() == "beta"
    assert found["value"].item() == pytest.approx(3.31, abs=0.3)  # 3Φ((s − c)/√2) + Φ((s + 2 − c)/√2) + … = 4


def test_another_programs_file_opts_in_with_element(results, cli):
    rows = results.estimates.assign(term=results.estimates["estimand"].str[5], id=results.estimates["replication"] * 7)
    rows[["id", "estimator", "term", "truth", "estimate", "se", "reject"]].sample(frac=1, random_state=1).to_csv(
        "long.csv", index=False
    )
    cli_rows = cli(
        "summarize", "long.csv", "element=term", "replication=id", "reject=reject", "--format", "json"
    ).stdout
    from_file = simstudy.summarize("long.csv", element="term", replication="id", reject="reject")
    by_name = simstudy.summarize(results.estimates, element="estimand")
    assert '"fdr"' in cli_rows
    for summary in (from_file, by_name):
        for name in ("fdr", "fdr_mcse", "coverage", "coverage_mcse", "bias", "intervals"):
            np.testing.assert_allclose(summary[name], results.summary()[name])
    assert "fdr" not in simstudy.summarize(results.estimates)
    with pytest.raises(InputError, match="replication=NAME"):
        simstudy.summarize("long.csv", element="term")


def test_a_vector_is_fitted_to_real_data():
    def centre(data):
        return Fit({"mean": Estimate(data.mean(), se=data.sem())}, extras={"rows": len(data)})

    data = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 2)), columns=["a", "b"])
    fitted = simstudy.fit(data, centre, bootstrap=400, workers=1)
    assert fitted.estimates["estimand"].tolist() == ["mean[a]", "mean[b]"]
    np.testing.assert_allclose(fitted.estimates["se"], data.sem(), rtol=0.15)
    assert "centre: rows = 60." in fitted.notes


def test_the_report_finds_biases_that_cancel_in_the_average(here):
    page = run(
        means, {"tilted": lambda y: Estimate(y + np.array([1, -1, 0, 0, 0]), se=2**0.5)}, replications=300
    ).report()
    text = page.read_text()
    assert "the elements of beta</b> is biased in 2 of 5" in text
    assert "a vector of 5 elements" in text
    assert "beta[4]" not in text
