"""Other programs read NaN as a number, so what is missing is stored as null."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from helpers import run

import simstudy
from simstudy import Estimate, FitError
from simstudy.store.parquet import NUMBERS


def fragile(data):
    if data["y"][0] > 0.5:
        raise FitError("too high")
    return Estimate(data["y"].mean(), lower=-np.inf, upper=1.0)


def test_missing_numbers_are_null_and_infinities_stay(here):
    results = run(estimators=[fragile], output="out")
    estimates, summary = (pq.read_table(f"out/{name}.parquet") for name in ("estimates", "summary"))
    for column in (*estimates.columns, *summary.columns):
        assert not (pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py())
    failed = results.summary()["failures"].item()
    assert 0 < failed < 30
    assert (estimates["estimate"].null_count, estimates["se"].null_count) == (failed, 30)
    assert estimates["lower"].drop_null().to_pylist() == [-np.inf] * (30 - failed)
    assert summary["mean_se"].null_count == 1


def test_files_that_hold_nan_still_read(here):
    results = run(estimators=[fragile], output="out")
    estimates, summary = results.estimates, results.summary(level=0.9)
    table = pq.read_table("out/estimates.parquet")
    for name in NUMBERS:
        table = table.set_column(table.column_names.index(name), name, table[name].fill_null(np.nan))
    pq.write_table(table, "out/estimates.parquet")
    old = simstudy.load("out")
    pd.testing.assert_frame_equal(old.summary(level=0.9), summary, check_exact=True)
    pd.testing.assert_frame_equal(old.estimates, estimates, check_exact=True)
