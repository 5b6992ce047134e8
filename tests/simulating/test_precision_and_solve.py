import numpy as np
import pytest
from helpers import assert_same_rows, median, normal_mean, run, t_interval
from scipy import optimize, stats

import simstudy
from simstudy import Estimate, InputError
from simstudy.measures.crossing import locate

TARGETS = {"grid": {"sd": [0.1, 1, 3]}, "precision": {"bias": 0.01}, "replications": 2000}


def test_each_cell_stops_at_the_first_fixed_count_that_meets_the_target(capsys):
    results = run(**TARGETS, progress=True)
    summary = results.summary()
    # The MCSE is sd/√(20·count): 0.0112 at 400 and 0.0091 at 600 for sd = 1.
    assert summary["replications"].tolist() == [200, 600, 2000]
    assert (summary["bias_mcse"] <= 0.01).tolist() == [True, True, False]
    assert "1 cell(s) reached 2,000 replications short of the precision" in capsys.readouterr().err
    assert_same_rows(results.estimates, run(**TARGETS, workers=2).estimates)


def test_stored_rows_and_shards_do_not_move_the_stopping_point(here):
    expected = run(**TARGETS).estimates
    run(grid=TARGETS["grid"], replications=1000, output="out")
    assert_same_rows(expected, run(**TARGETS, output="out").estimates)
    assert run(**TARGETS, output="shards", shard="2/2") is None
    assert_same_rows(expected, run(**TARGETS, output="shards", shard="1/2").estimates)


def test_full_coverage_so_far_is_not_a_zero_error():
    results = run(normal_mean, [lambda data: Estimate(0, se=1)], precision={"coverage": 0.003}, replications=5000)
    assert results.summary()["replications"].tolist() == [600]


@pytest.mark.parametrize(
    ("precision", "message"), [({"baias": 1}, "Did you mean 'bias'"), ({"coverage": 0.1}, "an SE or limits")]
)
def test_a_target_that_cannot_apply_is_an_error(precision, message):
    with pytest.raises(InputError, match=message):
        run(normal_mean, [median], precision=precision, replications=1000)


def exact_power(n, mean):
    critical = stats.t.ppf(0.975, n - 1)
    return stats.nct.sf(critical, n - 1, mean * n**0.5) + stats.nct.sf(critical, n - 1, -mean * n**0.5)


def solve(**arguments):
    return simstudy.solve(
        normal_mean, [t_interval], **{"measure": "power", "target": 0.8, "progress": False, **arguments}
    )


def near(row, exact):
    """Within 3.5 SEs, with an interval that is of use."""
    return abs(row.value - exact) < 3.5 * (row.upper - row.lower) / 3.92 < 0.1 * exact


@pytest.mark.slow
def test_solve_finds_the_t_tests_sample_size():
    table = solve(parameter="n", between=(3, 1000), grid={"mean": [0.5, 0.25]}, replications=2000)
    for row in table.itertuples():
        assert near(row, optimize.brentq(lambda n, mean=row.mean: exact_power(n, mean) - 0.8, 3, 500))


@pytest.mark.slow
def test_solve_finds_a_continuous_parameter():
    (row,) = solve(parameter="mean", between=(0, 2), replications=2000).itertuples()
    assert near(row, optimize.brentq(lambda mean: exact_power(20, mean) - 0.8, 0, 2))


def test_solve_finds_where_coverage_falls_to_90_percent(cli):
    words = "parameter=pi_deviation between=0,1 measure=coverage target=0.9 estimators=[pi_weighting] --format csv"
    printed = cli(
        "solve",
        "principal",
        "scenario.nace=0",
        "scenario.bimodal=false",
        "scenario.odds_ratio=0.5",
        *words.split(),
    )
    # The bias is 0.4509 of the deviation and the SE 0.112; coverage is 90% at a bias of 0.64 SEs.
    assert float(printed.stdout.splitlines()[1].split(",")[3]) == pytest.approx(0.64 * 0.112 / 0.4509, abs=0.02)


def test_a_target_out_of_range_says_what_the_ends_give():
    with pytest.raises(InputError, match=r"does not reach 0.8: it is 0.\d+ at n=5 and 0.\d+ at n=10"):
        solve(parameter="n", between=(5, 10), parameters={"mean": 0.1}, replications=300)


def test_the_interval_for_a_crossing_has_its_coverage():
    rng, x = np.random.default_rng(0), np.linspace(28, 40, 12)
    power, exact = exact_power(x, 0.5), optimize.brentq(lambda n: exact_power(n, 0.5) - 0.8, 3, 500)
    found = [
        locate(x, p - 0.8, np.sqrt(p * (1 - p) / 1000), 0.95) for p in rng.binomial(1000, power, (1000, 12)) / 1000
    ]
    assert np.mean([crossing.lower <= exact <= crossing.upper for crossing in found]) == pytest.approx(0.95, abs=0.025)
