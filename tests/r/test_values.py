"""Values cross between Python and R unchanged."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy import InputError
from simstudy.r.script import close_idle_sessions

pytestmark = pytest.mark.r

RNG = np.random.default_rng(1)
SOURCE = """
echo <- function(value) list(data = value)
make <- function(code) list(data = eval(str2lang(code)))
equals <- function(data, code) as.numeric(identical(data, eval(str2lang(code))))
"""


@pytest.fixture(scope="module")
def r(tmp_path_factory):
    file = tmp_path_factory.mktemp("r") / "values.R"
    file.write_text(SOURCE, encoding="utf-8")
    yield {name: simstudy.from_r(file, name) for name in ("echo", "make", "equals")}
    close_idle_sessions()


def assert_same(left, right):
    assert type(left) is type(right)
    if isinstance(left, pd.DataFrame):
        pd.testing.assert_frame_equal(left, right, check_exact=True)
    elif isinstance(left, pd.Series | pd.api.extensions.ExtensionArray):
        pd.testing.assert_series_equal(pd.Series(left), pd.Series(right), check_exact=True)
    elif isinstance(left, np.ndarray):
        np.testing.assert_array_equal(left, right, strict=True)
    elif isinstance(left, dict | list):
        assert len(left) == len(right)
        for key in left if isinstance(left, dict) else range(len(left)):
            assert_same(left[key], right[key])
    else:
        assert left == right


PAIRS = [
    ("c(0.1, -Inf, 1e-310)", np.array([0.1, -np.inf, 1e-310])),
    ("c(1L, -2147483647L)", np.array([1, -2147483647])),
    ("c(1L, NA)", pd.array([1, None], "Int64")),
    ("c(TRUE, FALSE)", np.array([True, False])),
    ("c(TRUE, NA)", pd.array([True, None], "boolean")),
    ("c('naïve', '日本語', '😀', 'NA', '', NA)", np.array(["naïve", "日本語", "😀", "NA", "", None], object)),
    ("factor(c('b', NA, 'a'), c('b', 'z', 'a'))", pd.Categorical(["b", None, "a"], ["b", "z", "a"])),
    ("ordered(c('lo', 'hi'), c('lo', 'hi'))", pd.Categorical(["lo", "hi"], ["lo", "hi"], ordered=True)),
    ("as.Date(c('1969-07-20', NA))", np.array(["1969-07-20", "NaT"], "M8[D]")),
    (
        "as.POSIXct(c('2020-06-01 12:30:01.5', NA), tz = 'Europe/Paris')",
        pd.DatetimeIndex(["2020-06-01 12:30:01.5", None], tz="Europe/Paris").array,
    ),
    ("matrix(as.numeric(1:6), 2)", np.array([[1.0, 3, 5], [2, 4, 6]])),
    ("array(1:8, c(2, 2, 2))", np.arange(1, 9).reshape(2, 2, 2, order="F")),
    ("c(a = 1, b = 2)", pd.Series([1.0, 2.0], ["a", "b"])),
    ("numeric(0)", np.zeros(0)),
    (
        "list(n = 3L, label = 'é', inner = list(TRUE, c(1, 2), NULL))",
        {"n": 3, "label": "é", "inner": [True, np.array([1.0, 2.0]), None]},
    ),
    (
        "data.frame(`a b` = c(1.5, NA), n = c(NA, 2L), g = factor(c('y', 'x'), c('y', 'x')), "
        "t = c('ü', NA), check.names = FALSE)",
        pd.DataFrame(
            {
                "a b": pd.array([1.5, None]),
                "n": pd.array([None, 2]),
                "g": pd.Categorical(["y", "x"], ["y", "x"]),
                "t": ["ü", None],
            }
        ),
    ),
    ("data.frame(x = 1:2, row.names = c('p', 'q'))", pd.DataFrame({"x": [1, 2]}, ["p", "q"])),
    ("data.frame(x = numeric(0))", pd.DataFrame({"x": np.zeros(0)})),
]


@pytest.mark.parametrize(("code", "value"), PAIRS, ids=[code for code, _ in PAIRS])
def test_a_value_is_the_same_in_both_languages(r, code, value):
    assert r["equals"](value, code=code) == 1
    from_r = r["make"](RNG, code=code).data
    assert r["equals"](from_r, code=code) == 1
    assert_same(from_r, value.astype({"a b": float}) if "a b" in code else value)


@given(st.lists(st.integers(0, 2**64 - 1), min_size=2, max_size=30))
def test_doubles_keep_every_bit(r, bits):
    doubles = np.array(bits, np.uint64).view(float)
    assert r["echo"](RNG, value=doubles).data.view(np.uint64).tolist() == bits


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=2, max_size=5))
def test_any_text_comes_back(r, texts):
    assert r["echo"](RNG, value=texts).data.tolist() == texts


def test_a_dict_of_equally_long_arrays_is_a_data_frame(r):
    columns = {"x": np.array([1.0, 2.0]), "day": [datetime.date(2020, 1, 2), None], "z": [True, False]}
    assert (
        r["equals"](columns, code="data.frame(x = c(1, 2), day = as.Date(c('2020-01-02', NA)), z = c(TRUE, FALSE))")
        == 1
    )
    assert r["equals"]({"x": np.eye(2), "y": np.ones(2)}, code="list(x = diag(2), y = c(1, 1))") == 1


def test_whole_numbers_beyond_r_are_doubles_or_are_refused(r):
    assert r["equals"](np.array([2**31, -(2**31)]), code="c(2^31, -2^31)") == 1
    with pytest.raises(InputError, match="cannot hold the whole number"):
        r["equals"](np.array([2**53 + 1, 0]), code="0")
    with pytest.raises(InputError, match="R has nothing like a range_iterator"):
        r["equals"](iter(range(3)), code="0")


def test_a_matrix_in_a_data_frame_becomes_columns(r):
    frame = r["make"](
        RNG, code="{d <- data.frame(y = 1:2); d$x <- matrix(c(1, 2, 3, 4), 2); d$s <- scale(c(0, 2)); d}"
    ).data
    assert frame.to_dict("list") == {
        "y": [1, 2],
        "x.1": [1, 2],
        "x.2": [3, 4],
        "s": pytest.approx([-(0.5**0.5), 0.5**0.5]),
    }
