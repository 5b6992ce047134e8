import io
import os
import subprocess
import sys

import pandas as pd
import pytest


def test_tables_go_to_standard_output_and_the_rest_to_standard_error(cli):
    done = cli(
        "run",
        "principal",
        "-m",
        "replications=5",
        "scenario.nace=range(0,1,0.5)",
        "output=ré sultats",
        "--format",
        "csv",
    )
    assert "nace: 0, 0.5\n" in done.stderr
    printed, stored = pd.read_csv(io.StringIO(done.stdout)), pd.read_parquet("ré sultats/summary.parquet")
    assert list(printed.columns) == list(stored.columns)
    assert printed["bias"].tolist() == pytest.approx(stored["bias"].tolist(), rel=1e-12)


@pytest.mark.parametrize("words", [["run", "principal", "scenario.n=-1"], ["run", "principle"], ["rnu"], ["run"]])
def test_a_mistake_is_short_and_starts_no_work(cli, here, words):
    done = cli(*words, status=2)
    assert 1 <= len(done.stderr.splitlines()) <= 2
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [(["--help"], {"numpy"}), (["run", "principal", "replications=2"], {"scipy.linalg", "matplotlib", "formulaic"})],
)
def test_a_command_imports_no_heavy_library_that_it_does_not_need(words, unwanted, here):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "simstudy", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported, imported & unwanted) == (0, True, set())


def test_a_redirected_table_is_utf_8_whatever_the_locale(write):
    write("t.csv", "y,ł\n1,2\n2,1\n4,5\n3,3\n")
    command = [sys.executable, "-m", "simstudy", "fit", "t.csv", "ols", "formula=y ~ ł"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert "ł" in done.stdout.decode()
