"""A value means the same in a study file, on the command line and in the study.yaml that a run writes."""

import subprocess
import sys
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from helpers import median
from hypothesis import example, given, settings
from hypothesis import strategies as st

from simstudy import InputError, Sample
from simstudy.simulating.requests import resolve
from simstudy.study.config import load_group, load_study
from simstudy.study.grammar import _parser, parse_scalar, parse_value
from simstudy.study.signature import conform, read_signature
from simstudy.study.yaml_text import dump_study

WORDS = {
    **{"-.5": -0.5, "+.5": 0.5, "1.": 1.0, "1e3": 1000.0, ".5e1": 5.0, "1_000": 1000, "01.5": 1.5},
    **{"010": 10, "-010": -10, "08": 8, "inf": float("inf"), "-Inf": float("-inf"), "nan": float("nan")},
    **{"true": True, "FALSE": False, "null": None, "'010'": "010"},
    **{text: text for text in ("1:1", "1:30.5", "0x10", "0b1", "no", "off", "Yes", "1__0", "2020-01-01", "infinity")},
}
METHODS = """
    from simstudy import Sample

    def draw(rng, value=None, flag=True, inf=0):
        return Sample({}, {"mean": 0})

    def fit(data, robust=True):
        return 0.0
"""
STUDY = "scenario: m.draw\nestimators: {fit: m.fit}\n"


def assert_same(left, right):
    """Also in type, so that 1, 1.0 and True differ and NaN equals itself."""
    assert repr(left) == repr(right)


def cells(study, name):
    return [cell.parameters[name] for cell in study.program.cells]


@pytest.mark.parametrize(("text", "expected"), WORDS.items())
def test_a_word_has_one_meaning_everywhere(write, text, expected):
    assert_same(parse_value(text), expected)
    assert_same(parse_value(f"[{text}]"), [expected])
    assert_same(parse_value(f"{text},a").values, [expected, "a"])
    assert_same(load_study(write("s.yaml", f"value: {text}"))["value"], expected)
    if expected is not None:
        assert_same(load_study(write("s.yaml", f"value:\n  {text}: 1"))["value"], {expected: 1})


def test_group_files_are_read_as_the_study_is(write):
    folder = "it's 100%25, [é] ${x}"
    listed = f"[{', '.join(WORDS)}]"
    write(f"{folder}/scenario/own.yaml", f"value: {listed}")
    write(f"{folder}/extra/own.yaml", f"# @package _global_\nvalue: {listed}")
    path = write(f"{folder}/s.yaml", "defaults: [{scenario: own}, {extra: own}, {estimators: wald}, _self_]")
    config = load_study(path)
    for section in (config, config["scenario"], load_group("scenario", "own", str(path.parent))):
        assert_same(section["value"], list(WORDS.values()))
    write(f"{folder}/scenario/own.yaml", "a: 1\na: 2")
    with pytest.raises(InputError, match=r"own\.yaml, line 2: found duplicate key a"):
        load_study(path)


def test_yamls_own_spellings_still_work(write):
    text = "a: [.inf, -.INF, .NaN, ~, !!str 1]\nb:\nc: &c {x: 1, y: 1}\nd: {<<: *c, x: 2}"
    config = load_study(write("s.yaml", text))
    assert_same(config["a"], [float("inf"), float("-inf"), float("nan"), None, "1"])
    assert (config["b"], config["d"]) == (None, {"x": 2, "y": 1})


@pytest.mark.parametrize("keys", ["a: 1, 'a': 2", "1: 1, 1: 2", "10: 1, 010: 2"])
def test_keys_that_read_alike_are_duplicates(write, keys):
    with pytest.raises(InputError, match="duplicate key"):
        load_study(write("s.yaml", f"value: {{{keys}}}"))


def test_a_plain_file_does_not_start_hydra(write):
    write("s.yaml", "value: [a, -.5, no]")
    script = "import sys, simstudy.study.config as c; c.load_study('s.yaml'); assert 'hydra' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


PIECES = st.sampled_from([*"0019._-+eEx:", "inf", "NaN", "true", "Null", "no", "on"])
UNQUOTED = st.lists(PIECES, min_size=1, max_size=5).map("".join).filter(lambda t: t != "-" and t[-1] != ":")


@settings(max_examples=300)
@given(text=UNQUOTED.filter(lambda text: text.lower().lstrip("+-") not in (".inf", ".nan")))
def test_a_file_and_the_command_line_agree(write, text):
    assert_same(load_study(write("s.yaml", f"value: {text}"))["value"], parse_value(text))
    if not text.lstrip("+-").startswith("0"):
        assert_same(parse_scalar(text), _parser().parse_override(f"key={text}").value())


AWKWARD = st.sampled_from(["${", "}", "\\", "???", "a", " ", "\n", "\x85", "'", "<<", "~", "=", "#"])
TEXTS = st.text() | UNQUOTED | st.lists(AWKWARD, max_size=4).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(value=VALUES)
@example(value=[*WORDS, *WORDS.values(), "???", "\\${a}", "${", "a\x85b", 1e-5, 1e22, dict.fromkeys([*WORDS, "<<"])])
def test_a_dumped_study_reads_back(here, value):
    (here / "s.yaml").write_text(dump_study({"value": value}), encoding="utf-8")
    assert_same(load_study(here / "s.yaml")["value"], value)


def switches(
    rng,
    default=True,
    annotated: bool | None = None,
    marked: Annotated[bool, "a mark"] = False,
    either: bool | Literal["auto", "off"] = "auto",
    listed: Literal[True, False, "auto"] = "auto",
    mapping={"on": True, "label": "a"},  # noqa: B006
    several=(True, False),
    typed: dict[str, list[bool]] | None = None,
    text="a",
    untyped=None,
):
    return Sample({}, {"mean": 0})


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        *(("default", word, word.lower() in ("yes", "on")) for word in ("yes", "No", "ON", "oFF")),
        *((name, "no", False) for name in ("annotated", "marked", "either", "listed")),
        ("either", "off", "off"),
        ("mapping", "{on: off, label: no}", {"on": False, "label": "no"}),
        ("several", "[no, yes, on]", [False, True, True]),
        ("typed", "{no: [no]}", {"no": [False]}),
        ("text", "no", "no"),
        ("untyped", "[on]", ["on"]),
    ],
)
def test_yes_and_no_are_booleans_where_one_is_expected(write, name, text, expected):
    assert_same(cells(resolve(switches, [median], overrides=[f"scenario.{name}={text}"]), name), [expected])
    written = load_study(write("s.yaml", f"value: {text}"))["value"]
    assert_same(read_signature(switches, "", ()).check(name, written, ""), expected)


def test_yes_and_no_in_every_section_of_a_file(write):
    write("m.py", METHODS)
    sections = (
        "grid: {value: [no, off], estimators.fit.robust: [yes, no]}\n"
        "cells: [{flag: yes}, {flag: no}]\n"
        "exclude: [{flag: on, value: no}]\n"
        "published: {file: p.csv, parameters: {flag: no, value: no}}\n"
        "figures: [{kind: sweep, drop_outliers: yes, x: on, where: {flag: [no], value: off}}]\n"
    )
    study = resolve(write("s.yaml", STUDY + sections))
    assert (cells(study, "flag"), cells(study, "value")) == ([True, False, False], ["off", "no", "off"])
    assert [estimator.options["robust"] for estimator in study.program.estimators.values()] == [True, False]
    assert study.settings.published.parameters == {"flag": False, "value": "no"}
    assert study.settings.figures == [
        {"kind": "sweep", "drop_outliers": True, "x": "on", "where": {"flag": [False], "value": "off"}}
    ]
    assert conform("Off", bool | None, "setting") is False


def test_a_parameter_may_be_called_inf(write):
    write("m.py", METHODS)
    assert cells(resolve(write("s.yaml", "scenario: {_target_: m.draw, inf: 2}\nestimators: [m.fit]")), "inf") == [2]


@settings(max_examples=200)
@given(
    start=st.integers(-30, 30) | st.integers(-(10**9), 10**9),
    step=st.integers(-9, 9).filter(bool),
    span=st.integers(0, 60),
    places=st.integers(1, 12),
)
@example(start=0, step=1, span=8, places=1)
@example(start=8, step=-1, span=8, places=1)
def test_a_range_has_the_values_of_exact_arithmetic(start, step, span, places):
    whole = range(start, start + (span if step > 0 else -span), step)
    ends = [f"{Decimal(number).scaleb(-places):f}" for number in (whole.start, whole.stop, step)]
    assert [round(value * 10**places) for value in parse_value(f"range({','.join(ends)})").values] == list(whole)


def test_a_range_leaves_out_its_end_in_a_study(write):
    write("m.py", METHODS)
    expected = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    path = write("s.yaml", STUDY + "grid:\n  value: range(0,0.8,0.1)")
    assert cells(resolve(path), "value") == expected
    assert cells(resolve(path, overrides=["scenario.value=range(0,-0.8,-0.1)"]), "value") == [-x for x in expected]
