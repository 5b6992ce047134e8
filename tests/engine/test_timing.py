"""The sizes of chunks and blocks, and the times that check reports."""

import itertools
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import simstudy
from simstudy import Sample
from simstudy.engine import blocks
from simstudy.engine.blocks import Block, BlockRunner, run_whole
from simstudy.engine.calls import Guards
from simstudy.engine.planner import Planner
from simstudy.simulating.requests import resolve


@pytest.fixture
def planned(monkeypatch):
    """Runs a study on a clock that only its functions move. Gives the blocks' results and the chunks' sizes."""
    now = [0.0]
    monkeypatch.setattr(blocks, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def run(estimators=1, drawing=1e-5, fitting=1e-4, compiling=0.0, replications=1000):
        chunks = []
        compiled = set()

        @simstudy.block_scenario
        def scenario(rngs, n=1):
            chunks.append(len(rngs))
            now[0] += drawing * len(rngs)
            return Sample({"y": np.zeros((len(rngs), n))}, {"mean": 0})

        @simstudy.block_estimator
        def estimator(data):
            shape = len(data["y"]) > 1, data["y"].shape[1]
            now[0] += fitting * len(data["y"]) + (0 if shape in compiled else compiling)
            compiled.add(shape)
            return data["y"][:, 0]

        labels = tuple(f"e{k}" for k in range(estimators))
        runner = BlockRunner(resolve(scenario, dict.fromkeys(labels, estimator), grid={"n": [1, 2]}).program, Guards())
        planner = Planner(1, ["", ""], probing=False)
        planner.add([Block(cell, labels, 0, replications) for cell in range(2)])
        results = []
        while planner.waiting:
            for block in itertools.chain.from_iterable(planner.round(frozenset, 1)):
                results.append(run_whole(runner.run, block))
                planner.finished(results[-1])
        return results, chunks

    return run


def test_chunks_and_blocks_do_not_multiply_with_the_estimators(planned):
    _, chunks_of_one = planned(estimators=1)
    results, chunks = planned(estimators=60)
    assert max(chunks) == max(chunks_of_one)
    assert len(chunks) < 2 * len(chunks_of_one)
    assert len(results) < 25


def test_data_sets_that_are_slow_to_draw_are_held_few_at_a_time(planned):
    _, chunks = planned(estimators=60, drawing=0.005, replications=20)
    assert max(chunks) == 2


def test_compiling_for_each_cell_and_form_sets_no_size(planned):
    results, chunks = planned(compiling=3.0, replications=10_000)
    plain_results, plain_chunks = planned(replications=10_000)
    assert [result.seconds for result in results] == pytest.approx([1.1e-4] * len(results))
    assert min(result.chunk for result in results) >= 32
    assert len(results) < 2 * len(plain_results)
    assert len(chunks) < 1.1 * len(plain_chunks)


def test_slowness_that_lasts_is_believed(planned):
    results, _ = planned(fitting=5.0, replications=4)
    assert all(result.warm and result.seconds == pytest.approx(5.0, rel=1e-3) for result in results)


def slow_draw(rng, n=5):
    time.sleep(0.02)
    return Sample({"y": rng.normal(size=n)}, {"mean": 0})


def compiles_for_each_size(data):
    if not hasattr(sys, name := f"compiled_for_{len(data['y'])}"):
        setattr(sys, name, True)
        time.sleep(1.5)
    time.sleep(0.06)
    return data["y"].mean()


def first_value(data):
    return data["y"][0]


@pytest.mark.slow
def test_check_divides_the_time_and_leaves_out_first_calls():
    estimators = [compiles_for_each_size, first_value]
    found = simstudy.check(slow_draw, estimators, grid={"n": [5, 6]}, replications=100, workers=1, audit=False)
    slow, quick = found.trials["share"]
    assert [found.scenario_share, slow, quick, found.engine_share] == pytest.approx([0.25, 0.75, 0, 0], abs=0.2)
    assert found.scenario_share + slow + quick + found.engine_share == pytest.approx(1, abs=0.01)
    assert 60 <= found.trials["ms_per_fit"][0] < 200
    assert 16 <= found.seconds < 50
    assert found.seconds == pytest.approx(200 * found.replication_seconds)
