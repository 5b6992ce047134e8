"""average_over, and the shares of a grid's variation, against closed forms."""

import itertools

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Estimate, InputError, Sample

LEVELS = [-1, 0, 1]


def grid_file(seed, shared, replications=400, bias=lambda a, b, c: 0.3 * a + 0.2 * a * b, sd=1.0):
    """The cells' errors have the correlation ``shared``."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=replications)
    rows = []
    for a, b, c in itertools.product(LEVELS, repeat=3):
        noise = shared**0.5 * common + (1 - shared) ** 0.5 * rng.normal(size=replications)
        numbers = np.arange(1, replications + 1)
        rows.append(
            pd.DataFrame({"a": a, "b": b, "c": c, "replication": numbers, "estimate": bias(a, b, c) + sd * noise})
        )
    return pd.concat(rows).assign(se=sd, truth=0.0)


def opened(table):
    return simstudy.from_estimates(table, by=["a", "b", "c"])


@pytest.mark.parametrize("shared", [0.0, 0.5, 1.0])
def test_the_mcse_of_an_average_allows_for_shared_numbers(shared):
    table = grid_file(1, shared, 2000)
    analysis = opened(table)
    found = analysis.summary(average_over=["b", "c"])
    cells = analysis.summary().groupby("a")
    for measure in ("bias", "rmse", "coverage"):
        assert found[measure].to_numpy() == pytest.approx(cells[measure].mean().to_numpy())
    assert found["replications"].tolist() == [18_000] * 3
    assert found["bias_mcse"].to_numpy() == pytest.approx(np.sqrt((shared + (1 - shared) / 9) / 2000), rel=0.15)


def shifted(rng, n=10, shift=0.0, spare=0):
    return Sample(rng.normal(size=(n, 2)) + shift, truth={"mean": [shift, shift]})


def means(y):
    return {"mean": Estimate(y.mean(axis=0), se=len(y) ** -0.5)}


def test_a_runs_common_numbers_count_once_and_its_other_cells_each():
    grid = {"shift": [0, 1, 2], "spare": [0, 1]}
    results = simstudy.run(shifted, [means], grid=grid, common_random_numbers=["shift"], replications=200, workers=1)
    cells = results.summary().query("shift == 0")
    over_shift = results.summary(average_over="shift")
    over_both = results.summary(average_over=["shift", "spare"])
    for name in ("bias_mcse", "coverage_mcse", "rmse_mcse"):
        assert over_shift[name].to_numpy() == pytest.approx(cells[name].to_numpy())
        halved = (cells[name] ** 2).groupby(cells["estimand"], sort=False).sum() ** 0.5 / 2
        assert over_both[name].to_numpy() == pytest.approx(halved.to_numpy())


def test_a_selection_comes_before_the_average(cli, tmp_path):
    table = grid_file(2, 0.0)
    expected = table.query("b > -1").groupby("a")["estimate"].mean().to_numpy()
    flat = opened(table).table("bias", where={"b": [0, 1]}, average_over=["b", "c"], digits=6).flat
    assert [float(text.split()[0]) for text in flat.iloc[:, 1]] == pytest.approx(expected, abs=1e-6)
    table.to_csv(file := tmp_path / "grid.csv", index=False)
    text = cli("summarize", str(file), "by=a,b,c", "average_over=b,c", "scenario.b=0,1", "--format", "csv").stdout
    assert f"{expected[0]:.6f}"[:-1] in text
    with pytest.raises(InputError, match="parameters"):
        opened(table).summary(average_over="estimator")


def test_an_sd_from_few_replications_is_not_averaged_over_many_cells():
    """Five replications understate an SD by 6%, which is no longer small beside the MCSE of a mean of 27."""
    found = opened(grid_file(3, 0.0, 5)).summary(average_over=["a", "b", "c"])
    assert found[["empirical_se", "rmse"]].isna().all(axis=None)
    assert found[["bias", "mse", "coverage"]].notna().all(axis=None)
    assert "too few replications" in found["notes"].item()


@pytest.mark.parametrize("shared", [0.0, 0.8])
def test_shares_are_net_of_noise(shared):
    """Var(0.3a) = 0.06 and Var(0.2ab) = 0.16/9. Each cell's noise has a variance of 0.04, half as much as those."""
    runs = [opened(grid_file(seed, shared, 100, sd=2.0)).explain("bias").set_index("term") for seed in range(12)]
    found = pd.concat([run["share"] for run in runs], axis="columns").dropna(axis="columns")
    assert found.shape[1] >= 10
    assert found.loc["a"].mean() == pytest.approx(0.06 / (0.06 + 0.16 / 9), abs=0.12)
    assert found.loc[["c", "b:c", "(other)"]].sum().mean() < 0.1
    assert np.mean([run["sd"].iloc[0] for run in runs]) == pytest.approx((0.06 + 0.16 / 9) ** 0.5, rel=0.12)


def test_noise_alone_explains_nothing():
    found = opened(grid_file(4, 0.0, bias=lambda a, b, c: 0.5)).explain("bias")
    assert found["share"].isna().all()
    assert "does not vary" in found["notes"].iloc[0]


def test_an_incomplete_grid_splits_an_overlap_evenly():
    """With two terms, that is the mean of the two sequential sums of squares."""
    table = grid_file(5, 0.0, 4, bias=lambda a, b, c: a + 2 * b, sd=1e-9).query("a <= b and c == 0")
    found = opened(table).explain("bias").set_index("term")["share"]
    y = table["estimate"]
    alone = {name: y.groupby(table[name].to_numpy()).transform("mean").var() / y.var() for name in "ab"}
    assert found["a"] == pytest.approx((alone["a"] + 1 - alone["b"]) / 2, abs=1e-3)
    assert found["a"] + found["b"] == pytest.approx(1, abs=1e-3)


def test_a_difference_from_the_reference_is_explained():
    table = grid_file(6, 0.0)
    both = pd.concat(
        [table.assign(estimator="old"), table.assign(estimator="new", estimate=table.eval("estimate + c"))]
    )
    found = opened(both).explain("bias", reference="old")
    assert set(zip(found["measure"], found["estimator"], strict=True)) == {("bias_difference", "new")}
    assert found.set_index("term")["share"]["c"] == pytest.approx(1)


def test_a_grids_limits_count_cells_and_give_a_rule():
    table = grid_file(7, 0.0, 10, bias=lambda a, b, c: (a == 1) * (b <= 0) * (2 + c), sd=0.01)
    found = opened(table).limits("bias", (-0.5, 0.5)).iloc[0]
    assert (found["share"], found["rule_accuracy"]) == (21 / 27, 1.0)
    assert sorted(found["rule"].split(" and ")) == ["a >= 1", "b <= 0"]
    assert (found["point"]["c"], found["worst"]) == (1, pytest.approx(3, abs=0.02))


@pytest.mark.slow
def test_the_report_flags_what_is_clear_only_over_all_cells(tmp_path):
    page = opened(grid_file(8, 0.0, 200, bias=lambda a, b, c: 0.08)).report(tmp_path / "page.html").read_text()
    assert "is biased on average over the 27 cells" in page
    page = opened(grid_file(8, 1.0, 200, bias=lambda a, b, c: 0.08)).report(tmp_path / "page.html").read_text()
    assert "is biased on average" not in page
