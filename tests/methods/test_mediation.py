"""The mediation study, against statsmodels and Fritz & MacKinnon's (2007) Table 3."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.api import OLS, add_constant

import simstudy
from simstudy.methods.examples import mediation
from simstudy.study.packs import find_file


def test_the_tests_are_those_of_two_regressions():
    data = mediation.single_mediator(np.random.default_rng(1), n=30).data
    first = OLS(data["m"], add_constant(data["x"])).fit()
    second = OLS(data["y"], add_constant(np.column_stack([data["m"], data["x"]]))).fit()
    a, b = first.params[1], second.params[1]
    assert mediation.joint(data).p_value == pytest.approx(max(first.pvalues[1], second.pvalues[1]))
    sobel = mediation.sobel(data)
    assert sobel.value == pytest.approx(a * b)
    assert sobel.se**2 == pytest.approx(a**2 * second.bse[1] ** 2 + b**2 * first.bse[1] ** 2)


@pytest.mark.slow
def test_solve_gives_the_32_published_sample_sizes():
    found = simstudy.solve(
        "fritz_mackinnon", parameter="n", between=[20, 1000], measure="power", target=0.8, workers=2, progress=False
    )
    both = found.merge(pd.read_csv(find_file("published/fritz_mackinnon_sizes.csv")))
    assert len(both) == 32
    assert both["value"].tolist() == [pytest.approx(n, rel=0.03, abs=2) for n in both["n"]]
