"""The bundled studies in R, against their published tables."""

import io
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import rscript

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


@pytest.mark.r("mice")
def test_plain_mice_agrees_with_the_book_at_its_full_size():
    command = [rscript(), Path(__file__).with_name("plain_mice.R"), "10000"]
    plain = pd.read_csv(io.StringIO(subprocess.run(command, capture_output=True, text=True, check=True).stdout))
    book = pd.Series([0.0006, 0.226, 0.299])
    rounding = pd.Series([0.00005, 0.0005, 0.0005])
    # The rule of `published:`. The book has as many replications, and so the same Monte Carlo SE.
    assert ((plain["value"] - book).abs() <= rounding + 3.5 * 2**0.5 * plain["mcse"]).all(), plain
