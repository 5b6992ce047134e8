import io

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
