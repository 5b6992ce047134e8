import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import run

import simstudy
from simstudy import InputError
from simstudy.report.digits import supported_decimals, with_mcse

NAMES = ["=1+1", "a_b & 50% <i>", "[x] $y^2$ {#~\\|}", "*β* é 中"]


@pytest.fixture(scope="module")
def paper():
    return run("principal", replications=100)


@pytest.fixture
def awkward():
    frame = pd.MultiIndex.from_product([NAMES, NAMES, range(20)], names=["c_1", "estimator", "replication"]).to_frame(
        index=False
    )
    return simstudy.from_estimates(frame.assign(estimate=np.sin(frame.index), se=1.0), truth=0, by="c_1")


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (0.94812, 0.0070, "0.948 (0.007)"),
        (0.5123, 0.0158, "0.512 (0.016)"),
        (1234.5, 41, "1230 (40)"),
        (-1e-5, 0.004, "0.000 (0.004)"),
        (1, 0, "1.000 (0.000)"),
    ],
)
def test_digits_follow_the_mcse(value, mcse, text):
    assert with_mcse(value, mcse, supported_decimals([value], [mcse])) == text


def test_the_papers_layout(paper):
    tables = paper.table(["bias", "mean_se", "rmse", "coverage"], rows=["pi_deviation", "nace"], digits=2).tables
    assert [table.title for table in tables][:2] == [
        "bimodal = false, odds_ratio = 0.1",
        "bimodal = false, odds_ratio = 0.5",
    ]
    assert [table.cells.shape for table in tables] == [(9, 10)] * 4
    row = (
        paper.summary()
        .query("bimodal and odds_ratio == 0.1 and pi_deviation == 1 and nace == 0 and estimator == 'pi_weighting'")
        .iloc[0]
    )
    assert tables[2].cells.iloc[7]["pi_weighting", "Bias"] == f"{row['bias']:.2f} ({row['bias_mcse']:.2f})"


def test_any_factor_and_the_measure_can_go_either_way(paper):
    where = {"bimodal": False, "odds_ratio": 0.5, "pi_deviation": 0}
    (table,) = paper.table(["bias", "rmse"], rows=["measure", "estimator"], columns="nace", where=where).tables
    assert [name for (name,) in table.cells.columns] == [
        "measure",
        "estimator",
        "nace = -0.5",
        "nace = 0",
        "nace = 0.5",
    ]
    with pytest.raises(InputError, match="Did you mean 'nace'"):
        paper.table(rows="nase")


def test_failures_are_shown_in_every_format():
    analysis = simstudy.from_estimates(pd.DataFrame({"estimate": [1, 2, 4, np.nan], "truth": 0}))
    assert all("Failed" in analysis.table().write(form) for form in ("text", "csv", "json", "markdown", "latex"))


def test_names_stay_text(awkward):
    table = awkward.table("bias")
    header, *rows = csv.reader(io.StringIO(table.write("csv")))
    assert not any(cell.startswith("=") for row in (header, *rows) for cell in row)
    assert {row["c_1"] for row in json.loads(table.write("json"))} == set(NAMES)
    assert r"a_b &amp; 50% &lt;i&gt;" in table.write("markdown")
    assert {
        line.replace("\\\\", "").replace("\\|", "").count("|") for line in table.write("markdown").splitlines()[:6]
    } == {6}
    assert "<i>" not in table._repr_html_() + awkward._repr_html_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(awkward, paper, tmp_path):
    comparison = run("stuart_jo", replications=20).comparison
    body = "\n".join(tables.write("latex") for tables in (awkward.table(), paper.table(rows="nace"), comparison))
    (tmp_path / "t.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + f"\n{body}" + r"\end{document}",
        encoding="utf-8",
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"],
        cwd=tmp_path,
        capture_output=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout[-800:]


def test_the_commands_take_a_file(cli, write):
    write("my data.csv", "Title\ni;Méthode;b (log);se\n1;A;0,4;0,1\n2;A;0,7;0,1\n3;A;;\n")
    words = ["my data.csv", "estimate=b (log)", "truth=0.5", "estimator=méthode", "replication=i"]
    summary = pd.read_csv(io.StringIO(cli("summarize", *words, "--format", "csv").stdout))
    assert summary.loc[0, ["estimator", "failures", "coverage", "bias"]].tolist() == [
        "A",
        1,
        0.5,
        pytest.approx(0.05),
    ]
    assert "0.05 (0.15)" in cli("table", *words, "measures=bias").stdout


def test_a_reference_adds_differences_and_absent_rows_are_noted():
    frame = pd.DataFrame(
        {"estimator": list("aaabb"), "replication": [1, 2, 3, 1, 2], "estimate": [1, 2, 4, 3, 7], "truth": 0}
    )
    text = simstudy.from_estimates(frame).table("bias", reference="a").write()
    assert all(words in text for words in ("Bias, difference", "b: 1 fewer rows"))
    assert with_mcse(0.4472, 7e-18, supported_decimals([0.4472], [7e-18])) == "0.4472 (0.0000)"
