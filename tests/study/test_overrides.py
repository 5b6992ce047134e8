import functools
import math
from typing import Annotated, Literal

import numpy as np
import pytest
from annotated_types import Gt
from helpers import median, normal_mean, t_interval
from scipy import stats

from simstudy import InputError, Sample
from simstudy.simulating.requests import resolve


def study(*words):
    return resolve("principal", overrides=words)


def anything(rng, value=None, other: Annotated[int, Gt(0)] = 1, kind: Literal["a", "b"] = "a"):
    return Sample({}, {"mean": 0})


def values_of(word):
    return [cell.parameters["value"] for cell in resolve(anything, [median], overrides=[word]).program.cells]


def test_the_bundled_studies():
    design = study().design
    assert (len(design.cells), list(design.estimator_keys)) == (36, ["er_joint", "pi_weighting"])
    assert (design.estimands, design.replications, design.fixed["n"]) == (["cace"], 1000, 500)
    assert set(design.cell_keys) < set(resolve("stuart_jo").design.cell_keys)


def test_a_value_replaces_an_axis_and_a_list_makes_one():
    swept = study("scenario.nace=0.25", "+scenario.n=100,200", "scenario.odds_ratio=range(0.1,1,0.2)")
    assert swept.axes["odds_ratio"] == [0.1, 0.3, 0.5, 0.7, 0.9]
    assert (swept.design.fixed["nace"], len(swept.design.cells)) == (0.25, 2 * 5 * 3 * 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2.5,true,null,abc", [1, 2.5, True, None, "abc"]),
        ("[1,2]", [[1, 2]]),
        ("[1,2],[3]", [[1, 2], [3]]),
        ("{a: 1, b: [2]},{a: 2}", [{"a": 1, "b": [2]}, {"a": 2}]),
        ("y ~ bs(x, 3) + âge", ["y ~ bs(x, 3) + âge"]),
        ("données (1).csv,größe.csv", ["données (1).csv", "größe.csv"]),
        ("[âge,weight (kg)]", [["âge", "weight (kg)"]]),
        ("'a,b'", ["a,b"]),
        ("a=b", ["a=b"]),
        ("range(3),10", [0, 1, 2, 10]),
    ],
)
def test_values(text, expected):
    assert values_of(f"scenario.value={text}") == expected


def annotated_label(rng, lab: str):
    return Sample({}, {"mean": 0})


def defaulted_label(rng, lab="a"):
    return Sample({}, {"mean": 0})


@pytest.mark.parametrize("function", [annotated_label, defaulted_label])
def test_labels_that_are_one_number_must_be_quoted(function):
    with pytest.raises(InputError, match=r"scenario\.lab has the number 1\.1 twice.*quote them"):
        resolve(function, [median], overrides=["scenario.lab=1.1,1.10"])
    with pytest.raises(InputError, match=r"estimators\.own\.lab has the number 1 twice"):
        resolve(anything, {"own": function}, overrides=["estimators.own.lab=1,01"])
    quoted = resolve(function, [median], overrides=["scenario.lab='1.1','1.10'"])
    assert quoted.design.cells == [{"lab": "1.1"}, {"lab": "1.10"}]


def test_a_repeated_number_makes_one_cell_and_says_so():
    with pytest.warns(UserWarning, match=r"scenario\.value has the number 1 twice"):
        assert values_of("scenario.value=1,1.0,1e0") == [1]


def test_estimator_options_make_labelled_variants():
    estimators = study("estimators=[er_joint]", "estimators.er_joint.starts=1,3").program.estimators
    assert {label: found.options["starts"] for label, found in estimators.items()} == {
        "er_joint(starts=1)": 1,
        "er_joint(starts=3)": 3,
    }


def test_explicit_cells_and_exclusions():
    design = resolve(
        normal_mean,
        [t_interval],
        cells=[{"n": 10, "sd": 2}, {"n": 50}],
        grid={"mean": [0, 1]},
        exclude=[{"n": 50, "mean": 1.0}],
    ).design
    assert [tuple(cell.values()) for cell in design.cells] == [(10, 2, 0), (10, 2, 1), (50, 1, 0)]


def test_an_override_replaces_the_value_in_explicit_cells():
    design = resolve(normal_mean, [t_interval], cells=[{"n": 10}, {"n": 50}], overrides=["scenario.n=7"]).design
    assert (design.fixed["n"], len(design.cells)) == (7, 1)


def test_a_partial_gives_options():
    estimator = functools.partial(lambda data, trim: 0, trim=0.1)
    assert resolve(normal_mean, {"a": estimator}).program.estimators["a"].options == {"trim": 0.1}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scenario.n=-5", "scenario.n must be greater than 0, not -5"),
        ("scenario.n=100,2.5", "scenario.n must be a whole number"),
        ("scenario.n=[100,200]", "Only grid: sweeps"),
        ("scenario.odds_ratio=0", "scenario.odds_ratio must be greater than 0"),
        ("scenario.cace=inf", "must be finite"),
        ("scenario.cace=nan", "must be a number"),
        ("scenario.bimodal=maybe", "true or false"),
        ("scenario.odds_raito=1", "Did you mean 'scenario.odds_ratio'"),
        ("scenaro.n=1", "Did you mean 'scenario.n'"),
        ("nace=1", "Did you mean 'scenario.nace'"),
        ("replicatons=5", "Did you mean 'replications'"),
        ("replications=0", "at least 1"),
        ("replications=1e12", "at most 100,000,000"),
        ("seed=1,2", "takes one value"),
        ("seed=1 seed=2", "given twice"),
        ("level=95", "less than 1"),
        ("workers=0", "at least 1"),
        ("estimators=[er_jiont]", "Did you mean 'er_joint'"),
        ("estimators=[er_joint,er_joint]", "Two estimators are named"),
        ("estimators=[]", "no estimators"),
        ("estimators.er_joint.covariate=[x]", "Did you mean 'estimators.er_joint.covariates'"),
        ("estimators=[pi_weighting] estimators.er_joint.starts=2", "no estimator 'er_joint'"),
        ("common_random_numbers=[nase]", "Did you mean 'nace'"),
        ("exclude=[{nase:0}]", "Did you mean 'scenario.nace'"),
        ("scenario.nace=range(0,1e9)", "the limit is 100,000"),
        ("scenario.nace=range(1000) scenario.cace=range(1000)", "the limit is 100,000"),
        ("scenario.nace=range(1,0)", "has no values"),
        ("scenario.nace=range(0,1,0)", "step of 0"),
        ("scenario.nace=range(0,", "Cannot read"),
        ("shard=0/3", "from 1 to N"),
        ("backend=dask", "backend.address"),
        ("backend.adress=x", "Did you mean 'address'"),
        ("oops", "Expected key=value"),
    ],
)
def test_a_mistake_names_its_cause(words, message):
    with pytest.raises(InputError, match=message):
        study(*words.split())


def test_a_users_annotations_are_checked_too():
    with pytest.raises(InputError, match="Choose from: a, b"):
        resolve(anything, [median], parameters={"kind": "z"})
    assert type(resolve(anything, [median], parameters={"other": 1e3}).program.cells[0].parameters["other"]) is int


def test_a_huge_grid_is_refused_before_it_is_expanded():
    with pytest.raises(InputError, match="the limit"):
        resolve(normal_mean, [median], grid={"n": range(10**12)})


def test_functions_of_one_name_are_different_values():
    draws = [stats.norm(0).rvs, stats.norm(9).rvs, np.log, math.log, lambda: 1, lambda: 2]
    assert len({cell["value"] for cell in resolve(anything, [median], grid={"value": draws}).design.cells}) == 6


def test_a_range_through_zero_has_an_exact_zero():
    assert values_of("scenario.value=range(-0.3,0.15,0.1)") == [-0.3, -0.2, -0.1, 0, 0.1]
    assert resolve(anything, [median], grid={"value": np.arange(-0.9, 0.4, 0.3)}).axes["value"] == [
        -0.9,
        -0.6,
        -0.3,
        0,
        0.3,
    ]
    assert values_of("scenario.value=1e-20,0.5,1.0") == [1e-20, 0.5, 1]


def test_the_order_of_a_mapping_tells_stored_rows_apart_but_not_streams():
    one, other = (
        resolve(anything, [median], parameters={"value": value}) for value in ({"a": 1, "b": 2}, {"b": 2, "a": 1})
    )
    assert one.design.cell_keys != other.design.cell_keys
    assert one.program.cells[0].stream == other.program.cells[0].stream


def test_an_exclusion_that_matches_nothing_is_reported():
    with pytest.warns(UserWarning, match="matches no cell"):
        study("exclude=[{nace:7}]")
