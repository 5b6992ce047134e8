import re

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.report.digits import with_fixed_decimals, with_mcse

NORMAL = np.random.default_rng(1).normal(size=400)
NOISE = np.random.default_rng(2).normal(size=400) * 2e-16


def analysis(truth=0.0, se=1.0, **estimates):
    frames = [
        pd.DataFrame({"estimator": name, "replication": range(400), "estimate": values, "se": se, "truth": truth})
        for name, values in estimates.items()
    ]
    return simstudy.from_estimates(pd.concat(frames, ignore_index=True))


def cells(tables):
    return tables.tables[0].cells.iloc[0]


@pytest.mark.parametrize(
    ("value", "mcse", "decimals", "text"),
    [
        (0.51234, 0.0003, 2, "0.5123 (0.0003)"),
        (1.234e-9, 4e-11, 11, "1.23e-09 (0.04e-09)"),
        (1.234e-9, 4e-11, 2, "1.23e-09 (0.04e-09)"),
        (0.512, 0.04, 11, "0.51 (0.04)"),
        (2e-9, 0, 2, "2.000e-09 (0.000e-09)"),
        (3.21e20, 4e18, -18, "3.21e+20 (0.04e+20)"),
        (0.5, np.nan, 2, "0.50 (?)"),
    ],
)
def test_a_value_and_its_error_have_the_same_decimals(value, mcse, decimals, text):
    assert with_mcse(value, mcse, decimals) == text


def test_fixed_decimals_bound_an_error_that_they_would_hide():
    assert with_fixed_decimals(0.948, 0.003, 2) == "0.95 (<0.01)"


@pytest.mark.parametrize("truth", [0.0, 0.3])
def test_rounding_error_is_shown_as_zero(truth):
    found = analysis(truth, exact=truth + NOISE, real=truth + NORMAL, same=truth + NORMAL + NOISE)
    row = cells(found.table(["bias", "empirical_se", "mse", "se_ratio"], reference="real"))
    for column in [("exact", "Bias"), ("exact", "Empirical SE"), ("exact", "MSE"), ("same", "Bias, difference")]:
        assert re.fullmatch(r"0\.0+ \(0\.0+\)", row[column]), column
    assert row["exact", "SE ratio"] == ""
    assert not re.search(r"\de[-+]\d", repr(found))
    assert found.summary()["bias_mcse"][0] > 0


def test_tiny_quantities_are_kept():
    tiny = analysis(1e-9, 1e-10, a=1.1e-9 + 1e-10 * NORMAL)
    row = cells(tiny.table(["bias", "relative_bias", "mse"]))
    assert [float(text.split()[0]) for text in row] == pytest.approx([1e-10, 0.1, 2e-20], rel=0.2, abs=0)
    assert cells(analysis(1e12, a=1e12 + NORMAL).table("bias")).item().endswith("(0.05)")


def test_a_wild_estimate_does_not_hide_the_others():
    wild = analysis(a=np.append(NORMAL[1:] + 1, 1e18))
    assert float(cells(wild.table("median_bias")).item().split()[0]) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("truth", [np.sin(2 * np.pi), 100 * np.sin(2 * np.pi)])
def test_a_truth_of_rounding_error_is_zero(truth):
    row = analysis(truth, a=NORMAL).summary().iloc[0]
    assert np.isnan(row["relative_bias"])
    assert "a truth of 0" in row["notes"]
    assert row["size"] == row["power"]


def test_a_share_of_0_or_1_has_an_error():
    def positive(r):
        return r.share(r.se > 0)

    found = analysis(se=10.0, a=NORMAL, b=NORMAL + 0.1)
    tables = found.table(["coverage", "power", positive], reference="a")
    row = cells(tables)["b"]
    assert row[["Coverage", "positive"]].tolist() == ["1.000 (0.004)"] * 2
    assert row[["Power", "Coverage, difference"]].tolist() == ["0.000 (0.004)"] * 2
    assert "A share of 0 or 1" in tables.write()
    assert found.summary()["coverage_mcse"].tolist() == [0, 0]


def test_a_reference_adds_the_listed_differences_and_has_none_itself():
    row = cells(analysis(a=NORMAL, b=2 * NORMAL).table(["bias", "relative_precision"], reference="a"))
    assert list(row["b"].index) == ["Bias", "Gain in precision (%)", "Bias, difference"]
    assert [bool(text) for text in row] == [True, False, False, True, True, True]


def test_a_table_says_where_auto_left_the_textbook():
    found = analysis(normal=NORMAL, skewed=np.exp(NORMAL))
    (note,) = (note for note in found.table("empirical_se").tables[0].notes if "textbook" in note)
    assert note.endswith("for skewed.")
    for tables in (found.table("bias"), *(found.table("empirical_se", mcse=rule) for rule in ("normal", "robust"))):
        assert "textbook" not in tables.write()
