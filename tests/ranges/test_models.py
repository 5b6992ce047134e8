"""Models over ranges, against measures that are known in closed form."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import Estimate, InputError, Sample
from simstudy.measures.models.basis import Hyperprior, features, largest_terms
from simstudy.ranges import even_positions

Z = stats.norm.ppf(0.975)


def scattered(bias, points=1000, replications=10, seed=1, errors=None, names="ab", shared=False):
    """A file of estimates whose SE is exp(-a), and is known."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(even_positions(points, rng.random(len(names))), columns=list(names))
    table = table.merge(pd.DataFrame({"replication": range(1, replications + 1)}), how="cross")
    noise = errors(rng, len(table)) if errors else rng.normal(size=len(table))
    noise = np.tile(noise[:replications], points) if shared else noise
    return table.assign(estimate=bias(table) + np.exp(-table["a"]) * noise, se=np.exp(-table["a"]), truth=0.0)


def opened(table):
    return simstudy.from_estimates(table, by=[name for name in table if len(name) == 1])


def places(count=500, names="ab"):
    return pd.DataFrame(np.random.default_rng(0).uniform(0.01, 0.99, (count, len(names))), columns=list(names))


def exact(bias, at):
    se, mean = np.exp(-at["a"]), bias(at)
    coverage = stats.norm.cdf(Z - mean / se) - stats.norm.cdf(-Z - mean / se)
    return {"bias": mean, "rmse": np.hypot(mean, se), "empirical_se": se, "model_se": se, "coverage": coverage}


def held(found, measure, truth):
    truth = np.asarray(truth)
    return ((found[f"{measure}_lower"] <= truth) & (truth <= found[f"{measure}_upper"])).mean()


def curved(at):
    return at["b"] ** 2 * (1 + at["a"]) / 2


def test_the_terms_are_orthonormal():
    nodes, weights = np.polynomial.legendre.leggauss(30)
    positions = np.reshape(np.meshgrid(nodes, nodes), (2, -1)).T / 2 + 0.5
    table = features(largest_terms(Hyperprior.for_ranges(2).centre, 40, [20, 20]), positions)
    assert (table * np.outer(weights, weights).ravel() / 4) @ table.T == pytest.approx(np.eye(len(table)), abs=1e-10)


@pytest.mark.parametrize(("points", "replications"), [(2000, 5), pytest.param(5000, 2, marks=pytest.mark.slow)])
def test_each_measure_is_near_its_closed_form(points, replications):
    """So few replications would give an SD that is 6% or 20% too small, if each point's were smoothed."""
    at = places()
    truths = exact(curved, at)
    found = opened(scattered(curved, points, replications)).predict([*truths, "power", "failure_rate"], at)
    for measure, truth in (truths | {"power": 1 - truths["coverage"], "failure_rate": 0.0}).items():
        # A polynomial of 20 terms would have this error, since one estimate's SD averages 0.66.
        assert np.sqrt(((found[measure] - truth) ** 2).mean()) < 0.66 * (20 / 10_000) ** 0.5, measure
    assert held(found, "model_se", truths["model_se"]) > 0.9
    assert held(found, "failure_rate", 0.0) == 1
    assert found["notes"].str.startswith("modelled").all()


@pytest.mark.slow
def test_one_replication_a_point_serves_all_but_the_empirical_se():
    at = places()
    found = opened(scattered(curved, 8000, 1)).predict(["bias", "coverage"], at)
    for measure in ("bias", "coverage"):
        assert np.sqrt(((found[measure] - exact(curved, at)[measure]) ** 2).mean()) < 0.03


SURFACES = {
    "flat": ("abc", lambda at: 0 * at["a"]),
    "curved": ("ab", curved),
    "waves": ("abc", lambda at: 0.5 * np.sin(9 * at["b"]) * at["c"]),
    "kink": ("abc", lambda at: 1.5 * abs(at["b"] - 0.4)),
    "five": ("abcde", lambda at: 2 * at["b"] * (at["c"] - 0.5) + 0.3 * np.sin(5 * at["d"])),
}


@pytest.mark.slow
@pytest.mark.parametrize("surface", SURFACES)
def test_nine_in_ten_intervals_hold_the_truth(surface):
    names, bias = SURFACES[surface]
    at = places(names=names)
    truths = exact(bias, at)
    runs = [opened(scattered(bias, 1500, seed=seed, names=names)).predict(list(truths), at) for seed in range(8)]
    for measure, truth in truths.items():
        assert np.mean([held(found, measure, truth) for found in runs]) >= 0.9, measure


def test_coverage_is_right_where_the_errors_are_not_normal():
    """Uniform errors with this SD always lie within 1.96 SEs, where a normal model would say 0.95."""
    table = scattered(lambda at: 0 * at["a"], errors=lambda rng, n: rng.uniform(-(3**0.5), 3**0.5, n))
    assert opened(table).predict("coverage", places())["coverage"].min() > 0.995


def test_paired_differences_are_more_precise_than_either_measure():
    table = scattered(curved)
    both = pd.concat([table.assign(estimator="old"), table.assign(estimator="new", estimate=0.9 * table["estimate"])])
    at = places()
    found = opened(both).predict(["bias", "rmse"], at, reference="old").query("estimator == 'new'")
    for measure in ("bias", "rmse"):
        error = found[f"{measure}_difference"].to_numpy() + 0.1 * exact(curved, at)[measure].to_numpy()
        assert np.sqrt((error**2).mean()) < 0.003
        assert held(found, f"{measure}_difference", -0.1 * exact(curved, at)[measure]) > 0.8


@pytest.mark.parametrize(
    ("bias", "near"),
    [
        (lambda at: 2.0 * (at["b"] > 0.37), {"a": np.linspace(0.1, 0.9, 40), "b": np.linspace(0.35, 0.39, 40)}),
        (
            lambda at: 4 * np.exp(-((at["a"] - 0.6) ** 2 + (at["b"] - 0.3) ** 2) / 0.0008),
            {"a": np.linspace(0.57, 0.63, 40), "b": 0.3},
        ),
    ],
    ids=["step", "spike"],
)
def test_intervals_widen_where_no_smooth_model_fits(bias, near):
    at = pd.DataFrame(near)
    found = opened(scattered(bias, 2000)).predict("bias", at)
    assert held(found, "bias", bias(at)) >= 0.9
    assert found["notes"].str.contains("widened").all()


def test_heavy_tails_shared_numbers_and_few_points_are_declined():
    at = places(5)
    cauchy = opened(scattered(curved, errors=lambda rng, n: rng.standard_cauchy(n))).predict(["bias", "coverage"], at)
    assert cauchy["bias"].isna().all()
    assert cauchy["coverage"].notna().all()
    assert "tails are too heavy" in cauchy["notes"][0]
    for table, cause in ((scattered(curved, shared=True), "share their random"), (scattered(curved, 30), "need 45")):
        found = opened(table).predict("bias", at)
        assert found["bias"].isna().all()
        assert cause in found["notes"][0]


def test_no_value_is_given_where_fits_fail_or_no_point_lies():
    table = scattered(curved)
    at = pd.DataFrame({"a": [0.2, 0.9], "b": [0.2, 0.9]})
    failing = opened(table.assign(estimate=table["estimate"].where(table["b"] < 0.7))).predict(
        ["bias", "failure_rate"], at
    )
    assert failing["bias"].isna().tolist() == [False, True]
    assert failing["failure_rate"].to_numpy() == pytest.approx([0, 1], abs=0.02)
    assert opened(table.query("a + b < 1.1")).predict("bias", at)["bias"].isna().tolist() == [False, True]
    with pytest.raises(InputError, match="outside its range"):
        opened(table).predict("bias", {"a": 0.5, "b": 1.2})
    with pytest.raises(InputError, match="lacks b"):
        opened(table).predict("bias", {"a": 0.5})
    with pytest.raises(InputError, match="cannot be modelled"):
        opened(table).predict("median_bias", at)


@pytest.mark.slow
def test_shares_are_sobols_indices():
    """Ishigami's function, whose indices are 0.3139, 0.4424, 0 and, for its first and third together, 0.2437."""

    def ishigami(at):
        x, y, z = (np.pi * (2 * at[name] - 1) for name in "abc")
        return np.sin(x) + 7 * np.sin(y) ** 2 + 0.1 * z**4 * np.sin(x)

    found = opened(scattered(ishigami, 2000, 4, names="abc")).explain("bias").set_index("term")["share"]
    assert found[["a", "b", "c", "a:c"]].to_numpy() == pytest.approx([0.3139, 0.4424, 0, 0.2437], abs=0.005)


def drifting(rng, n=20, drift=0.0, kind="plain"):
    return Sample(rng.normal(drift * (kind == "drifting"), 1, n), truth={"mean": 0.0})


def z_interval(y):
    return Estimate(y.mean(), se=len(y) ** -0.5)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    ranges = {"n": {"between": [10, 100], "scale": "log"}, "drift": (0, 0.2)}
    output = tmp_path_factory.mktemp("ranges")
    grid = {"kind": ["plain", "drifting"]}
    return simstudy.run(drifting, [z_interval], ranges=ranges, grid=grid, points=400, replications=25, output=output)


def coverage_at(n, drift):
    return stats.norm.cdf(Z - drift * np.sqrt(n)) - stats.norm.cdf(-Z - drift * np.sqrt(n))


def test_the_share_that_meets_a_limit_and_the_worst_point(results):
    found = results.limits(limit=(0.9, None), confirm=True).iloc[0]
    n, drift = np.meshgrid(np.geomspace(9.5, 100.5, 300), np.linspace(0, 0.2, 300))
    assert found["share"] == pytest.approx((1 + (coverage_at(n, drift) >= 0.9).mean()) / 2, abs=0.03)
    assert "kind = drifting" in found["rule"]
    assert found["point"] == {"kind": "drifting", "n": 100, "drift": 0.2}
    assert abs(found["confirmed"] - coverage_at(100, 0.2)) < 3 * found["confirmed_mcse"] < 0.04


@pytest.mark.slow
def test_predict_and_explain_by_command(results, cli):
    words = ["scenario.kind=drifting", "scenario.n=25,64", "scenario.drift=0.15", "--format", "csv"]
    found = pd.read_csv(io.StringIO(cli("predict", str(results.path), *words).stdout))
    assert found["coverage"].to_numpy() == pytest.approx(coverage_at(found["n"], 0.15), abs=0.02)
    shares = pd.read_csv(io.StringIO(cli("explain", str(results.path), "measure=bias", "--format", "csv").stdout))
    # The bias is kind × drift, with variances of 1/16, 1/48 and 1/48 times 0.04.
    assert shares.set_index("term")["share"][["kind", "drift", "kind:drift"]].tolist() == pytest.approx(
        [0.6, 0.2, 0.2], abs=0.06
    )
    text = " ".join(cli("explain", str(results.path)).stdout.split())
    assert "within 0.925 to 0.975" in text
    assert "(Modelled.)" in text


def test_a_marginal_table_cuts_a_range_into_bands(results):
    found = results.summary(average_over="n").query("kind == 'drifting'")
    assert found["drift"].tolist()[:2] == ["0 to 0.04", "0.04 to 0.08"]
    assert (abs(found["bias"] - np.linspace(0.02, 0.18, 5)) < 3.5 * found["bias_mcse"]).all()


def test_a_curve_is_the_prediction_and_is_marked_as_modelled(results):
    figure = results.plot("sweep", "coverage", where={"kind": "drifting", "n": 64}, x="drift")
    drift, coverage = figure.axes[0].lines[0].get_data()
    assert coverage == pytest.approx(coverage_at(64, drift), abs=0.03)
    assert "Modelled" in figure.get_supxlabel()
    averaged = results.plot("sweep", "bias", where={"kind": "drifting"}, x="n", average_over="drift")
    assert averaged.axes[0].lines[0].get_ydata() == pytest.approx(0.1, abs=0.015)


@pytest.mark.slow
def test_the_report_of_ranges_explains_and_maps(results, tmp_path):
    page = results.report(tmp_path / "page.html").read_text()
    assert "does not cover at 0.95 on average over the 800 cells" in page
    assert "10 to 100, whole numbers, on a log scale" in page
    assert page.count("<img") == 3


@pytest.mark.slow
def test_coverage_is_predicted_better_than_by_a_grid_of_eight_times_the_fits():
    """Interpolating 243 cells of 1,000 replications has an RMS error of 0.025."""
    mapped = simstudy.run("principal_map", progress=False)
    fresh = simstudy.run("principal_map", seed=2, points=60, replications=4000, progress=False).summary()
    found = mapped.predict("coverage", fresh.query("estimator == 'er_joint'")[list(mapped.manifest.design.ranges)])
    assert found["estimator"].tolist() == fresh["estimator"].tolist()
    net = (
        ((found["coverage"] - fresh["coverage"]) ** 2 - fresh["coverage_mcse"] ** 2).groupby(fresh["estimator"]).mean()
    )
    assert (net < 0.025**2).all()


def test_a_point_that_recurs_keeps_its_weight_and_its_replications():
    results = simstudy.run(drifting, [z_interval], ranges={"n": {"between": [1, 4], "scale": "log"}}, points=256)
    shares = np.diff(np.log(np.arange(5) + 0.5)) / np.log(9)
    assert results.summary()["replications"].sum() == 2560
    averaged = results.summary(average_over="n")["mean_variance"].item()
    assert averaged == pytest.approx(shares @ (1 / np.arange(1, 5)), abs=0.005)
    assert results.predict("coverage", {"n": 3})["coverage"].item() == pytest.approx(0.95, abs=0.02)
    with pytest.raises(InputError, match="whole numbers"):
        results.predict("coverage", {"n": 2.5})


def test_a_vectors_rmse_is_modelled_only_for_its_elements():
    """It is the mean of theirs, which the root of the mean MSE is not."""
    table = scattered(lambda at: 0 * at["a"], 300)
    both = pd.concat([table.assign(term="x"), table.assign(term="y", estimate=10 * table["estimate"])])
    analysis = simstudy.from_estimates(both, by=["a", "b"], element="term")
    assert analysis.predict("rmse", {"a": 0.5, "b": 0.5})["rmse"].isna().all()
    found = analysis.predict("rmse", {"a": 0.5, "b": 0.5}, elements=True)["rmse"].dropna()
    assert found.tolist() == pytest.approx(np.exp(-0.5) * np.array([1, 10]), rel=0.05)


def test_an_average_of_failure_rates_has_a_finite_error():
    table = scattered(curved, 200)
    table["estimate"] = table["estimate"].where(np.random.default_rng(1).random(len(table)) < table["b"])
    found = opened(table).summary(average_over=["a", "b"])
    assert found["failure_rate_mcse"].item() == pytest.approx((1 / 6 / 2000) ** 0.5, rel=0.1)


@pytest.mark.parametrize("seed", [1, 2])
def test_an_exact_t_interval_on_few_degrees_of_freedom_has_a_flat_map(seed):
    """Its score has heavy tails at one end, which a model of the score takes for structure."""
    table = scattered(lambda at: 0 * at["a"], 600, seed=seed, names="abc")
    df = 2 * 15 ** table["a"]
    analysis = opened(table.assign(df=df, se=table["se"] * np.sqrt(np.random.default_rng(seed).chisquare(df) / df)))
    assert analysis.predict("coverage", places(names="abc"))["coverage"].to_numpy() == pytest.approx(0.95, abs=0.02)
    assert analysis.explain("coverage")["share"].isna().all()
