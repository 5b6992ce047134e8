"""numba's private names still do what simstudy needs, and stand in one module."""

import random
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from simstudy import numba_internals
from simstudy.numba_internals import njit, numba_generators

CACHED = """
import sys
from simstudy.numba_internals import cache_on_disk, njit

def double(x):
    return 2 * x

compiled = njit(double, set(), allocates=True, for_python=True)
assert "numba.np.linalg" not in sys.modules
cache_on_disk(compiled, double)
print(compiled(21), len(compiled.stats.cache_hits), "numba.np.linalg" in sys.modules)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout.strip()


def test_the_generators_of_compiled_code_can_be_seeded_saved_and_restored():
    draw = numba.njit(lambda: (np.random.random(), random.random()))
    for position, generator in enumerate(numba_generators()):
        generator.seed(b"12345678")
        state = generator.get_state()
        first = draw()[position]
        assert draw()[position] != first
        generator.set_state(state)
        assert draw()[position] == first
        generator.seed(b"12345678")
        assert draw()[position] == first
    assert len(numba_generators()) == 2


def test_a_second_process_loads_the_machine_code_without_the_compiler(tmp_path):
    script = tmp_path / "cached.py"
    script.write_text(CACHED)
    assert [python(script), python(script)] == ["42 0 True", "42 1 False"]


def test_compiled_code_can_link_a_function_that_was_loaded(tmp_path):
    script = tmp_path / "cached.py"
    script.write_text(
        CACHED + "import numba\ncaller = numba.njit(lambda x: compiled(x) + 1)\n"
        "print(caller(4), 'double' in ''.join(l for l in caller.inspect_llvm()[caller.signatures[0]].splitlines() "
        "if l.startswith('declare')))"
    )
    assert [python(script), python(script)] == ["42 0 True\n9 False", "42 1 False\n9 False"]


def test_only_a_function_that_says_so_can_allocate():
    assert njit(lambda: np.ones(3).sum(), set(), allocates=True, for_python=True)() == 3
    with pytest.raises(Exception, match="NRT"):
        njit(lambda: np.empty(3).size, set(), for_python=True)()


def test_looking_for_the_generators_does_not_import_numba():
    code = "import sys, simstudy.numba_internals as n; print(n.numba_generators(), 'numba' in sys.modules)"
    assert python("-c", code) == "[] False"


def test_no_other_module_uses_the_private_names():
    private = re.compile(r"numba\._|numba\.core(?! import event\n)|\b_nrt\b|no_c\w+_wrapper|\brnd_[gs]e")
    home = Path(numba_internals.__file__)
    assert [file for file in home.parent.rglob("*.py") if private.search(file.read_text("utf-8"))] == [home]
