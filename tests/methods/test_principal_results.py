"""The figures of a trial's fit, and the help of its estimators."""

import inspect
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

from simstudy.contract import FitError, InputError
from simstudy.methods import principal
from simstudy.methods.results import ModelFit


@pytest.fixture(scope="module")
def data():
    return principal.principal(np.random.default_rng(1), n=400).data


@pytest.mark.parametrize("estimator", [principal.wald, principal.pi_weighting])
def test_a_fit_draws_the_curve_through_the_estimate(data, estimator):
    fit = pickle.loads(pickle.dumps(estimator(data, covariates=["x"])))
    assert isinstance(fit, ModelFit)
    (ax,) = fit.plot("er_sensitivity" if estimator is principal.wald else "pi_sensitivity", level=0.9).axes
    assert np.interp(0, *ax.lines[0].get_data()) == pytest.approx(fit["cace"].value)
    assert fit.plot("overlap").axes[0].get_xlabel() == "Probability of being a complier"


def test_a_figure_that_cannot_be_drawn_says_why(data):
    with pytest.raises(InputError, match="Did you mean 'overlap'"):
        principal.wald(data).plot("overlaps")
    with pytest.raises(InputError, match="no covariates"):
        principal.wald(data).plot("overlap")
    with pytest.raises(FitError, match="no never-takers"):
        principal.wald(data | {"s": data["z"]}).plot("er_sensitivity")
    offer_only = principal.itt({"y": data["y"], "z": data["z"]})
    assert offer_only.sections(0.95) == []
    with pytest.raises(InputError, match="received="):
        offer_only.plot("overlap")


def test_fitting_loads_neither_the_report_nor_matplotlib():
    code = (
        "import sys, numpy; from simstudy.methods.principal import pi_weighting, principal;"
        "pi_weighting(principal(numpy.random.default_rng(1)).data);"
        "print([name for name in sys.modules if name == 'matplotlib' or name.endswith('trial_report')])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("name", principal.__all__)
def test_help_describes_just_the_parameters_of_the_signature(name):
    function = getattr(principal, name)
    section = re.search(r"Parameters\n-+\n(.*?)\nReturns\n", inspect.getdoc(function), re.DOTALL)[1]
    described = [word for line in re.findall(r"(?m)^\S.*", section) for word in line.split(", ")]
    assert sorted(described) == sorted(inspect.signature(function).parameters)
