"""Promise 4: which edits make stored rows stale."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
from helpers import run
from hypothesis import given
from hypothesis import strategies as st

from simstudy.study.fingerprint import Fingerprint

SOURCE = """
import dataclasses
import functools
import numpy as np
import pandas as pd
import helper_module
from helper_module import imported
from scipy import stats

CONSTANT = 101
TABLE = {"a": [102], "f": lambda x: x + 103}
ARRAY, FRAME, NAMES, FROZEN = np.array([104]), pd.DataFrame({"a": [105]}), {"p", "q", "106"}, stats.norm(107)
UNUSED = 901

@functools.lru_cache
def cached():
    return 108

@dataclasses.dataclass
class Model:
    size: int = 109
    def fit(self):
        return 110
    @property
    def value(self):
        return 111
    @staticmethod
    def tool():
        return 112

def recursive(n):
    return n and recursive(n - 1) + 113

def make(offset):
    return lambda: offset
closure, partial = make(114), functools.partial(max, 115)

def in_formula(x):
    return 116

def estimator(data, default=117):
    '''Doc 902.'''
    import lazy_module  # 903
    inner = [x + 118 for x in data]
    return (CONSTANT, TABLE, ARRAY, FRAME, NAMES, FROZEN, cached(), Model(), recursive(1), closure(), partial(),
            "y ~ in_formula(x)", inner, helper_module.attribute(), imported(), lazy_module.late())

def neighbour():
    return 904
"""
FILES = {
    "subject.py": SOURCE,
    "helper_module.py": "def attribute(): return 119\ndef imported(): return 120\ndef other(): return 905",
    "lazy_module.py": "def late(): return 121\ndef other(): return 906",
}


@pytest.fixture
def parts(write, here, monkeypatch):
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def parts(old="", new=""):
        for name, text in FILES.items():
            write(name, text.replace(old, new))
            monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
        importlib.invalidate_caches()
        return Fingerprint(importlib.import_module("subject").estimator).parts

    return parts


@pytest.mark.parametrize("number", range(101, 122))
def test_an_edit_to_anything_that_the_function_reaches_counts(parts, number):
    assert parts() != parts(str(number), "555")


@pytest.mark.parametrize(
    ("old", "new"), [*((str(n), "555") for n in range(901, 907)), ("UNUSED", "\n\nNEW = 1\nUNUSED")]
)
def test_comments_layout_and_neighbours_do_not(parts, old, new):
    assert parts() == parts(old, new)


def test_it_is_the_same_in_every_process(parts):
    script = "import subject; from simstudy.study.fingerprint import *; print(Fingerprint(subject.estimator).parts)"
    assert f"{parts()}\n" == subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True).stdout


INDIRECT = {
    "a formula in an option": (
        "def f(data, how): return smf.ols(how, {'y': [1.0, 2], 'x': np.array([1.0, 2])}).fit().params.iloc[0]",
        "y ~ 0 + helper(x)",
    ),
    "a formula that alone names a module": (
        "def f(data, how): return smf.ols('y ~ 0 + np.abs(helper(x))', {'y': [1.0], 'x': [1.0]}).fit().params.iloc[0]",
        "",
    ),
    "sys.modules": ("def f(data, how): return getattr(sys.modules[__name__], how)(1)", "helper"),
    "import_module": ("def f(data, how): return importlib.import_module('other').helper(1)", ""),
    "a dotted option": ("def f(data, how): return pkgutil.resolve_name(how)(1)", "other.helper"),
    "singledispatch": (
        "g = functools.singledispatch(print); g.register(int, helper)\ndef f(data, how): return g(1)",
        "",
    ),
    "frompyfunc": ("g = np.frompyfunc(helper, 1, 1)\ndef f(data, how): return g(1)", ""),
}


@pytest.mark.parametrize("route", INDIRECT)
def test_a_helper_that_is_reached_indirectly_is_sent_and_watched(route, write):
    code, how = INDIRECT[route]
    found = []
    for factor in (1, 2):
        helper = f"def helper(x): return {factor} * np.asarray(x)\n"
        write("other.py", "import numpy as np\n" + helper)
        imports = (
            "import functools, importlib, pkgutil, sys, numpy as np, simstudy\n"
            + "import statsmodels.formula.api as smf\n" * ("smf" in code)
        )
        write("m.py", f"{imports}{helper}{code}\ndef scenario(rng): return simstudy.Sample(0, {{'value': 0}})")
        study = write("s.yaml", f"scenario: m.scenario\nestimators: {{f: {{_target_: m.f, how: '{how}'}}}}")
        found.append(run(study, replications=1, output="out").estimates["estimate"][0])
    assert found in (pytest.approx([1, 2]), pytest.approx([1, 0.5]))


EDITS = {
    "a keyword": ("def estimator(rng): return rng.normal(loc=5)", "loc", "scale", True),
    "a keyword in code with no source": ("exec('def estimator(rng): return rng.normal(loc=5)')", "loc", "scale", True),
    "one of two lambdas on a line": ("f = [lambda: 1, lambda: 2]; estimator = lambda: f[0]()", "2", "3", True),
    "a decorator's argument": (
        "import functools\n@functools.lru_cache(typed=False)\ndef f(): pass\ndef estimator(): f()",
        "False",
        "True",
        True,
    ),
    "a set-up call": ("import math\nmath.exp(1)\ndef estimator(): pass", "1", "2", True),
    "one whose result is dropped": ("import math\n_ = math.exp(1)\ndef estimator(): pass", "1", "2", True),
    "a function that the set-up calls": ("def go(): return 1\ngo()\ndef estimator(): pass", "1", "2", True),
    "a constant that the set-up uses": ("K = 1\nprint(end='' * K)\ndef estimator(): pass", "1", "2", True),
    "a registered accessor": (
        "import pandas as pd\n@pd.api.extensions.register_series_accessor('a1')\nclass A: k = 7\ndef estimator(): 0",
        "7",
        "8",
        True,
    ),
    "a subclass": ("class A: pass\nclass B(A): k = 1\ndef estimator(): A.__subclasses__()", "1", "2", True),
    "a field's metadata": (
        "from dataclasses import *\n@dataclass\nclass A: k: int = field(metadata={0: 1})\ndef estimator(): A",
        "1",
        "2",
        True,
    ),
    "a module's __getattr__": (
        "import edited\ndef __getattr__(name): return {'k': 1}.get(name)\ndef estimator(): edited.k",
        "1",
        "2",
        True,
    ),
    "a neighbour in a registry": (
        "def register(f): return f\n@register\ndef other(): 1\ndef estimator(): 0",
        "1",
        "2",
        False,
    ),
    "a constant in a formula": ("K, F = 1, 'y ~ I(x ** K)'\ndef estimator(): return F", "1", "2", True),
    "a constant's eleventh digit": ("K = 1.00000000001\ndef estimator(): return K", "01", "02", True),
    "a neighbour's computed constant": ("K = abs(1)\ndef other(): K\ndef estimator(): pass", "1", "2", False),
    "a neighbour named like a local": ("def mean(): 1\ndef estimator(y): mean = y.mean()", "1", "2", False),
    "a neighbour in a list": (
        "def other(): 1\ndef estimator(): pass\nALL = dict(a=other, b=estimator)",
        "1",
        "2",
        False,
    ),
    "the main block": ("def estimator(): pass\nif __name__ == '__main__': print(1)", "1", "2", False),
    "a new import": ("import math\ndef estimator(): pass", "math", "math, json", False),
}


@pytest.mark.filterwarnings("ignore:registration of accessor")
@pytest.mark.parametrize("kind", EDITS)
def test_code_is_identified_by_its_definition(kind, write, here, monkeypatch):
    source, old, new, counts = EDITS[kind]
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    found = []
    for text in (source, source.replace(old, new)):
        write("edited.py", text)
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        importlib.invalidate_caches()
        found.append(Fingerprint(importlib.import_module("edited").estimator).parts)
    assert (found[0] != found[1]) == counts


@given(st.integers(0, 1000), st.sampled_from([1, 7, 100_000]))
def test_the_last_bits_of_a_constant_do_not_count_and_one_changed_entry_does(seed, size):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=size)

    def parts(values):
        return Fingerprint(lambda: values).parts

    elsewhere, edited = np.nextafter(array, rng.choice([-9, 9], size)), array.copy()
    edited[rng.integers(size)] += 1e-3
    assert parts([array, array[0], float(array[0])]) == parts([elsewhere, elsewhere[0], float(elsewhere[0])])
    assert parts(array) != parts(edited)


def test_a_file_name_that_looks_like_a_module_imports_nothing(write, here, monkeypatch):
    write("analysis.py", "open('ran', 'w').close()")
    monkeypatch.syspath_prepend(here)
    Fingerprint(lambda data, log: 0, ["analysis.log"])
    assert not (here / "ran").exists()
