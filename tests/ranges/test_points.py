"""How ranges become cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import simstudy
from simstudy import Estimate, InputError, Sample
from simstudy.ranges import Range
from simstudy.simulating.requests import resolve

RANGES = {"n": {"between": [10, 1000], "scale": "log"}, "mean": (-1, 1)}


def normal(rng, n=20, mean=0.0, shape="plain"):
    return Sample(rng.normal(mean, 1, n), truth={"mean": mean})


def average(y):
    return Estimate(y.mean(), se=len(y) ** -0.5)


def cells(**arguments):
    return pd.DataFrame(resolve(normal, [average], **arguments).design.cells)


def test_points_fill_each_scale_evenly():
    found = cells(ranges=RANGES, points=512)
    assert (found["n"].dtype.kind, found["mean"].dtype.kind) == ("i", "f")
    assert stats.kstest(found["mean"], stats.uniform(-1, 2).cdf).statistic < 2 / 512
    assert stats.kstest(found["n"], stats.loguniform(9.5, 1000.5).cdf).statistic < 0.02
    assert abs(found["mean"].corr(np.log(found["n"]))) < 0.01


def test_every_whole_number_gets_as_many_points():
    counts = cells(ranges={"n": (2, 5), "mean": (0, 1)}, points=256)["n"].value_counts()
    assert counts.to_dict() == {2: 64, 3: 64, 4: 64, 5: 64}


def test_more_points_keep_the_earlier_ones_in_any_order_of_the_ranges():
    more = cells(ranges=dict(reversed(RANGES.items())), points=100)
    pd.testing.assert_frame_equal(more[:37][["n", "mean"]], cells(ranges=RANGES, points=37))
    assert not cells(ranges=RANGES, points=37, seed=2).equals(more[:37][["n", "mean"]])


def test_words_give_the_same_cells_and_replace_what_the_study_has(write):
    words = ["ranges.n=10,1000", "ranges.n.scale=log", "ranges.mean={between: [-1, 1]}", "points=20"]
    pd.testing.assert_frame_equal(cells(overrides=words)[["n", "mean"]], cells(ranges=RANGES, points=20))
    fixed = resolve("principal_map", overrides=["scenario.n=200,300", "points=5"]).design
    assert (len(fixed.cells), "n" in fixed.ranges) == (10, False)
    swept = resolve("principal", overrides=["ranges.pi_deviation=0,1", "points=5"]).design
    assert (len(swept.cells), swept.ranges) == (60, {"pi_deviation": Range(0.0, 1.0)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ranges": {"mean": (1, 0)}}, "the lower first"),
        ({"ranges": {"mean": (0, 1, 2)}}, "two ends"),
        ({"ranges": {"mean": {"between": (0, 1), "scale": "log"}}}, "above 0"),
        ({"ranges": {"mean": {"betwen": (0, 1)}}}, "between"),
        ({"ranges": {"meen": (0, 1)}}, "scenario.mean"),
        ({"ranges": {"shape": (0, 1)}}, "belongs in grid"),
        ({"ranges": {"n": {"between": (1.5, 9), "whole": True}}}, "must be whole"),
        ({"ranges": RANGES, "common_random_numbers": ["mean"]}, "independent"),
        ({"ranges": RANGES, "precision": {"bias": 0.1}}, "precision"),
        ({"ranges": RANGES, "points": 10**9}, "limit"),
        ({"ranges": RANGES, "grid": {"n": [1, 2]}}, "twice"),
        ({"points": 10}, "needs ranges"),
    ],
)
def test_bad_ranges_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        cells(**arguments)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(1e-6, 1e6), st.floats(1.001, 1e4), st.booleans(), st.floats(0, 1))
def test_a_value_gives_back_its_position(low, ratio, log, position):
    scattered = Range(low, low * ratio, log)
    value = scattered.values(position)
    assert scattered.low <= value <= scattered.high
    assert scattered.positions(value) == pytest.approx(position, abs=1e-5)


@pytest.mark.slow
def test_more_points_replications_and_shards_compute_only_what_is_new(tmp_path):
    def run(points, replications, output, **more):
        arguments = {"points": points, "replications": replications, "output": tmp_path / output, "audit": False}
        return simstudy.run(normal, [average], ranges=RANGES, workers=1, progress=False, **arguments, **more)

    first = run(8, 2, "grown").fits
    grown = run(12, 3, "grown")
    kept = first.merge(grown.fits, on=["n", "mean", "replication"])
    assert len(kept) == 16
    assert (kept["seconds_x"] == kept["seconds_y"]).all()
    assert run(12, 3, "shards", shard="1/2") is None
    pd.testing.assert_frame_equal(run(12, 3, "shards", shard="2/2").estimates, grown.estimates)
    assert resolve(tmp_path / "grown").design.gives_same_rows(grown.manifest.design)


def test_check_tries_some_points_and_projects_for_all():
    found = simstudy.check(normal, [average], ranges=RANGES, points=640, replications=4, workers=1)
    assert found.trials["fits"].item() == 64 * 4
    assert found.seconds == pytest.approx(found.replication_seconds * 640 * 4)
