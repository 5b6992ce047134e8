"""How the reports of real data write numbers and name arms."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import style
from simstudy.methods import ordinal, principal, regression
from simstudy.methods.wording import arm_names, significant
from simstudy.report.digits import rounded
from simstudy.tables import cell_text

LONG = "household income in the year before the programme began, in dollars"


@pytest.fixture
def frame():
    data = pd.DataFrame(principal.principal(np.random.default_rng(0), n_covariates=2, complier_slope=1).data)
    return data.assign(
        dollars=-20_000 * data["y"],
        arm=data["z"].map({0: "usual care", 1: "coaching"}),
        rating=pd.qcut(data["y"], 4, labels=False),
        income=25_000 * (1 + pd.qcut(data["x"], 4, labels=False)),
        **{LONG: data["x2"]},
    )


def page_text(fitted, path):
    page = fitted.report(path / "fit.html").read_text()
    return re.sub(r"(?s)<(style|svg).*?</\1>|<[^>]*>", " ", page) + fitted.write()


def words(figure):
    figure.draw_without_rendering()
    return " ".join(
        text.get_text().replace("\n", " ") for text in figure.findobj(lambda part: hasattr(part, "get_text"))
    )


def trial_parts(frame, covariates, **arms):
    fit = principal.wald(frame, covariates=covariates)
    trials = fit.read()
    trials.arms |= arms
    fit.read = lambda: trials
    return [part for section in fit.sections(0.95)[:3] for part in section.build()]


@pytest.mark.parametrize(
    ("value", "text"),
    [(-5326.7, "-5327"), (999.7, "1000"), (0.012345, "0.0123"), (-0.0, "0"), (2.5e10, "25000000000"), (np.inf, "inf")],
)
def test_numbers_in_sentences(value, text):
    assert significant(value) == text


def test_billions_in_tables():
    assert (rounded(-5.33e9, 0), cell_text(5.33e10)) == ("-5330000000", "53300000000")


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["wald", "er_sensitivity", "pi_sensitivity"], {"outcome": "dollars", "covariates": ["x"]}),
        ("tree", {"formula": "dollars ~ x + z"}),
        ("linear_by_linear", {"row": "income", "column": "rating"}),
    ],
)
def test_no_dollars_have_an_exponent_and_no_p_value_is_zero(frame, tmp_path, names, options):
    text = page_text(simstudy.fit(frame, names, **options), tmp_path)
    assert not re.findall(r"\de\+\d+|\s-?0\.000+\s", text)


def test_codes_and_answers_follow_their_column():
    found = [arm_names("arm", labels, ("a", "b")) for labels in ((0, 1), (False, True), (1, 2), ("no", "Yes"))]
    assert found == [("a", "b"), ("a", "b"), ("arm = 1", "arm = 2"), ("arm = no", "arm = Yes")]


def test_a_trials_report_names_its_arms(frame):
    parts = trial_parts(frame, ["x"], assigned=("placebo", "drug"), received=("placebo", "drug"))
    assert parts[0].columns.tolist() == ["assigned to", "received drug", "received placebo"]
    assert parts[0].iloc[0].tolist() == ["drug", frame["s"].sum(), (frame["z"] - frame["s"]).sum()]
    drawn = " ".join(words(part) for part in parts if isinstance(part, style.Figure))
    assert "assigned drug, received placebo" in drawn
    assert "Compliers in drug less placebo" in drawn
    assert trial_parts(frame, ["x"])[0]["assigned to"].tolist() == ["treatment", "control"]


def test_figures_name_arms(frame):
    matched = regression.ps_matching(frame, "y", "arm", ["x"], treated=["coaching"])
    rated = ordinal.cumulative_link(frame, "rating ~ arm + x", "arm", treated=["coaching"])
    figures = [
        *map(matched.plot, ("overlap", "balance", "outcome")),
        *map(rated.plot, ("predictive_check", "categories", "people", "people_by_category", "covariate_grid")),
    ]
    for text in map(words, figures):
        assert "coaching" in text
        assert "usual care" in text
        assert not re.search("(?i)treated|control", text)


@pytest.mark.parametrize("count", [0, 25])
def test_tick_labels_do_not_overlap(frame, count):
    more = pd.DataFrame(np.random.default_rng(0).normal(size=(len(frame), count))).add_prefix("covariate ")
    frame, names = frame.join(more), [LONG, *more.columns]
    weighted = regression.ps_weighting(frame, "dollars", "z", names)
    figures = [part for part in trial_parts(frame, names) if isinstance(part, style.Figure)]
    for figure in (*figures, weighted.plot("balance"), weighted.plot("outcome")):
        with style.look():
            figure.draw_without_rendering()
            for ax in figure.axes:
                for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
                    boxes = [label.get_window_extent() for label in labels if label.get_text()]
                    assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))
