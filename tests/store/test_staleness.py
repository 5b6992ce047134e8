"""Promises 5 and 6: whatever changes a result makes its rows stale, and nothing else does."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_rows, calls
from hypothesis import given, settings
from hypothesis import strategies as st

import simstudy
from simstudy import InputError

MODULE = """
import glob, importlib, os, pathlib, runpy, subprocess, sys
import numpy as np
from simstudy import Sample
{top}

def scenario(rng):
    return Sample(rng.normal(), {{"value": 0}})

def estimator(data, option={option!r}):
{body}

def neighbour(data):
    with open("neighbour.calls", "a") as log:
        log.write(".")
    return data
"""
STUDY = """
scenario: m.scenario
estimators: {estimator: m.estimator, neighbour: m.neighbour}
replications: 3
workers: 1
output: out
"""


@pytest.fixture
def project(write):
    def project(body, top="", option=None):
        write("m.py", MODULE.format(top=top, body=textwrap.indent(body, "    "), option=option))
        write("study.yaml", STUDY)

    return project


def added(**options):
    """What the estimator adds to its data. With no audit, only watching can have caught a change."""
    rows = simstudy.run("study.yaml", **{"audit": False, **options}).estimates
    wide = rows.pivot(index="replication", columns="estimator", values="estimate")
    return set((wide["estimator"] - wide["neighbour"]).round(9))


def text(name, template="{}"):
    return lambda write, value: write(name, template.format(value))


def parquet(name):
    return lambda write, value: pd.DataFrame({"x": [value]}).to_parquet(write(name, ""))


def variable(write, value):
    os.environ["SHIFT_1"] = str(value)


def files(write, value):
    write(f"parts/{value}.txt", "")


READ = "import pyarrow.parquet as pq\nreturn data + pq.read_table({})['x'][0].as_py()"
WATCHED = {
    "a file whose name is computed": ("return data + float(open('s' + str(1) + '.txt').read())", text("s1.txt")),
    "a file that pyarrow reads": (READ.format("'x.parquet'"), parquet("x.parquet")),
    "one beside the module": (
        READ.format("HERE / 'x.parquet'"),
        parquet("x.parquet"),
        "HERE = pathlib.Path(__file__).parent",
    ),
    "one in a folder that an option names": (READ.format("f'{option}/{1}.parquet'"), parquet("d/1.parquet"), "", "d"),
    "a file read on import": (
        "return data + int(os.environ['S'])",
        text("s.txt"),
        "os.environ['S'] = open('s.txt').read()",
    ),
    "a script that is run": (
        "return data + float(subprocess.check_output([sys.executable, '-S', f'tool{1}.py']))",
        text("tool1.py", "print({})"),
    ),
    "a file given to runpy": ("return data + runpy.run_path(f'tool{1}.py')['x']", text("tool1.py", "x = {}")),
    "a module that is run": (
        "return data + float(subprocess.check_output(f'cd . && {sys.executable} -BS -m tool{1}', shell=True))",
        text("tool1.py", "print({})"),
    ),
    "a mapped file": ("return data + np.memmap(f's{1}', 'u1')[0] - 48", text("s1")),
    "one that pyarrow reads by an f-string": (READ.format("f'x_{1}.parquet'"), parquet("x_1.parquet")),
    "an environment variable": ("return data + float(os.getenv('SHIFT_' + str(1)))", variable),
    "a helper imported inside": ("from helper import x\nreturn data + x()", text("helper.py", "def x(): return {}")),
    "a module whose name is computed": ("return data + importlib.import_module(f'h{1}').x", text("h1.py", "x = {}")),
    "a pattern's matches": ("return data + len(glob.glob('parts/*.txt'))", files),
    "a folder's listing": ("return data + len(os.listdir('parts'))", files),
}


@pytest.mark.parametrize("kind", WATCHED)
def test_a_change_to_what_a_fit_uses_recomputes_it(kind, project, write, here, monkeypatch):
    body, change, *more = WATCHED[kind]
    for name in ("SHIFT_1", "S"):
        monkeypatch.setenv(name, "0")
    project(body, *more)
    change(write, 1)
    assert added() == {1}
    calls(here)
    change(write, 2)
    assert added() == {2}
    assert calls(here) == ({"neighbour": 3} if kind == "a file read on import" else {})


def test_rows_return_when_their_file_does_and_stay_until_clean(project, write, here, capsys):
    project("open('estimator.calls', 'a').write('.')\nreturn data + float(open('s.txt').read())")
    for value, fits in ((1, 3), (2, 3), (1, 0)):
        write("s.txt", str(value))
        assert (added(), calls(here).get("estimator", 0)) == ({value}, fits)
    assert "Computing estimator estimator again: the file s.txt changed." in capsys.readouterr().err
    assert simstudy.clean("out")[["why", "fits"]].to_numpy().tolist() == [["stale: the file s.txt changed", 3]]


def test_only_the_cell_whose_file_changed_is_recomputed(write, here):
    write("study.yaml", STUDY + "grid: {path: [a.txt, b.txt]}")
    module = MODULE.format(top="", body="    return data", option=None)
    write(
        "m.py", module.replace("(rng):", "(rng, path):").replace("rng.normal()", "rng.normal(float(open(path).read()))")
    )
    write("a.txt", "0")
    for value in (100, 200):
        calls(here)
        write("b.txt", str(value))
        means = simstudy.run("study.yaml").summary()["mean_estimate"]
        assert means.round(-2).tolist() == [0, 0, value, value]
    assert 3 <= calls(here)["neighbour"] - 3 <= 8  # the audit's


LOGS = {
    "appended to": "open('fit.log', 'a').write('.')",
    "named by an option": "open(option, 'a').write('.')",
    "read and rewritten": "log = pathlib.Path('fit.log'); log.write_text(log.read_text() + '.')",
    "written by a command": "os.system('echo . >> fit.log')",
    "a temporary file": "import tempfile\nwith tempfile.TemporaryDirectory() as d:\n"
    "    os.system(f'echo 1 > {d}/x'); open(f'{d}/x').read()",
}


@pytest.mark.filterwarnings("error:These results may mix")
@pytest.mark.parametrize("kind", LOGS)
def test_what_a_fit_writes_is_no_dependency(kind, project, write, capsys):
    project(LOGS[kind] + "\nreturn data", option="fit.log" if "option" in kind else None)
    write("fit.log", "")
    added()
    write("fit.log", "cleared")
    added()
    assert "already done" in capsys.readouterr().err


@pytest.mark.parametrize("from_an_index", [False, True])
def test_an_installed_package_is_followed_or_else_audited(from_an_index, project, write, here, monkeypatch, capsys):
    write("site-packages/mine-1.0.dist-info/RECORD", "mine/__init__.py,,")
    if not from_an_index:
        write("site-packages/mine-1.0.dist-info/direct_url.json", "{}")
    monkeypatch.syspath_prepend(here / "site-packages")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project("return data + mine.shift()", "import mine")
    for version, value, expected in (
        (1, 1, ""),
        (2, 1, "already done"),
        (3, 2, "now gives" if from_an_index else "(shift"),
    ):
        write("site-packages/mine/__init__.py", f"__version__ = '{version}'\ndef shift(): return {value}")
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        assert added(audit=from_an_index) == {value}
        assert expected in capsys.readouterr().err
    del sys.modules["mine"]
    stale = simstudy.clean("out", confirm=lambda plan: False)
    assert stale[["what", "fits"]].to_numpy().tolist() == [["estimator estimator", 3]]


@pytest.mark.skipif(not shutil.which("gcc") or os.name != "posix", reason="needs gcc")
def test_a_compiled_library_resumes_until_it_is_rebuilt(project, write, cli):
    project("return data + LIBRARY.shift()", "import ctypes\nLIBRARY = ctypes.CDLL(os.path.abspath(f'lib{1}.so'))")
    messages = []
    for value in (1, None, 2):
        if value:
            source = f'#include <stdio.h>\nint shift(void) {{ puts("from C"); return {value}; }}'
            subprocess.run(["gcc", "-shared", "-fPIC", "-o", "lib1.so", write("lib.c", source)], check=True)
        done = cli("run", "study.yaml", "audit=false", "--format", "csv")
        assert "from C" not in done.stdout
        messages.append(done.stderr)
    assert ["from C" in messages[0], "already done" in messages[1]] == [True, True]
    assert "Computing estimator estimator again: the file lib1.so changed" in messages[2]
    assert "from C" not in cli("replay", "out", "replication=1").stdout


def test_changed_data_is_found_where_the_results_happen_to_agree(write, capsys):
    scenario = "def scenario(rng): return Sample(rng.normal(size=3) + os.path.exists('shift'), {'value': 0})"
    write("m.py", f"import os\nfrom simstudy import Sample\n{scenario}\ndef rare(y): return float(y[0] > 3)")
    study = write("s.yaml", "scenario: m.scenario\nestimators: {rare: m.rare}\nreplications: 500\noutput: out")
    simstudy.run(study)
    write("shift", "")
    assert_same_rows(simstudy.run(study).estimates, simstudy.run(study, output=None, audit=False).estimates)
    assert "the scenario now gives other data" in capsys.readouterr().err


def test_shards_that_read_different_files_are_not_joined(project, write):
    project("return data + float(open('s.txt').read())")
    for number in (1, 2):
        write("s.txt", str(number))
        simstudy.run("study.yaml", shard=f"{number}/2", output=f"part{number}", audit=False)
    with pytest.raises(InputError, match=r"the file s\.txt was not the same"):
        simstudy.merge(["part1", "part2"], "whole")


def test_a_session_follows_edits_to_a_helper_that_it_never_imported(project, write, here, monkeypatch):
    project("import late_helper\nreturn data + late_helper.x")
    monkeypatch.syspath_prepend(here)
    monkeypatch.delitem(sys.modules, "m", raising=False)
    m = importlib.import_module("m")
    for value in (1, 2):
        write("late_helper.py", f"x = {value}")
        rows = simstudy.run(m.scenario, [m.estimator, m.neighbour], replications=3, output="out").estimates
        assert np.allclose(np.subtract(*rows["estimate"].to_numpy().reshape(2, -1)), value)


EDITABLE = """
    import os
    import numpy as np
    from simstudy import Sample

    np.seterr(all="ignore")
    SHRINK = {shrink}
    HELD = np.random.default_rng()

    def scenario(rng, n=5):
        return Sample(rng.normal({keyword}=2, size=n), {{"value": 0}})

    def helper(y):
        return y.mean() + {rare} * (y[0] > 3)  # {comment}

    def first(y):
        return SHRINK * helper(y) + HELD.normal()

    def second(y):
        import inner
        if y[1] > 3:
            return float(open("rare" + str(1)).read()) + float(os.environ["RARE"])
        return inner.centre(y)
"""
EDITS = {
    "shrink": [1.0, 0.5],
    "keyword": ["loc", "scale"],
    "rare": [0, 7],
    "comment": ["a", "b"],
    "inner": ["median", "max"],
    "file": [1, 2],
    "variable": [1, 2],
    "replications": [30, 45],
    "estimators": [["first", "second"], ["second"]],
    "n": [[5], [6, 5]],
}


@settings(max_examples=4)
@given(st.lists(st.sets(st.sampled_from(list(EDITS)), min_size=1, max_size=3), min_size=4, max_size=4))
@pytest.mark.slow
def test_after_any_edits_a_resumed_run_equals_a_fresh_one(write, monkeypatch, steps):
    shutil.rmtree("out", ignore_errors=True)
    study = write("s.yaml", "scenario: m.scenario\nestimators: {first: m.first, second: m.second}\nworkers: 1")
    chosen = dict.fromkeys(EDITS, 0)
    for edits in [set(), *steps]:
        chosen |= {name: 1 - chosen[name] for name in edits}
        now = {name: EDITS[name][choice] for name, choice in chosen.items()}
        write("m.py", EDITABLE.format(**now))
        write("inner.py", f"import numpy\ndef centre(y): return numpy.{now['inner']}(y)")
        write("rare1", str(now["file"]))
        monkeypatch.setenv("RARE", str(now["variable"]))
        words = {"grid": {"n": now["n"]}, "replications": now["replications"], "audit": False, "progress": False}
        resumed = simstudy.run(study, now["estimators"], output="out", **words)
        assert_same_rows(resumed.estimates, simstudy.run(study, now["estimators"], **words).estimates)
