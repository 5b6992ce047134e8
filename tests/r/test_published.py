"""The bundled studies in R, against their published tables."""

import pytest

import simstudy

pytestmark = pytest.mark.slow


@pytest.mark.r("survival")
def test_morris_white_and_crowthers_table():
    comparison = simstudy.run("morris_survival", workers=2, progress=False).comparison
    assert comparison.figures["agrees"].tolist() == [True] * 24


@pytest.mark.r("mice")
def test_van_buurens_tables():
    results = simstudy.run("van_buuren_imputation", replications=300, workers=2, progress=False)
    assert results.failures.empty
    assert results.comparison.figures["agrees"].tolist() == [True] * 40
    assert "mice (R)" in results.manifest.versions
