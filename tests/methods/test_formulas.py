import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import simstudy
from simstudy import FitError, InputError
from simstudy.methods.formulas import design, parsing
from simstudy.methods.numerics.distinct import distinct_rows
from simstudy.methods.regression import ols
from simstudy.methods.regression.model import RegressionModel

PIECES = [
    "a",
    "b",
    "x",
    "a*b",
    "a:x",
    "b:x",
    "a*b*x",
    "C(k)",
    "np.log(w)",
    "I(w**2):a",
    "poly(w, 2)",
    "`my v`",
    "scale(`my v`):b",
]


def frame(n=200, seed=0):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=n) for name in ("y", "x", "my v")}
    labels = {"a": rng.choice(["p", "q", "r"], n), "b": rng.choice(["left", "right"], n)}
    return pd.DataFrame(columns | labels | {"w": rng.uniform(1, 5, n), "k": rng.integers(9, 12, n)})


# Beside another interaction, R codes a bare a:b unlike formulaic, and the stored R matrices test that.
@example(["a:b"], "")
@example(["a:b"], " - 1")
@example(["a", "a:b"], "")
@example(["b", "a:b", "x"], " - 1")
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4, unique=True), st.sampled_from(["", " - 1"]))
def test_the_design_is_formulaics_for_old_rows_and_new(pieces, intercept):
    formula, old, new = "y ~ " + " + ".join(pieces) + intercept, frame(), frame(3, 1)
    matrix = formulaic.model_matrix(formula, old).rhs
    if np.linalg.matrix_rank(matrix) < matrix.shape[1]:
        with pytest.raises(FitError, match="collinear"):
            ols(old, formula)
        return
    fit, coefficients = ols(old, formula), np.linalg.lstsq(matrix, old["y"])[0]
    names = [name.replace("[T.", "[") for name in matrix.columns]
    assert [fit[name].value for name in names] == pytest.approx(coefficients, abs=1e-8)
    assert fit.predict(new).to_numpy() == pytest.approx(matrix.model_spec.get_model_matrix(new) @ coefficients)


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0.1, -2.5, 1e300])), min_size=1, max_size=60))
def test_distinct_rows(rows):
    first, numbers = distinct_rows(list(zip(*rows, strict=True)))
    assert [rows[i] for i in first] == list(dict.fromkeys(rows))
    assert [rows[first[number]] for number in numbers] == rows


def test_labels_merge_across_case_and_the_baseline_can_be_chosen():
    data = frame()
    untidy = data.assign(a=np.where(data.index % 7, data["a"], " " + data["a"].str.upper() + ".")).rename(
        columns={"x": "X"}
    )
    assert ols(untidy, "y ~ a + x") == ols(data, "y ~ a + x")
    other = ols(data, "y ~ C(a, 'Q')")
    assert other["C(a, 'Q')[p]"].value == pytest.approx(-ols(data, "y ~ a")["a[q]"].value)
    assert other.predict(data[data["a"] == "r"].head(1)).item() == pytest.approx(data.loc[data["a"] == "r", "y"].mean())


@pytest.mark.parametrize("form", ["({})", "{}-", "{}%", "${}"])
def test_numbers_in_a_form_that_is_not_read_never_become_categories(form):
    data = frame()
    with pytest.raises(InputError, match="holds numbers, and also"):
        ols(data.assign(w=data["w"].round(1).map(form.format)), "y ~ w")


def test_a_dot_is_every_other_column_and_a_column_may_have_a_transforms_name():
    data = frame()[["y", "x", "w"]].rename(columns={"w": "exp"})
    assert ols(data, "y ~ .") == ols(data, "y ~ x + exp")
    assert ols(data, "y ~ I(exp**2)").keys() >= {"I(exp ** 2)"}


def test_missing_rows_are_dropped_and_counted_only_in_the_columns_used():
    data = frame()
    data.loc[:4, "my v"], data.loc[3:6, "a"], data.loc[:50, "w"] = np.nan, None, np.nan
    for fit in (ols(data, "y ~ `my v` + a"), simstudy.fit(data, "ols", formula="y ~ `my v` + A")):
        assert any(note.startswith("Dropped 7 of 200 rows") for note in fit.notes)
    assert ols(data, "y ~ `my v` + a") == ols(data[7:], "y ~ `my v` + a")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx", "no column 'xx'"),
        ("x + w", "one outcome on the left"),
        ("y ~ x w", "Missing operator"),
        ("y ~ x + (1 | a)", "random_intercept"),
        ("y ~ . - xx", "no column 'xx'"),
        ("y ~ x - log(ww)", "no column 'ww'"),
        ("y ~ x + offset(w)", "y - w ~ x"),
        ("cbind(y, w) ~ x", "one outcome"),
        ("y ~ w + x > 0", r"w \+ I\(x > 0\)"),
        ("y ~ a %in% c('p', 'q')", r"write I\(a %in%"),
        ("y ~ I(a == 'pp')", "no row has"),
        ("y ~ I(a > 'p')", "no order"),
        ("y ~ I(k == c(9, 10))", "%in%"),
        ("y ~ I(log(x) > 0)", "undefined in"),
        ("y ~ factor(log(x))", "undefined in"),
        ("y ~ as.numeric(a)", "not numbers"),
        ("y ~ factor(a, levels=c('p', 'q'))", "leaves out 'r'"),
        ("y ~ relevel(factor(k), ref=10)", "ref='10'"),
        ("y ~ C(a, contr.sum)", "treatment coding"),
        ("y ~ ifelse(is.na(x), 0, x)", "dropped first"),
        ("y ~ poly(k, 3)", "distinct values"),
        ("y ~ poly(x, w)", "two variables"),
        ("y ~ log(w)^2", r"write I\(log\(w\)\*\*2\)"),
        ("y ~ x / 2", r"inside I\(\)"),
        ("y ~ I(x[1])", "beforehand"),
        ("y ~ lg(w)", "'lg' is not defined"),
        ("y ~ log(x)", "infinite or undefined in"),
        ("y ~ x + I(2 * x)", "collinear"),
        ("y ~ x + y", "both sides"),
        ("y ~ mo(k)", "cumulative link"),
        ("y ~ C(x):C(w)", "limit is 1,000"),
        ("a ~ x", "numbers"),
        ("y ~ x + x^2", r"write I\(x\*\*2\)"),
        ("y ~ day", "dates"),
        ("y ~ typed", "dates"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises((InputError, FitError), match=message):
        ols(
            frame().assign(day=pd.date_range("2020", periods=200), typed=lambda f: f.day.dt.strftime("%d.%m.%Y")),
            formula,
        )


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("flag * x", ["flag", "x", "flag:x"]),
        ("flag:x", ["flag[False]:x", "flag[True]:x"]),
        ("b + x %in% b", ["b[right]", "b[left]:x", "b[right]:x"]),
        ("I(x^2) + I(x**2) + {w+1}", ["I(x ** 2)", "w + 1"]),
        ("Q('my v') + np.log(w) + I(x-x.mean())", ["Q('my v')", "np.log(w)", "I(x - x.mean())"]),
        ('C(b, Treatment("right")) + C(flag)', ["C(b, Treatment('right'))[left]", "C(flag)[1]"]),
        ("I(a.isin(['p'])) + np.where(x > 0, w, 0)", ["I(a.isin(['p']))", "np.where(x > 0, w, 0)"]),
        (". - A - b - `my v` - K - flag", ["x", "w"]),
    ],
)
def test_coefficient_names(terms, names):
    assert RegressionModel(frame().assign(flag=lambda f: f.k > 9), f"y ~ {terms}").design.names == ["Intercept", *names]


def test_a_change_score_is_the_difference():
    data = frame()
    assert ols(data, "y - w ~ b") == ols(data.assign(y=data["y"] - data["w"]), "y ~ b")


@pytest.mark.parametrize("terms", ["cr(x, df=4)", "0 + cr(x, df=4)", "b * cr(x, df=4)"])
def test_a_cubic_regression_spline_spans_rs_natural_spline(terms):
    natural = terms.replace("0 + ", "").replace("cr(x, df=4)", "ns(x, df=3)")
    one, other = (ols(frame(), f"y ~ {text}").predict(frame(9, 1)).to_numpy() for text in (terms, natural))
    assert one == pytest.approx(other)


def test_new_rows_that_have_no_honest_prediction_are_refused():
    with pytest.raises(InputError, match="depends on the other rows"):
        ols(frame(), "y ~ I(x - x.mean())").predict(frame(5))
    with pytest.raises(InputError, match="depends on the other rows"):
        ols(frame().sort_values("x").iloc[np.r_[0, 2:200, 1]], "y ~ I(x > median(x))").predict(frame(5))
    with pytest.raises(InputError, match="'z' is not one of the values of a"):
        ols(frame(), "y ~ a").predict({"a": ["z"]})


def test_a_formula_is_parsed_once():
    before = parsing._parse.cache_info().misses, design.codings.cache_info().misses
    for seed in range(5):
        ols(frame(seed=seed), "y ~ w:b + a:k + x:w")
    assert (parsing._parse.cache_info().misses, design.codings.cache_info().misses) == (before[0] + 1, before[1] + 1)
