"""Promises 1 and 2: what a replication's data depends on, and who can change it."""

import random

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_rows, median, normal_mean, run, t_interval
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import simstudy
from simstudy import Sample
from simstudy.engine.streams import generator, seeds


@given(st.integers(0, 10**9), st.integers(1, 20), st.integers(0, 19))
def test_a_stream_depends_on_its_number_and_not_on_its_block(start, count, offset):
    offset %= count
    alone = seeds("cell", "scenario", start + offset, start + offset + 1)[0]
    assert np.array_equal(seeds("cell", "scenario", start, start + count)[offset], alone)


def test_streams_of_neighbouring_replications_are_independent_uniforms():
    draws = np.array([generator(words).random(2) for words in seeds("cell", "scenario", 0, 20_000)])
    assert stats.kstest(draws[:, 0], "uniform").pvalue > 1e-3
    assert stats.pearsonr(draws[1:, 0], draws[:-1, 0]).pvalue > 1e-3
    assert stats.pearsonr(draws[:, 0], draws[:, 1]).pvalue > 1e-3


def test_workers_cells_estimators_and_replications_change_no_row():
    small = run(grid={"mean": [0.5]}, replications=40).estimates
    large = run(
        normal_mean,
        {"median": median, "t": t_interval},
        grid={"mean": [2, 0.5, 1]},
        replications=900,
        workers=2,
    ).estimates
    assert_same_rows(small, large.query("mean == 0.5 and estimator == 't' and replication <= 40"))


@pytest.mark.slow
def test_bundled_methods_give_the_same_bits_on_threads_in_processes_and_beside_plain_code():
    settings = {"parameters": {"nace": 0.5, "bimodal": True, "pi_deviation": 1}, "replications": 200}
    threads = run("principal", workers=2, **settings).estimates
    assert_same_rows(threads, run("principal", timeout=100, **settings).estimates)
    plain = {"_target_": lambda data: simstudy.methods.principal.er_joint(data, covariates=["x"])}
    assert_same_rows(
        threads.query("estimator == 'er_joint'"), run("principal", {"er_joint": plain}, **settings).estimates
    )


def test_equal_values_and_stated_defaults_are_one_cell():
    plain = run(grid={"mean": [0.7, 1]}).estimates
    spelt = run(grid={"mean": [0.1 * 7, np.float64(1.0), 1]}, parameters={"sd": 1, "n": 20}).estimates
    assert_same_rows(plain, spelt)


def test_seeds_cells_and_replications_share_no_data():
    values = pd.concat(run(seed=seed, grid={"sd": [1, 2]}, replications=300).estimates for seed in (1, 2))
    assert (values["estimate"] / values["sd"]).is_unique


def test_common_random_numbers():
    rows = run(grid={"mean": [0, 3], "sd": [1, 2]}, common_random_numbers=["mean"]).estimates
    errors = ((rows["estimate"] - rows["mean"]) / rows["sd"]).to_numpy().reshape(2, 2, -1)
    assert np.allclose(errors[0], errors[1])
    assert not np.allclose(errors[:, 0], errors[:, 1])


@pytest.mark.slow
def test_every_way_of_drawing_is_reproducible_and_never_repeats():
    held, legacy, frozen, bound = (
        np.random.default_rng(),
        np.random.RandomState(1),
        stats.norm(),
        np.random.normal,
    )

    def scenario(rng, distribution=frozen):
        draws = {
            "spawn": rng.spawn(2)[1].normal(),
            "sobol": stats.qmc.Sobol(1, seed=rng).random(1)[0, 0],
            "numpy": np.random.normal(),  # one normal leaves its twin cached
            "random": random.gauss(),
            "parameter": distribution.rvs(),
            "bound": bound(),
            "held": held.normal(),
            "legacy": legacy.normal(),
        }
        return Sample(draws, truth={"own": 0})

    def estimator(data, rng):
        return {**data, "own": rng.normal(), "estimator's global": frozen.rvs()}

    one = run(scenario, [estimator], replications=120).estimates
    two = run(
        scenario,
        {"first": lambda data: np.random.normal(), "estimator": estimator},
        replications=300,
        workers=2,
    )
    assert (one["status"] == "ok").all()
    assert_same_rows(one, two.estimates.query("estimator == 'estimator' and replication <= 120"))
    assert two.estimates["estimate"].is_unique


def test_a_rare_global_draw_is_reproducible_too():
    def rare(data):
        return np.random.normal() if data["y"][0] > 2 else 0.0

    rows = run(normal_mean, [rare], replications=2000).estimates
    assert_same_rows(rows, run(normal_mean, [rare], replications=2000, workers=2).estimates)
    assert rows["estimate"].nunique() == (rows["estimate"] != 0).sum() + 1 > 20


def test_a_run_leaves_the_callers_global_state_alone():
    before = np.random.get_state()[1].copy(), random.getstate()
    run("principal", replications=2)
    run(normal_mean, [lambda data: np.random.normal()])
    assert np.array_equal(before[0], np.random.get_state()[1])
    assert before[1] == random.getstate()


class Holder:
    def __init__(self, y):
        self.y = y

    def __getitem__(self, name):
        return self.y

    def __setitem__(self, name, value):
        self.y = value


@pytest.mark.parametrize("wrap", [lambda y: {"y": y}, lambda y: pd.DataFrame({"y": y}), Holder])
def test_an_estimator_that_writes_into_its_data_affects_no_other(wrap):
    def scenario(rng):
        return Sample(wrap(rng.normal(size=9)), truth={"mean": 0})

    def vandal(data):
        data["y"] += 100
        return median(data)

    rows = run(scenario, {"before": median, "vandal": vandal, "after": median}).estimates
    wide = rows.pivot(index="replication", columns="estimator", values="estimate")
    assert wide["before"].equals(wide["after"])
    assert np.allclose(wide["vandal"], wide["before"] + 100)


def test_a_block_estimator_may_write_into_its_data_too():
    @simstudy.block_estimator(threads=True)
    def vandal(data):
        data["y"][:] = 0
        return {"cace": data["y"].mean(axis=1)}

    settings = {"parameters": {"nace": 0, "bimodal": False, "odds_ratio": 0.5}}
    rows = run("principal", [vandal, "er_joint"], **settings).estimates
    assert (rows.query("estimator == 'vandal'")["estimate"] == 0).all()
    assert_same_rows(run("principal", ["er_joint"], **settings).estimates, rows.query("estimator == 'er_joint'"))


def test_code_that_reuses_its_buffers_or_changes_its_parameters_gives_the_same_rows():
    buffer, answer = {"y": np.zeros(20)}, {}

    def thrifty(rng, shifts=(0.0,)):
        buffer["y"][:] = rng.normal(shifts.pop(), 1, 20)
        return Sample(buffer, truth={"mean": 1.0})

    def lavish(rng, shifts=(0.0,)):
        return Sample({"y": rng.normal(shifts[-1], 1, 20)}, truth={"mean": 1.0})

    def reusing(data):
        answer.update(t_interval(data))
        return answer

    settings = {"parameters": {"shifts": [1.0]}, "replications": 200}
    assert_same_rows(run(thrifty, {"t": reusing}, **settings).estimates, run(lavish, **settings).estimates)
