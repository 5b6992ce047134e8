"""Many short blocks make one trip to a worker, and no row shows it."""

import ctypes
import itertools
import math
import os
import time
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same_rows, normal_mean, run, t_interval

import simstudy
from simstudy import Sample
from simstudy.engine import blocks, planner
from simstudy.engine.blocks import Block, BlockRunner
from simstudy.engine.calls import Guards
from simstudy.engine.execution import open_backend
from simstudy.engine.fit_columns import WHOLE_FIT
from simstudy.engine.generators import restoring_states, states
from simstudy.simulating.requests import resolve


@pytest.fixture
def bundle_sizes(monkeypatch):
    sizes = []
    plain_round = planner.Planner.round

    def counted_round(*arguments):
        for bundle in plain_round(*arguments):
            sizes.append(len(bundle))
            yield bundle

    monkeypatch.setattr(planner.Planner, "round", counted_round)
    return sizes


def jittered(data):
    """Draws from the global generator, but only in late cells; and sometimes fails."""
    if data["y"][0] % 1 < 0.1:
        raise ValueError("bad luck")
    return data["y"].mean() + (np.random.normal() if data["y"].mean() > 40 else 0)


R_STUDY = """
    generate <- function(mean = 0) list(data = data.frame(y = rnorm(20, mean)), truth = c(mean = mean))
    average <- function(data) list(mean = list(estimate = mean(data$y) + runif(1), se = sd(data$y)))
"""


@pytest.mark.parametrize("kind", ["processes", "threads", pytest.param("R", marks=[pytest.mark.r, pytest.mark.slow])])
def test_rows_are_the_same_in_bundles_and_alone(kind, bundle_sizes, monkeypatch, write):
    def rows(bundle_seconds):
        for name in ("_SHORTEST_BUNDLE_SECONDS", "_LONGEST_BUNDLE_SECONDS"):
            monkeypatch.setattr(planner, name, bundle_seconds)
        if kind == "threads":
            return run("principal_map", points=150, replications=6, workers=2).estimates
        functions = normal_mean, [t_interval, jittered]
        if kind == "R":
            write("study.R", R_STUDY)
            functions = simstudy.from_r("study.R", "generate"), [simstudy.from_r("study.R", "average"), t_interval]
        return run(*functions, grid={"mean": range(80)}, replications=6).estimates

    together = rows(bundle_seconds=10.0)
    assert max(bundle_sizes) > 1
    bundle_sizes.clear()
    monkeypatch.setattr(planner, "_CELLS_TO_JUDGE_BY", math.inf)
    assert_same_rows(together, rows(bundle_seconds=0.0))
    assert max(bundle_sizes) == 1


@pytest.fixture
def planned(monkeypatch):
    """Runs cells of 10 replications on a clock that only they move. Gives the trips' results, and the chunks."""
    now = [0.0]
    monkeypatch.setattr(blocks, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def run_cells(costs):
        chunks = defaultdict(list)

        @simstudy.block_scenario
        def scenario(rngs, number=0):
            chunks[number].append(len(rngs))
            now[0] += costs[number] * len(rngs)
            return Sample({"y": np.array([rng.normal(size=2) for rng in rngs])}, {"mean": 0})

        runner = BlockRunner(resolve(scenario, {"t": t_interval}, grid={"number": range(len(costs))}).program, Guards())
        plan = planner.Planner(1, [""] * len(costs), probing=True)
        plan.add([Block(cell, ("t",), 0, 10) for cell in range(len(costs))])
        trips = []
        while plan.waiting:
            for bundle in plan.round(frozenset, 1):
                trips.append(runner.run(bundle, lambda delivery: None))
                for result in trips[-1]:
                    plan.finished(result)
        return trips, chunks

    return run_cells


def test_cheap_cells_share_trips_and_take_one_chunk_each(planned):
    trips, chunks = planned([1e-4] * 400)
    assert len(trips) < 40
    assert chunks[0] == [1, 9]
    assert all(chunks[cell] == [10] for cell in range(20, 400))


def test_costly_cells_go_alone_and_begin_with_one_data_set(planned):
    trips, chunks = planned([1e-5, 1e-5, 1e-5, 0.1] * 10)
    assert {len(results) for results in trips} == {1}
    assert max(chunks[39]) == 1


def test_blocks_behind_an_unexpectedly_slow_one_are_handed_back_and_probed_later(planned):
    trips, chunks = planned([1e-4] * 30 + [1.0] + [1e-4] * 170)
    results = list(itertools.chain(*trips))
    assert min(result.block.cell for result in results if result.stop == 0) == 31
    assert [sum(chunks[cell]) for cell in range(201)] == [10] * 201
    assert sorted(result.block.cell for result in results if result.block.probe and result.stop) == list(range(201))


def sleep():
    time.sleep(60)


def crash():
    os._exit(3)


def stick_in_compiled_code():
    ctypes.PyDLL(None).system(b"exec sleep 60")


def numbered(rng, number=0):
    return Sample({"number": number, "y": rng.normal()}, {"mean": 0})


@pytest.mark.parametrize(
    ("misbehave", "status"),
    [(crash, "crashed"), (sleep, "timeout"), pytest.param(stick_in_compiled_code, "timeout", marks=pytest.mark.slow)],
)
def test_a_failure_in_the_middle_of_a_bundle_costs_no_other_fit_and_repeats_none(misbehave, status):
    def estimator(data):
        time.sleep(0.21 * (data["number"] == 1))  # This fit is sent ahead of the others.
        return misbehave() if data["number"] == 3 else data["y"]

    study = resolve(numbered, [estimator], grid={"number": range(6)}, timeout=0.6, workers=1)
    deliveries = []
    bundle = [Block(cell, ("estimator",), 0, 1) for cell in range(6)]
    with open_backend(study) as backend:
        while bundle:
            results = backend.run(bundle, deliveries.append)
            deliveries += [result.delivery for result in results]
            bundle = [result.block for result in results if result.stop == 0]
    found = [
        (delivery.cell, fits.outcomes[int(fits.columns[WHOLE_FIT][0])].status)
        for delivery in deliveries
        for fits in delivery.fits.values()
    ]
    assert found[0] == (1, "ok")
    assert sorted(found) == [(cell, status if cell == 3 else "ok") for cell in range(6)]


def test_drawing_numpys_spare_normal_number_changes_the_global_state():
    with restoring_states([]):
        np.random.seed(1)
        np.random.normal()  # It makes two, and keeps one.
        before = states([])
        assert states([]) == before
        np.random.normal()
        assert states([]) != before
