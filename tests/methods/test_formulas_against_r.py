"""Generated formulas against the design matrices that r_formulas/make.R stored."""

import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simstudy.methods.regression.model import RegressionModel

STORED = json.loads(lzma.decompress((Path(__file__).parent / "r_formulas" / "designs.json.xz").read_bytes()))
DATA, ROWS = pd.DataFrame(STORED["data"]), STORED["fitted_rows"]
TOLERANCE = 1e-8  # R's values are stored with 11 digits.


def rank(matrix):
    return np.linalg.matrix_rank(matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1), TOLERANCE)


@pytest.mark.parametrize("case", STORED["cases"], ids=lambda case: case["formula"])
def test_the_model_is_rs_for_old_rows_and_new(case):
    model = RegressionModel(DATA[:ROWS], case["formula"])
    np.testing.assert_allclose(model.outcome(), STORED["columns"][case["outcome"]], atol=TOLERANCE)
    ours = np.hstack([model.design.matrix(), model.design.at(model.rows_of(DATA[ROWS:])[0])])
    theirs = np.array([STORED["columns"][column] for column in case["design"]])
    assert len(set(model.design.names)) == len(ours)
    if case["rank"] < len(theirs):
        # R gives NA for the redundant columns, so only the span is common ground.
        assert rank(ours) == rank(theirs) == rank(np.vstack([ours, theirs]))
        return
    # Within an interaction, R varies the first factor fastest and we the last.
    matches = np.isclose(ours[:, None], theirs, rtol=TOLERANCE, atol=TOLERANCE).all(axis=2)
    assert len(ours) == len(theirs)
    assert matches.any(axis=0).all()
    assert matches.any(axis=1).all()
    if all(name.count("[") < 2 for name in model.design.names):
        assert matches.diagonal().all()
