"""new, list, check and replay."""

import shlex
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_rows, median, normal_mean, run, t_interval

import simstudy
from simstudy import InputError, Sample
from simstudy.cli.study_commands import run_command


def test_a_new_study_passes_its_check_and_runs(cli, here):
    command = cli("new", "my study").stdout.splitlines()[-1]
    checked = cli("check", "my study").stdout
    assert ("Projected: " in checked, "0 problems found" in checked, (here / "results").exists()) == (
        True,
        True,
        False,
    )
    assert "% in the scenario" in checked
    cli(*shlex.split(command)[1:])
    assert simstudy.load("results/my study").summary()["coverage"].between(0.92, 0.98).all()
    assert "already exists" in cli("new", "my study", status=2).stderr


def test_list_shows_parameters(cli):
    printed = cli("list").stdout
    assert all(
        word in printed for word in ("stuart_jo", "odds_ratio=0.5", "er_joint_unadjusted", "adjust_outcome=false")
    )


@pytest.mark.slow
def test_check_passes_the_bundled_block_forms():
    assert simstudy.check("stuart_jo").problems == []


@pytest.mark.slow
def test_check_finds_what_depends_on_the_block_or_the_moment():
    @simstudy.block_estimator
    def centred(data):
        return (data["y"] - data["y"].mean()).mean(axis=1)

    @simstudy.block_scenario
    def one_stream(rngs):
        return Sample({"y": rngs[0].normal(size=(len(rngs), 5))}, {"mean": 0})

    estimators = {
        "centred": centred,
        "fine": median,
        "unseeded": lambda d: np.random.default_rng().normal(),
        "broken": lambda d: 1 / 0,
    }
    found = simstudy.check(normal_mean, estimators, workers=1).problems
    assert [" ".join(problem.split()[:3]) for problem in found] == [
        "centred does not",
        "unseeded gives different",
        "broken failed every",
    ]
    assert simstudy.check(one_stream, [median], workers=1).problems[0].startswith("The scenario does not agree")


def test_replay_gives_the_runs_own_rows_and_data(cli, here):
    rows = run("principal", output="out", grid={"odds_ratio": [0.5], "pi_deviation": [1]}).estimates
    expected = rows.query("replication == 17 and nace == 0.5 and bimodal")
    assert_same_rows(expected, simstudy.replay("out", 17, {"nace": 0.5, "bimodal": True}).estimates)
    cli("replay", "out", "replication=17", "scenario.nace=0.50", "scenario.bimodal=true", "--save", "data.csv")
    refit = simstudy.methods.principal.er_joint(pd.read_csv("data.csv"), covariates=["x"])
    assert refit["cace"].value == expected["estimate"].iloc[0]
    with pytest.raises(InputError, match=r"Also give scenario.bimodal="):
        simstudy.replay("out", 17, {"nace": 0.5})


def test_replay_repeats_global_draws_of_a_run_in_memory():
    results = run(normal_mean, [lambda data: np.random.normal()], replications=50)
    assert_same_rows(results.estimates.query("replication == 44"), simstudy.replay(results, 44).estimates)


@pytest.mark.slow
def test_the_printed_command_replays_a_failure_in_the_debugger(cli, write):
    write(
        "m.py",
        "def fragile(data, k=0):\n    secret = 41 + 1\n    return {'cace': 1 / int(data['x'][0] < 1)}\n",
    )
    study = write(
        "s.yaml",
        "scenario: principal\nestimators: {f: m.fragile}\ngrid: {n: [20, 30], estimators.f.k: [1]}\nreplications: 30",
    )
    errors = cli("run", study).stderr
    assert "f(k=1) (error): ZeroDivisionError" in errors
    words = shlex.split(errors.partition("again: simstudy ")[2].splitlines()[0])
    assert "in fragile" in cli(*words).stderr
    assert "(Pdb) 42" in cli(*words, "--pdb", input="p secret\nc\n").stdout


def test_check_blames_a_failing_scenario_once_and_shows_warnings():
    def broken(rng):
        raise ValueError("no such shape")

    def noisy(data):
        warnings.warn("too few rows", stacklevel=1)
        return 0.0

    assert [text.splitlines()[0] for text in simstudy.check(broken, [t_interval, noisy], workers=1).problems] == [
        "The scenario failed every time: ValueError: no such shape"
    ]
    assert "too few rows" in simstudy.check(normal_mean, [noisy], workers=1).trials["first_warning"][0]


def test_a_study_chooses_the_measures_that_run_prints(here):
    printed, _ = run_command("principal", ["replications=5", "measures=[power]"], "text")
    assert ("power" in printed, "rmse" in printed) == (True, False)
