"""A run checks itself: what stops it, what it only reports, and what must raise no alarm."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from helpers import calls

import simstudy
from simstudy import InputError

MODULE = """
import functools, os, random, time
import numpy as np
import simstudy
from simstudy import Estimate, Sample

def scenario(rng, n=10):
    return Sample(rng.normal(size=n), {"value": 0})

def first(y):
    return y.mean()

def second(y):
    return np.median(y)

"""


@pytest.fixture
def run(write):
    def run(code, **settings):
        write("m.py", MODULE + textwrap.dedent(code))
        write("s.yaml", "scenario: m.scenario\nestimators: {first: m.first, second: m.second}\nworkers: 1")
        return simstudy.run("s.yaml", **{"replications": 60, **settings})

    return run


UNSOUND = {
    "a shared model": """
        class Model: penalty = 0.0
        MODEL = Model()
        def first(y):
            MODEL.penalty = 1.0
            return y.mean()
        def second(y): return y.mean() / (1 + MODEL.penalty)
    """,
    "a library's setting that a later estimator changes": """
        def first(y): return y.mean() + np.getbufsize()
        def second(y): return np.setbufsize(16) * 0
    """,
    "a warm start": """
        def first(y, last=[0.0], kept={}):
            first.last = getattr(first, "last", 0.0) / 2 + y.mean()
            return first.last
    """,
    "a cache that ignores the cell": """
        SCALE = {}
        def first(y): return y.sum() / SCALE.setdefault("n", len(y))
    """,
    "a generator made on first use": """
        @functools.cache
        def generator(): return np.random.default_rng(1)
        def first(y): return y.mean() + generator().normal()
    """,
    "a block form that mixes replications": """
        @simstudy.block_estimator
        def first(y): return (y - y.mean()).mean(axis=1) + y[:, 0]
    """,
}


@pytest.mark.parametrize("kind", UNSOUND)
def test_rows_that_a_fit_alone_does_not_give_stop_the_run(run, kind):
    with pytest.raises(InputError, match=r"Stopped: .* alone in a fresh worker\. Most likely"):
        run(UNSOUND[kind], grid={"n": [10, 20]})


@pytest.mark.slow
def test_a_stopped_runs_rows_are_not_reused_and_check_finds_the_fault(run):
    for _ in range(2):
        with pytest.raises(InputError, match="Stopped: first"):
            run(UNSOUND["a warm start"], output="out")
    assert run(UNSOUND["a shared model"], audit=False).complete
    assert "alone in a fresh worker" in simstudy.check("s.yaml").problems[0]


UNSTEADY = {
    "def first(y): return y.mean() + np.random.default_rng().normal()": ("estimator", [True, False]),
    "def first(y): return {'value': y.mean(), 'seconds': time.perf_counter()}": ("estimator", [True, True, False]),
    "def scenario(rng): return Sample(np.random.default_rng().normal(size=3), {'value': 0})": (
        "scenario",
        [True, True],
    ),
}


@pytest.mark.parametrize("code", UNSTEADY)
def test_code_that_disagrees_with_itself_keeps_its_rows_and_is_marked_everywhere(run, code):
    who, marked = UNSTEADY[code]
    caveat = f"cannot be reproduced, since the {who}"
    estimates = run(code, output="out").estimates
    results = run(code, output="out")
    assert results.estimates.equals(estimates)
    for summary in (results.summary(), simstudy.load("out").summary(level=0.9)):
        assert summary["notes"].str.contains(caveat).tolist() == marked
    assert caveat in repr(results)
    assert caveat in str(results.table("bias"))
    with pytest.warns(UserWarning, match="differs from its stored row"):
        assert "first differs" in simstudy.replay("out", 5).differences[0]


def test_the_report_says_what_cannot_be_reproduced(run):
    page = run("def first(y): return float(np.random.default_rng().integers(1000))", replications=8).report()
    assert "<dt>Reproducibility</dt>" in page.read_text("utf-8")


@pytest.mark.parametrize(
    "draw", ["np.random.seed(1) or np.random.normal(size=3)", "np.random.default_rng(1).normal(size=3)"]
)
def test_a_scenario_that_ignores_its_stream_stops_the_run_unless_an_estimator_draws(run, draw):
    scenario = f"def scenario(rng): return Sample({draw}, {{'value': 0}})\n"
    with pytest.raises(InputError, match="the scenario gives the same data in every replication"):
        run(scenario, replications=10**6)
    assert "same data" in simstudy.check("s.yaml").problems[0]
    notes = run(scenario + "def first(y): return np.random.choice(y)").summary()["notes"]
    assert notes.str.contains("same data in every replication").all()


def test_a_cell_without_randomness_is_marked_and_stops_nothing(run):
    results = run(
        "def scenario(rng, n): return Sample(rng.normal(size=n) if n else np.ones(1), {'value': 0})",
        grid={"n": [0, 1]},
    )
    assert results.summary()["notes"].str.contains("same data").tolist() == [True, True, False, False]


SOUND = {
    "a rare event": "def scenario(rng): return Sample(np.random.binomial(1, 1e-9, 5), {'value': 0})",
    "a deliberate seed": "def first(y): return y[np.random.RandomState(0).permutation(10)[:5]].mean()",
    "rounding": "def first(y): return y.mean() * (1 + 1e-9 * random.SystemRandom().random())",
    "noise within the SE": "def first(y): return Estimate(y.mean() + 1e-4 * random.SystemRandom().random(), se=0.3)",
    "the order of a set": "def first(y): return dict(zip(set('abcdefghij'), y))['a']",
    "a memo": "MEMO = {}\ndef first(y): return y.sum() / MEMO.setdefault(len(y), len(y))",
}


@pytest.mark.parametrize("kind", SOUND)
def test_no_false_alarm(run, kind, capsys):
    run(SOUND[kind], output="out")
    notes = "".join(run(SOUND[kind], output="out").summary()["notes"])
    assert ("reproduced" in notes, "same data" in notes) == (False, False)
    assert capsys.readouterr().err == "Every replication is already done.\n"


@pytest.mark.slow
def test_the_audit_keeps_to_its_allowance_and_says_what_it_skips(run, here, capsys):
    code = """
        def first(y, pause=0.0):
            open("first.calls", "a").write(".")
            time.sleep(pause)
            return y.mean()
    """
    run(code, output="out", replications=20)
    assert 20 < calls(here)["first"] <= 28
    run(code, output="out", replications=40)
    assert 20 < calls(here)["first"] <= 28
    slow = {"replications": 1, "overrides": ["estimators.first.pause=0.9"], "output": "out"}
    run(code, **slow)
    assert (calls(here), "The audit skipped first: to save time" in capsys.readouterr().err) == ({"first": 1}, True)
    run(code, **slow, audit=True)
    assert calls(here) == {"first": 2}


def test_a_study_on_threads_is_audited_with_no_process(monkeypatch):
    @simstudy.block_scenario(threads=True)
    def scenario(rngs):
        return simstudy.Sample(np.array([rng.normal(size=3) for rng in rngs]), {"value": 0})

    @simstudy.block_estimator(threads=True)
    def mixing(y):
        return y[:, 0] - y.mean()

    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(InputError, match="Stopped: mixing"):
        simstudy.run(scenario, [mixing], replications=50)


SCRIPT = """
    import decimal, random, sys
    import numpy as np
    import simstudy

    SEEN, HELD = [], np.random.default_rng(1)

    class Counter:
        fits = 0

    def few_digits():
        decimal.getcontext().prec = 2

    def scenario(rng):
        return simstudy.Sample(rng.normal() + HELD.normal() + np.random.normal() + random.random(), {"value": 0})

    def rounded(data, log=[]):
        SEEN.append(data)
        Counter.fits += 1
        return data + float(decimal.Decimal(1000) / 3)

    few_digits()
    states = lambda: repr([HELD.bit_generator.state, np.random.get_state(), random.getstate()])
    before, held = states(), (SEEN, HELD, rounded)
    results = simstudy.run(scenario, [rounded], replications=400, setup=few_digits if sys.argv[1:] else None)
    assert (SEEN, Counter.fits, states()) == ([], 0, before)
    assert all(one is other for one, other in zip(held, (SEEN, HELD, rounded)))
    assert abs(results.estimates["estimate"].mean() - 330.5) < 1
"""


def test_a_scripts_setting_stops_the_run_until_setup_gives_it_to_the_workers(write):
    command = [sys.executable, write("script.py", SCRIPT)]
    assert "pass it as setup=" in subprocess.run(command, capture_output=True, text=True).stderr
    done = subprocess.run([*command, "with setup"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_unseeded_decision_stops_nothing(run):
    """Its replays can agree with each other by chance, and with the stored row too."""
    for _ in range(3):
        assert run("def first(y): return float(np.random.default_rng().random() < 0.3)", replications=8).complete
