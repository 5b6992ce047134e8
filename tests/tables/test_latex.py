import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import simstudy


@pytest.fixture(scope="module")
def large():
    levels = {
        "sample_size": [50, 100, 200, 400, 800],
        "errors": ["normal", "a mixture of two normal distributions, of which one is far wider", "t"],
        "effect": np.arange(6) / 10,
        "estimator": ["ols", "Weighted least squares with a long name & 100% robust errors", "median"],
        "replication": range(12),
    }
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    frame = frame.assign(estimate=np.random.default_rng(0).normal(size=len(frame)), se=1.0, truth=0)
    return simstudy.from_estimates(frame, by=list(levels)[:3])


def test_the_parts_of_a_large_table_hold_each_cell_once_and_name_their_rows(large):
    tables = large.table()
    parts = re.findall(r"\\midrule\n(.*?)\\bottomrule", tables.write("latex"), re.DOTALL)
    assert len(parts) > 3
    assert all(re.match(r"\d+ & \S.* & 0", part) for part in parts)
    number = r"\d\.\d+ \(\d\.\d+\)"
    assert sorted(re.findall(number, "".join(parts))) == sorted(re.findall(number, tables.write()))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(("options", "packages"), [("10pt", ""), ("12pt", ""), ("twocolumn", ",graphicx")])
def test_wide_and_long_tables_stay_on_the_page(large, tmp_path, options, packages):
    tables = [
        large.table(),
        large.table("bias", rows="estimator", columns=["sample_size", "effect"]),
        large.table(["model_se_error", "coverage"], reference="ols", columns="measure"),
    ]
    body = "\n".join(table.write("latex") for table in tables)
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs{packages}}}"
    (tmp_path / "t.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-800:]
    assert not re.findall(r"Overfull.*", done.stdout)
