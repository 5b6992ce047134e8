"""Promise 2: a row is what the user's function gives when they call it themselves."""

import importlib
import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from helpers import assert_same_rows

import simstudy
from simstudy import InputError

HEAD = """
import functools, os, sys, time
import numpy as np
import simstudy
from simstudy import Sample

def scenario(rng):
    return Sample(rng.normal(size=4), {"value": 0})

"""


@pytest.fixture
def module(write, here, monkeypatch):
    """Writes and imports the user's module."""
    monkeypatch.syspath_prepend(here)

    def module(code):
        write("m.py", HEAD + textwrap.dedent(code))
        monkeypatch.delitem(sys.modules, "m", raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("m")

    return module


def run(scenario, estimators=None, **settings):
    return simstudy.run(scenario, estimators, **{"replications": 12, "workers": 1, "audit": False, **settings})


def assert_rows_are_direct_calls(m, estimator):
    results = run(m.scenario, {"e": estimator, "data": lambda y: dict(zip("abcd", y, strict=True)) | {"value": 0}})
    data = results.estimates.query("estimator == 'data'")["estimate"].to_numpy().reshape(5, -1)[:4].T
    assert results.estimates.query("estimator == 'e'")["estimate"].tolist() == [estimator(y.copy()) for y in data]


def test_workers_run_a_modules_set_up(module, monkeypatch):
    monkeypatch.setattr(np, "marker", 0, raising=False)
    m = module("np.marker = 5\ndef estimator(y): return y.mean() + np.marker")
    assert_rows_are_direct_calls(m, m.estimator)


def test_workers_see_the_callers_values(module):
    m = module("""
        import threading
        DRAW, SHIFT, SETTINGS, LOCK, UNSET = np.random.default_rng().normal(), 0, {"k": 1}, threading.Lock(), object()
        class Model:
            weight = 1
        def helper(): return 0
        @functools.lru_cache
        def cached(): return helper()
        def estimator(y, settings=SETTINGS, option=UNSET):
            with LOCK:
                return y[0] + DRAW + SHIFT + settings["k"] + Model().weight + cached() + (option is UNSET)
    """)
    m.SHIFT, m.SETTINGS["k"], m.Model.weight, m.helper = 10, 100, 1000, lambda: 10_000
    assert_rows_are_direct_calls(m, m.estimator)


def test_a_module_edited_since_its_import_runs_as_it_is_in_memory(module, write):
    m = module("def helper(): return 1\ndef estimator(y): return y[0] + helper()")
    write("m.py", HEAD + "def helper(): return 22\ndef estimator(y): return y[1] + helper()")
    with pytest.warns(UserWarning, match="m.py was edited after it was imported"):
        assert_rows_are_direct_calls(m, m.estimator)


def test_a_module_loaded_by_its_path_and_code_with_no_source(write):
    spec = importlib.util.spec_from_file_location("loose", write("far/loose.py", HEAD + "SHIFT = 1"))
    spec.loader.exec_module(m := importlib.util.module_from_spec(spec))
    namespace = {"m": m}
    exec("def estimator(y): return y[0] + m.SHIFT", namespace)
    m.SHIFT = 2
    assert_rows_are_direct_calls(m, namespace["estimator"])


def test_a_wrapper_and_an_instance_run_and_replay_as_themselves(module, write):
    module("""
        @simstudy.block_estimator(threads=True)
        def mean(y): return y.mean(axis=1)
        @functools.wraps(mean)
        def shifted(y): return mean(y).value + 100
        class Scaled:
            def __init__(self, factor): self.factor = factor
            def __call__(self, y): return y.mean() + self.factor
        scaled = Scaled(200)
        def optional(y):
            try:
                import absent_package.fast
            except ImportError:
                return y.mean() + 300
    """)
    study = write("s.yaml", "scenario: m.scenario\nestimators: {a: m.shifted, b: m.scaled, c: m.optional}")
    run(study, output="from_file", audit=None)
    m = sys.modules["m"]
    run(m.scenario, {"a": m.shifted, "b": m.scaled, "c": m.optional}, output="from_python")
    for folder in ("from_file", "from_python"):
        assert simstudy.load(folder).summary()["mean_estimate"].round(-2).tolist() == [100, 200, 300]
        assert_same_rows(
            simstudy.load(folder).estimates.query("replication == 7"), simstudy.replay(folder, 7).estimates
        )


def test_held_generators_are_seeded_for_each_call_whatever_else_runs(module):
    m = module("""
        import copy
        OTHER = np.random.default_rng(0)
        def prepare(rng): return {"rng": rng}
        def scenario(rng, prepared, given, default=np.random.default_rng(1)):
            return Sample({"prepared": prepared["rng"].normal(), "given": given.normal(), "default": default.normal()})
        def estimator(data, option, default=np.random.RandomState(1)):
            return data | {"option": option.normal(), "copied": copy.deepcopy(default).normal()}
        def other(data): return {"other": OTHER.normal()}
    """)
    own = {"e": m.functools.partial(m.estimator, option=np.random.default_rng(2))}
    settings = {"prepare": m.prepare, "parameters": {"given": np.random.default_rng(3)}, "replications": 100}
    rows = run(m.scenario, own, **settings, audit=None).estimates
    assert (len(rows), rows["estimate"].nunique()) == (500, 500)
    beside = run(m.scenario, {"other": m.other, **own}, **settings, workers=2).estimates
    assert_same_rows(rows, beside.query("estimator == 'e'"))


def test_numbas_generators_are_seeded_and_its_classes_resume(write, cli):
    code = """
        import numba
        from numba.experimental import jitclass
        @jitclass([("shift", numba.float64)])
        class Noise:
            def __init__(self, shift): self.shift = shift
        @numba.njit
        def draw(): return np.random.normal()
        def estimator(y): return draw() + (Noise is None)
    """
    write("m.py", HEAD + textwrap.dedent(code))
    write("s.yaml", "scenario: m.scenario\nestimators: {e: m.estimator}\nreplications: 30\nworkers: 1\naudit: false")
    cli("run", "s.yaml")
    assert "already done" in cli("run", "s.yaml").stderr
    rows = simstudy.load("results/s").estimates
    assert rows["estimate"].is_unique
    assert_same_rows(rows.query("replication == 29"), simstudy.replay("results/s", 29).estimates)


@pytest.mark.parametrize("wrap", ["frame", "frame['y']", "{'inner': [frame]}", "types.SimpleNamespace(frame=frame)"])
def test_arrays_inside_a_frames_cells_are_copied(wrap):
    import types

    import pandas as pd

    from simstudy.engine.copies import private_copy

    frame = pd.DataFrame({"id": [1, 2], "y": [np.zeros(2), np.zeros(2)]})
    for share_arrays in (False, True):
        copied = private_copy(eval(wrap, {"frame": frame, "types": types}), share_arrays)
        table = copied["inner"][0] if isinstance(copied, dict) else getattr(copied, "frame", copied)
        cell = (table["y"] if table.ndim == 2 else table).iloc[0]
        cell += 1
        assert (cell.tolist(), frame["y"].iloc[0].tolist()) == ([1, 1], [0, 0])


def test_prepare_gives_one_result_to_cells_that_agree_on_its_parameters(module):
    m = module("""
        def prepare(rng, size=3): return rng.normal(size=size)
        def scenario(rng, prepared, n=1): return Sample(prepared[0] + 0 * rng.normal(), {"value": 0})
    """)
    rows = run(m.scenario, [lambda x: x], prepare=m.prepare, grid={"size": [3, 4], "n": [1, 2]}, workers=2).estimates
    assert rows.groupby("size")["estimate"].nunique().tolist() == [1, 1]
    assert rows["estimate"].nunique() == 2


def test_a_script_may_cache_use_a_pool_and_name_a_constant_in_a_formula(write):
    script = """
        import multiprocessing
        POWER = 2
        @functools.lru_cache(maxsize=2)
        def cached(k): return k + 1
        def square(x): return x * x
        def pooled(y):
            with multiprocessing.Pool(2) as pool:
                return sum(pool.map(square, [1, 2])) + cached(1)
        def formula(y):
            from formulaic import model_matrix
            from pandas import DataFrame
            return model_matrix("~ 0 + I(x ** POWER)", DataFrame({"x": [3.0]})).to_numpy()[0, 0]
        if __name__ == "__main__":
            print(simstudy.run(scenario, [pooled, formula], replications=2, workers=1).estimates["estimate"].tolist())
    """
    done = subprocess.run(
        [sys.executable, write("script.py", HEAD + textwrap.dedent(script))], capture_output=True, text=True
    )
    assert done.stdout == "[7.0, 7.0, 9.0, 9.0]\n", done.stderr


def test_a_module_that_runs_its_study_on_import_does_so_once(module):
    m = module("def estimator(y): return y[0]\nRESULTS = simstudy.run(scenario, [estimator], replications=5)")
    assert set(m.RESULTS.estimates["status"]) == {"ok"}


def test_what_cannot_reach_a_worker_is_named():
    import threading

    namespace = {"LOCK": threading.Lock()}
    exec("def estimator(data): return LOCK.locked()", namespace)
    with pytest.raises(InputError, match=r"because of 'LOCK'.*setup="):
        run("principal", [namespace["estimator"]])


@pytest.mark.parametrize("hang", ["time.sleep(40)", "os.system('sleep 40.5')"])
def test_the_timeout_covers_the_scenario_and_child_processes(module, hang):
    import psutil

    m = module(f"def scenario(rng, slow): return Sample(slow and {hang}, {{'value': 0}})")
    rows = run(m.scenario, [lambda x: x], grid={"slow": [0, 1]}, replications=1, timeout=0.3).estimates
    assert rows[["status", "message"]].to_numpy().tolist() == [
        ["ok", ""],
        ["timeout", "the scenario took more than 0.3 s"],
    ]
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "40.5"]]


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
def test_time_spent_suspended_is_not_counted(write, here):
    body = "def estimator(y):\n    open('calls', 'a').write('.')\n    return len([*map(time.sleep, [0.01] * 40)])"
    write("m.py", HEAD + body)
    write("s.yaml", "scenario: m.scenario\nestimators: {e: m.estimator}\nreplications: 1\ntimeout: 1\naudit: false")
    process = subprocess.Popen([sys.executable, "-m", "simstudy", "run", "s.yaml"], start_new_session=True)
    while not (here / "calls").exists():
        assert process.poll() is None
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(2.5)
    os.killpg(process.pid, signal.SIGCONT)
    assert process.wait(60) == 0
    assert (simstudy.load("results/s").estimates["status"].tolist(), (here / "calls").read_text()) == (["ok"], ".")


def test_a_memory_error_counts_only_in_a_fresh_worker(module):
    m = module("""
        LEAKED = []
        def leaky(y):
            LEAKED.append(y)
            return 0.0
        def victim(y):
            if len(LEAKED) > 4:
                raise MemoryError
            return 0.0
        def greedy(y): return np.empty(10**15 * int(y[0] > 1)).size
    """)
    assert set(run(m.scenario, [m.leaky, m.victim], replications=8).estimates["status"]) == {"ok"}
    rows = run(m.scenario, {"greedy": m.greedy, "first": lambda y: y[0]}).estimates
    expected = (rows.query("estimator == 'first'")["estimate"] > 1).tolist()
    assert any(expected)
    assert rows.query("estimator == 'greedy'")["message"].str.startswith("MemoryError").tolist() == expected


def test_an_estimators_process_settings_reach_no_other(module):
    m = module("""
        import warnings
        def meddler(y):
            warnings.filterwarnings("ignore")
            np.seterr(all="raise")
            os.chdir("..")
            return 0.0
        def other(y):
            warnings.warn("careful")
            return np.exp(-1000 - y[0] ** 2) + os.path.exists("m.py")
    """)
    rows = run(m.scenario, [m.meddler, m.other], replications=50).estimates.query("estimator == 'other'")
    assert set(map(tuple, rows[["estimate", "message"]].to_numpy())) == {(1.0, "UserWarning: careful")}


def test_a_global_draw_whose_state_is_put_back_is_seeded(module):
    m = module("""
        def estimator(y):
            state, draw = np.random.get_state(), np.random.normal()
            np.random.set_state(state)
            return draw
    """)
    assert run(m.scenario, [m.estimator], replications=200).estimates["estimate"].is_unique


def test_an_array_under_two_names_stays_one_and_any_text_may_be_in_an_error(module):
    m = module("""
        def scenario(rng): return Sample(dict.fromkeys("ab", rng.normal(size=3)), {"value": 0})
        def estimator(data):
            if data["a"][0] > 1:
                raise ValueError("donn\\udce9es.csv")
            data["a"][:] = 7
            return data["b"][0]
    """)
    results = run(m.scenario, [m.estimator], replications=30, output="out")
    assert set(results.estimates["estimate"].dropna()) == {7}
    assert "donn?es.csv" in results.failures["traceback"][0]
