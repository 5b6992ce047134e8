import pytest
from helpers import assert_same_rows, median, normal_mean, run

from simstudy import Estimate, InputError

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
