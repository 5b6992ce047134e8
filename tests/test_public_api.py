"""Every public name explains itself, and its example is true."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest

import simstudy
from simstudy.fitting.fitted import Fitted
from simstudy.methods import ordinal, principal, regression

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (simstudy, principal, ordinal, regression)
    for name in module.__all__
}
EXAMPLES = {name: item for name, item in PUBLIC.items() if callable(item)}
# The methods of the packs' results that the manual shows.
METHODS = {
    ordinal.fit.OrdinalFit: ["contrast", "predict", "people", "plot"],
    ordinal.association.AssociationFit: ["predict", "local_odds_ratios", "coefficients"],
    regression.linear.LinearFit: ["predict"],
    regression.logit.LogitFit: ["predict", "probabilities", "confusion"],
    regression.mixed.RandomInterceptFit: ["predict", "group_effects"],
    regression.propensity.PropensityFit: ["balance", "rows", "pairs"],
    regression.trees.TreeFit: ["nodes", "listing"],
}
for result, methods in METHODS.items():
    EXAMPLES[result.__name__] = result
    EXAMPLES |= {f"{result.__name__}.{method}": getattr(result, method) for method in methods}
EXAMPLES |= {f"Fitted.{name}": item for name, item in inspect.getmembers(Fitted, callable) if not name.startswith("_")}


@pytest.mark.parametrize("name", [name for name, item in PUBLIC.items() if inspect.isfunction(item)])
def test_a_function_documents_its_parameters_and_result(name):
    text = inspect.getdoc(PUBLIC[name])
    section = text.partition("Parameters\n----------\n")[2].partition("\n\nReturns\n-------\n")
    headings = re.findall(r"^[\w*][^:\n]*", section[0], re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(headings)))
    assert documented == set(inspect.signature(PUBLIC[name]).parameters)
    assert section[2]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name == "simstudy.archive" else []) for name in EXAMPLES]
)
def test_the_example_is_true(name, here):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(EXAMPLES[name]), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert attempted > 0
    assert failed == 0


def test_the_library_leaves_the_garbage_collector_alone_and_reaches_its_packs():
    script = """
import gc, pyarrow, simstudy
before = gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()
pool = pyarrow.default_memory_pool().backend_name
simstudy.methods.principal.er_joint
simstudy.run("principal", replications=2)
assert pyarrow.default_memory_pool().backend_name == pool
assert (gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()) == before
assert not hasattr(simstudy, "nothing")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
