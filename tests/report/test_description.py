"""The description for a methods section, and the published figures in the report."""

import shutil
import subprocess

import pytest

import simstudy
from simstudy import Estimate, FitError, InputError, Sample


def coins(rng, n=4, share=0.5):
    """Tosses of a coin, 100% fair & cheap."""
    return Sample(rng.random(n) < share, truth={"share": share})


def proportion(y):
    r"""The share of \heads_{1}."""
    if not y.any():
        raise FitError("no heads")
    return Estimate(y.mean(), se=0.25)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described")
    (folder / "paper.csv").write_text("n,estimator,estimand,replications,digits,bias\n2,proportion,share,1000,2,0.9\n")
    grid = {"n": [2, 4]}
    simstudy.run(
        coins, [proportion], grid=grid, replications=200, output=folder / "out", published=str(folder / "paper.csv")
    )
    return simstudy.load(folder / "out")


def test_it_counts_what_was_run_and_what_failed(results):
    text = results.report(format="markdown").read_text("utf-8")
    summary = results.summary()
    assert "We varied n (2, 4). We fixed share = 0.5. There were 200 replications in each of the 2 scenarios." in text
    assert f"proportion failed in {summary['failures'].sum()} of 400 replications" in text
    assert "no heads" in text
    assert f"Bias, {summary['bias_mcse'].max():.2g}" in text
    assert f"simstudy {simstudy.__version__}" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_its_latex_compiles_whatever_the_user_wrote(results, tmp_path):
    section = results.report(tmp_path / "methods.tex").read_text("utf-8")
    assert r"100\% fair \& cheap" in section
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{section}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)


def test_a_format_must_suit_its_file(results, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.tex"):
        results.report(tmp_path / "data.csv", "latex")


def test_the_page_of_stored_results_shows_the_published_figures(results):
    page = results.report().read_text("utf-8")
    assert "0 of 1 published rows agree" in page
    assert "0.90 *" in page
