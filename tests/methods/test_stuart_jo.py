"""The paper's study, against its tables, a closed form and an independent implementation."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import simstudy

KEYS = ["bimodal", "odds_ratio", "pi_deviation", "nace", "estimator"]


def test_47_of_the_48_published_rows_agree(cli, here):
    printed = cli("run", "stuart_jo").stdout
    assert "47 of 48 published rows agree. 1 differs, and is a known erratum." in printed
    assert [f"Table {k}:" in printed for k in (1, 2, 3, 4)] == [True] * 4
    assert "compared with er_joint_unadjusted" in printed
    summary = pd.read_parquet(here / "results/stuart_jo/summary.parquet")
    assert (len(summary), summary["failures"].sum(), set(summary["replications"])) == (54 * 3, 0, {1000})


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4])
def test_they_agree_with_other_seeds_too(seed):
    comparison = simstudy.run("stuart_jo", seed=seed, grid={"odds_ratio": [0.1, 0.5]}, progress=False).comparison
    assert comparison.figures.groupby("row")["agrees"].all().sum() == 47
    assert comparison.agrees


def test_weighting_bias_has_its_closed_form_and_ignores_the_nace():
    results = simstudy.run(
        "principal", ["pi_weighting"], parameters={"bimodal": False}, replications=4000, progress=False
    )
    summary = results.summary()
    assert summary.groupby(["odds_ratio", "pi_deviation"])["bias"].agg(np.ptp).max() < 1e-12
    for row in summary[summary["nace"] == 0].itertuples():
        share = lambda x, row=row: special.expit(np.log(row.odds_ratio) * x)  # noqa: E731
        factor = integrate.quad(lambda x, p=share: p(x) * (1 - p(x)) * stats.norm.pdf(x), -10, 10)[0] / 0.5
        assert abs(row.bias - row.pi_deviation * factor) < 4 * row.bias_mcse


@pytest.mark.slow
def test_20000_replications_match_the_reference(shared):
    reference = pd.read_csv(shared / "data/stuart_jo/reference.csv")
    runs = [
        simstudy.run("principal", replications=20_000, progress=False),
        simstudy.run(
            "principal",
            ["er_joint_unadjusted"],
            parameters={"bimodal": False, "odds_ratio": 0.1},
            replications=20_000,
            progress=False,
        ),
    ]
    both = reference.merge(pd.concat(run.summary() for run in runs), on=KEYS, suffixes=("_reference", ""))
    assert len(both) == len(reference) == 81
    # 405 comparisons: a bound of 4 SEs is exceeded by chance in about one run in 40.
    for measure in ("bias", "empirical_se", "model_se", "rmse", "coverage"):
        gap = (both[measure] - both[f"{measure}_reference"]).abs() - 0.00005
        assert (gap / (np.sqrt(2) * both[f"{measure}_mcse"])).max() < 4, measure
