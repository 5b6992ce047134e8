import numpy as np
import pandas as pd
import pytest
from helpers import median, normal_mean, run, t_interval, without_time
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import simstudy
from simstudy import Estimate, InputError, summarize
from simstudy.measures.intervals import critical_values


def estimates(seed=0, count=200, cells=2):
    rng = np.random.default_rng(seed)
    frame = pd.MultiIndex.from_product(
        [range(cells), ["a", "b"], range(count)], names=["cell", "estimator", "replication"]
    ).to_frame(index=False)
    return frame.assign(estimate=rng.normal(1.1, 1, len(frame)), se=rng.uniform(0.8, 1.2, len(frame)), truth=1.0)


def with_failures(frame, seed=0):
    rng = np.random.default_rng(seed)
    return frame.assign(estimate=frame["estimate"].mask(rng.random(len(frame)) < 0.1))[rng.random(len(frame)) > 0.05]


def test_the_measures_follow_their_formulas():
    frame = with_failures(estimates(cells=1)).query("estimator == 'a'")
    row, used = summarize(frame, mcse="normal").iloc[0], frame.dropna()
    e, s, n = used["estimate"] - 1, used["se"], len(used)
    covered = (e.abs() <= stats.norm.ppf(0.975) * s).mean()
    expected = {
        "bias": (e.mean(), e.sem()),
        "empirical_se": (e.std(), e.std() / np.sqrt(2 * (n - 1))),
        "model_se": (np.sqrt((s**2).mean()), np.sqrt((s**2).var() / (4 * n * (s**2).mean()))),
        "mean_se": (s.mean(), s.sem()),
        "rmse": (np.sqrt((e**2).mean()), (e**2).sem() / (2 * np.sqrt((e**2).mean()))),
        "coverage": (covered, np.sqrt(covered * (1 - covered) / n)),
    }
    for name, pair in expected.items():
        assert (row[name], row[f"{name}_mcse"]) == pytest.approx(pair, rel=1e-12)
    assert (row["median_bias"], row["robust_se"]) == pytest.approx((e.median(), stats.iqr(e, scale="normal")))
    assert (row["replications"], row["failures"], row["failure_rate"]) == (
        len(frame),
        len(frame) - n,
        (len(frame) - n) / len(frame),
    )


@given(
    st.integers(0, 1000),
    st.sampled_from([{}, {"reference": "a"}, {"failures": "common"}, None]),
    st.booleans(),
)
def test_row_order_changes_no_bit(seed, options, fails):
    frame = with_failures(estimates(seed, 40), seed) if fails else estimates(seed, 40)
    frame = frame.drop(columns="replication") if options is None else frame
    shuffled = frame.sample(frac=1, random_state=seed)
    pd.testing.assert_frame_equal(
        *(summarize(f, by="cell", **options or {}) for f in (frame, shuffled)), check_exact=True
    )


@given(st.floats(1e-8, 1e8), st.floats(-1e6, 1e6))
def test_measures_follow_the_units_and_ignore_a_shift(unit, shift):
    frame = estimates(count=30, cells=1)
    moved = frame.assign(estimate=(frame["estimate"] + shift) * unit, truth=(1 + shift) * unit, se=frame["se"] * unit)
    names = [
        f"{name}{end}" for name in ("bias", "empirical_se", "rmse", "model_se", "robust_se") for end in ("", "_mcse")
    ]
    assert np.allclose(
        summarize(moved)[[*names, "mean_estimate_mcse"]] / unit,
        summarize(frame)[[*names, "mean_estimate_mcse"]],
        rtol=1e-6,
    )


DRAWS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
    "heavy-tailed": lambda rng, size: rng.standard_t(7, size) / 1.4**0.5,
}


@pytest.mark.parametrize("shape", DRAWS)
def test_each_mcse_is_close_to_the_real_spread_over_repeated_studies(shape):
    rng, studies, count = np.random.default_rng(0), 1500, 400
    frame = estimates(count=count, cells=studies)
    first, own = DRAWS[shape](rng, (2, studies, 1, count))
    errors = np.concatenate([first, 0.1 + 0.7 * first + 0.5 * own], axis=1).ravel()
    frame = frame.assign(
        estimate=1 + errors, se=0.9 * np.sqrt(rng.chisquare(20, len(frame)) / 20) + 0.05 * np.abs(errors)
    )
    frame["estimate"] = frame["estimate"].mask(rng.random(len(frame)) < 0.05)
    summary = summarize(frame, by="cell", reference="a").query("estimator == 'b'")
    ratios = {
        name: np.sqrt((summary[f"{name}_mcse"] ** 2).mean()) / summary[name].std()
        for name in summary
        if f"{name}_mcse" in summary and summary[name].std() > 0
    }
    assert len(ratios) > 50
    assert {name: ratio for name, ratio in ratios.items() if not 0.85 < ratio < 1.15} == {}


def test_median_and_robust_spread_hold_for_cauchy_estimates():
    frame = estimates(count=400, cells=750)
    summary = summarize(frame.assign(estimate=1 + np.random.default_rng(0).standard_cauchy(len(frame))), by="cell")
    for name in ("median_bias", "robust_se"):
        assert summary[f"{name}_mcse"].mean() / summary[name].std() == pytest.approx(1, abs=0.1)
    assert summary["outliers"].min() > 0


def test_the_textbook_mcse_stands_only_where_the_estimates_look_normal():
    frame = estimates(count=1000, cells=1)
    skewed = frame.assign(estimate=np.exp(frame["estimate"]))
    for data, rule in ((frame, "normal"), (skewed, "robust")):
        assert summarize(data)["empirical_se_mcse"].equals(summarize(data, mcse=rule)["empirical_se_mcse"])
    assert summarize(frame, truth="truth")["rmse_mcse"].tolist() == pytest.approx([0.022] * 2, abs=0.002)


def test_a_paired_difference_uses_the_replications_where_both_succeeded():
    frame = with_failures(estimates(cells=1))
    pairs = frame.pivot(index="replication", columns="estimator", values="estimate").dropna()
    row = summarize(frame, reference="a").iloc[1]
    assert row["pairs"] == len(pairs)
    for name, values in (("bias", pairs), ("mse", (pairs - 1) ** 2)):
        difference = values["b"] - values["a"]
        assert (row[f"{name}_difference"], row[f"{name}_difference_mcse"]) == pytest.approx(
            (difference.mean(), difference.sem())
        )


def test_the_three_ways_to_count_failures():
    frame = with_failures(estimates(cells=1))
    separate, common, miss = (summarize(frame, failures=rule) for rule in ("separate", "common", "miss"))
    pairs = frame.pivot(index="replication", columns="estimator", values="estimate").dropna()
    assert common["bias"].tolist() == pytest.approx((pairs.mean() - 1).tolist())
    assert (common["used"].tolist(), common["failures"].tolist()) == (
        [len(pairs)] * 2,
        separate["failures"].tolist(),
    )
    assert miss["coverage"].tolist() == pytest.approx((separate["coverage"] * (1 - separate["failure_rate"])).tolist())
    assert miss["bias"].equals(separate["bias"])
    assert "counts as a miss" in simstudy.from_estimates(frame).table(failures="miss").write()


def test_one_missing_se_takes_its_row_from_every_measure():
    frame = estimates(cells=1).query("estimator == 'a'")
    summary = summarize(frame.assign(se=frame["se"].mask(frame["replication"] == 3)))
    names = list(summary.columns[summary.columns.get_loc("bias") : summary.columns.get_loc("failure_rate")])
    assert np.allclose(summary[names], summarize(frame.query("replication != 3"))[names])
    assert (summary["failures"][0], summary["notes"][0]) == (1, "1 without an SE counted as failed")


def test_limits_alone_give_coverage_and_an_unknown_interval_is_no_miss():
    frame = pd.DataFrame({"estimate": [0, 1, 2, 3], "lower": [0, -1, 1, np.nan], "upper": [1, 0, 3, 4], "truth": 0})
    row = summarize(frame).iloc[0]
    assert (row["coverage"], row["interval_width"], row["power"]) == pytest.approx((2 / 3, 4 / 3, 1 / 3))
    assert all(note in row["notes"] for note in ("no SE, so no model SE", "1 without a limit", "no relative bias"))
    one_sided = summarize(frame.drop(columns="lower"), truth=1).iloc[0]
    assert (one_sided["coverage"], np.isnan(one_sided["interval_width"])) == (0.75, True)


def test_p_values_come_first_and_the_null_can_move():
    frame = pd.DataFrame({"estimate": [5.0, 5, 5, 5], "se": 1, "p": [0.05, 0.049, 0.5, 0.9]})
    powers = [summarize(frame, **options)["power"][0] for options in ({}, {"null": 5}, {"p_value": "p"})]
    assert powers == [1, 0, 0.5]


@pytest.mark.parametrize("level", [0.5, 0.9, 0.95, 0.999, 0.999999])
def test_t_quantiles_for_degrees_of_freedom_that_vary(level):
    df = np.append(np.geomspace(0.5, 1e7, 500), np.nan)[None]
    assert np.allclose(
        critical_values(df, level),
        stats.t.ppf((1 + level) / 2, np.nan_to_num(df, nan=np.inf)),
        rtol=1e-10,
        atol=0,
    )


def test_another_level_refits_nothing_and_drops_the_estimators_own_limits(here):
    estimators = {
        "t": t_interval,
        "own": lambda data: Estimate(median(data), se=1, lower=-1, upper=1),
        "bare": median,
    }
    in_memory = run(normal_mean, estimators, replications=300, grid={"n": [5, 9]})
    run(normal_mean, estimators, replications=300, grid={"n": [5, 9]}, output="out")
    summary = simstudy.load("out").summary(level=0.5, reference="t")
    pd.testing.assert_frame_equal(without_time(summary), without_time(in_memory.summary(level=0.5, reference="t")))
    assert summary["coverage"][0] == pytest.approx(0.5, abs=0.1)
    assert summary.loc[1, ["coverage", "interval_width", "power"]].isna().all()
    assert "its limits hold at level 0.95 only" in summary["notes"][1]
    from_rows = summarize(in_memory.estimates).set_index(["n", "estimator"])["rmse"]
    assert from_rows.to_dict() == in_memory.summary().set_index(["n", "estimator"])["rmse"].to_dict()


def test_a_measure_of_ones_own():
    def skewness(r):
        centred = r.error - r.bias.value[:, None]
        return r.mean(centred**3) / r.mean(centred**2) ** 1.5

    frame = with_failures(estimates(cells=1))
    summary = summarize(
        frame, measures={"skewness": skewness, "positive": lambda r: r.share(r.estimate > 0)}, reference="a"
    )
    used = frame.dropna().groupby("estimator")["estimate"]
    assert summary["skewness"].tolist() == pytest.approx(used.agg(stats.skew).tolist())
    assert summary["positive"].tolist() == pytest.approx(used.agg(lambda x: (x > 0).mean()).tolist())
    assert summary["positive_difference_mcse"][1] > 0
    with pytest.raises(InputError, match="carry its Monte Carlo SE"):
        summarize(frame, measures={"raw": lambda r: r.error.mean(axis=1)})


def test_cells_that_did_not_run_have_no_rows():
    frame = estimates(cells=3).query("not (cell == 1 and estimator == 'a')")
    summary = summarize(frame, by="cell", reference="a")
    assert summary["pairs"].tolist() == [200, 200, 0, 200, 200]


def test_replications_needed():
    assert simstudy.replications_needed(bias=0.01, empirical_se=0.15, power=0.9) == 2365


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"by": None}, "Should by= or estimator= name cell"),
        ({}, {"levle": 0.9}, "Did you mean 'level'"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"measures": ["rsme"]}, "Did you mean 'rmse'"),
        ({}, {"measures": ["relative_precision"]}, "needs a reference"),
        ({}, {"reference": "aa"}, "Did you mean 'a'"),
        ({}, {"failures": "drop"}, "Choose from"),
        ({}, {"estimate": "estimat"}, "Did you mean 'estimate'"),
        ({"se": -1}, {}, "row 0: an SE cannot be negative"),
        ({"lower": 1, "upper": 0}, {}, "lower limit is above"),
        ({"estimate": "x"}, {}, "row 0: 'x' is not a number"),
    ],
)
def test_a_mistake_names_its_cause(change, options, message):
    with pytest.raises(InputError, match=message):
        summarize(estimates().assign(**change), **{"by": "cell", **options})
