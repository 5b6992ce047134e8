import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf

import simstudy
from simstudy import Estimate, Fit, InputError, Section
from simstudy.methods.principal import calibrate, calibrated, er_joint, principal, wald

EXAMPLES = Path(__file__).parents[2] / "examples"
ROLES = {"outcome": "Score (6 mo)", "assigned": "arm", "received": "took"}
WORDS = [f"{key}={name}" for key, name in ROLES.items()]


@pytest.fixture
def frame():
    data = principal(np.random.default_rng(0), n=400, n_covariates=2, complier_slope=0.5, never_taker_slope=0.5).data
    return pd.DataFrame(data).set_axis([*ROLES.values(), "âge", "base"], axis="columns")


def difference(data, outcome, assigned):
    treated, control = (data[outcome][data[assigned] == arm] for arm in (1, 0))
    return Estimate(treated.mean() - control.mean(), se=np.hypot(treated.sem(), control.sem()))


def test_the_command_prints_unrounded_rows_and_counts_what_it_dropped(cli, frame):
    saved = frame.assign(arm=frame["arm"].map({1: "Offer", 0: "wait list"}), took=frame["took"] == 1, unused=np.nan)
    saved.loc[:2, "âge"] = np.nan
    saved.to_csv("t.csv", sep=";", decimal=",", index=False)
    done = cli(
        "fit",
        "t.csv",
        "er_joint",
        "wald",
        *WORDS,
        "covariates=Âge,base",
        "treated=offer",
        "shared_slopes=true",
        "--format",
        "csv",
    )
    rows = pd.read_csv(io.StringIO(done.stdout)).set_index(["estimator", "estimand"])
    assert list(rows.columns) == ["estimate", "se", "lower", "upper", "p_value"]
    assert list(rows.loc["er_joint"].index) == ["cace", "nace", "alpha_c", "alpha_n", "loglik"]
    joint = er_joint(frame[3:], **ROLES, covariates=["âge", "base"], shared_slopes=True)["cace"]
    assert rows.loc["er_joint", "cace"].tolist()[:3] == pytest.approx(
        [joint.value, joint.se, joint.value - 1.959964 * joint.se]
    )
    assert rows.loc["wald", "cace"]["lower"] == pytest.approx(
        wald(frame[3:], **ROLES, covariates=["âge", "base"])["cace"].lower
    )
    assert all(
        words in done.stderr for words in ("Dropped 3 of 400 rows", "Normal outcome; two strata", "In arm, Offer is 1")
    )


def test_several_covariate_sets_are_laid_out_as_table_5(cli, frame):
    frame.to_csv("t.csv", index=False)
    lines = cli(
        "fit", "t.csv", "pi_weighting", "er_joint", *WORDS, "covariates=[],[âge],[âge,base]"
    ).stdout.splitlines()
    assert lines[1].split() == ["covariates", *["cace", "nace", "alpha_c", "alpha_n"] * 2, "loglik"]
    assert [re.split(r"\s{2,}", line)[0] for line in lines[3:6]] == ["none", "âge", "âge, base"]


def test_the_vitamin_a_counts_give_the_published_bounds():
    rows = simstudy.fit(
        EXAMPLES / "vitamin_a.csv",
        ["balke_pearl", "wald", "er_joint"],
        outcome="survived",
        assigned="assigned",
        received="received",
        weights="count",
    ).estimates
    assert rows["estimate"][:2].round(4).tolist() == [-0.1946, 0.0054]
    assert rows.query("estimand == 'cace'")["estimate"].tolist() == pytest.approx([0.00322803863] * 2)


def test_spss_files_with_labels(frame, here):
    frame = frame.set_axis(["y", "z", "s", "x", "base"], axis="columns").assign(site=np.arange(400) % 3 + 1.0)
    labels = {"z": {0: "control", 1: "offered"}, "site": {1: "north", 2: "south", 3: "east"}}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels)
    found = simstudy.fit("t.sav", "wald", covariates=["x", "site"]).estimates
    pd.testing.assert_frame_equal(
        found, simstudy.fit(frame, "wald", covariates=["x", "site"], categorical="site").estimates
    )
    assert found["estimate"][0] != simstudy.fit(frame, "wald", covariates=["x", "site"]).estimates["estimate"][0]


def test_a_users_estimator_gets_coded_arms_counts_and_clusters(frame):
    roles = {"outcome": "y", "assigned": "arm"}
    frame = frame.assign(y=frame[ROLES["outcome"]], site=np.arange(400) // 8, count=2)
    frame["y"] += frame["site"] % 5 * frame["arm"]
    plain = simstudy.fit(frame.assign(arm=frame["arm"].map({1: "YES", 0: "no"})), difference, **roles).estimates
    assert plain["estimate"][0] == difference(frame, **roles).value
    assert simstudy.fit(frame, difference, **roles, weights="count").estimates["se"][0] == pytest.approx(
        plain["se"][0] / 2**0.5, rel=0.01
    )
    clustered = simstudy.fit(frame, difference, **roles, cluster="site")
    sandwich = smf.ols("y ~ arm", frame).fit(cov_type="cluster", cov_kwds={"groups": frame["site"]}).bse["arm"]
    assert clustered.estimates["se"][0] == pytest.approx(sandwich, rel=0.1)
    assert "1,000 resamples of clusters" in clustered.notes[-1]


@pytest.mark.slow
def test_the_bootstrap_is_near_the_sandwich_and_the_same_on_any_number_of_workers(frame):
    options = ROLES | {"covariates": ["âge", "base"]}
    sandwich = simstudy.fit(frame, "pi_weighting", **options).estimates
    one, two = (simstudy.fit(frame, "pi_weighting", **options, bootstrap=600, workers=n).estimates for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)
    assert one["estimate"].equals(sandwich["estimate"])
    assert one["se"][:2].tolist() == pytest.approx(sandwich["se"][:2].tolist(), rel=0.12)


def test_one_failed_estimator_does_not_cost_the_others(cli, frame):
    frame.to_csv("t.csv", index=False)
    assert re.search(
        r"(?s)wald +cace.*balke_pearl failed: .*two values",
        cli("fit", "t.csv", "wald", "balke_pearl", *WORDS, status=1).stdout,
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"covariate": ["base"]}, "Did you mean 'covariates'"),
        ({}, {"covariates": ["bse"]}, "Did you mean 'base'"),
        ({}, {"covariates": ["arm"]}, "another role"),
        ({}, {"outcome": None}, "Say which column is outcome="),
        ({}, {"weights": "base"}, "Sampling weights are not counts"),
        ({"w": 10**9}, {"weights": "w"}, "the limit is"),
        ({}, {"bootstrap": 1}, "at least 40"),
        ({}, {"family": "poisson"}, "Choose from"),
        ({}, {"family": "bernoulli"}, "two values"),
        ({"arm": lambda f: f.arm.map({0: "A", 1: "B"})}, {}, "name the one that means 1 with treated="),
        ({"base": lambda f: f.base.astype(str).mask(f.index == 5, "n.d.")}, {"covariates": "base"}, "and also 'n.d.'"),
        ({"took": 0}, {}, "no compliers"),
    ],
)
def test_a_mistake_names_its_cause(frame, change, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(
            frame.assign(**change), "er_joint", **{key: value for key, value in (ROLES | options).items() if value}
        )


@pytest.mark.parametrize("kind", [{}, {"binary": True, "always_taker_share": 0.3}])
def test_the_report_has_every_part(here, kind):
    frame = pd.DataFrame(principal(np.random.default_rng(0), n=1500, **kind).data).rename(columns={"x": "<b>"})
    page = (
        simstudy.fit(frame, ["er_joint", "pi_weighting"], covariates=["<b>"])
        .report("t.html")
        .read_text(encoding="utf-8")
    )
    assert len(re.findall("<h2>", page)) == 8
    assert (page.count("<img"), "<b>" in page, "Not available" in page, "gives no" in page) == (4, False, False, False)
    assert all(
        words in page
        for words in ("First-stage strength", "reaches 0 at", "er_joint: Being offered", "pi_weighting: Among")
    )


def test_a_users_fit_adds_its_own_sections_and_a_failed_one_costs_nothing(frame, here):
    def failing():
        raise simstudy.FitError("too few rows")

    def mine(data):
        return Fit(
            {"mean": data["base"].mean()},
            ["a note"],
            lambda level: [Section("Mine", lambda: [data.head(2)]), Section("Broken", failing)],
        )

    page = simstudy.fit(frame, mine).report("t.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("mine: a note", "<h2>Mine", "Not available for this data: too few rows"))


@pytest.mark.slow
def test_the_calibrated_study_imitates_the_trial_and_maps_the_best_estimator(cli, frame, here):
    frame.to_csv("t.csv", index=False)
    words = [
        f"scenario.{word}" for word in ("data=t.csv", *WORDS, "covariates=[âge,base]", "nace=0,1", "pi_deviation=0,1")
    ]
    rows = [
        line.split()
        for line in cli("run", "principal_calibrated", *words, "replications=300", "output=out").stdout.splitlines()[
            2:6
        ]
    ]
    assert [row[2][:2] for row in rows] == ["pi", "pi", rows[2][2][:2], "no"]
    assert rows[2][2] in ("er_joint", "wald")
    assert (here / "out/best_map.png").exists()
    neither = simstudy.load("out").summary().query("nace == 0 and pi_deviation == 0").set_index("estimator")
    assert (neither["bias"].abs() < 3.5 * neither["bias_mcse"]).all()
    assert neither.loc["wald", "mean_se"] == pytest.approx(
        wald(frame, **ROLES, covariates=["âge", "base"])["cace"].se, rel=0.1
    )
    drawn = simstudy.replay("out", 1, {"nace": 0, "pi_deviation": 0}).data
    assert (drawn["x"].shape, drawn["z"].sum()) == ((400, 2), frame["arm"].sum())


def test_treated_codes_each_arm_and_leaves_the_outcome_alone(frame, here):
    frame = frame.set_axis(["y", "z", "s", "x", "base"], axis="columns").assign(y=lambda f: 1.0 * (f["y"] > 1))
    expected = simstudy.fit(frame, "wald").estimates["estimate"][0]
    coded = frame.assign(y=frame["y"] + 1, z=frame["z"] + 1, s=2 - frame["s"])
    assert simstudy.fit(coded, "wald", treated=[2, 1]).estimates["estimate"][0] == pytest.approx(expected)
    assert wald(coded, treated=[2, 1])["cace"].value == pytest.approx(expected)
    pyreadstat.write_dta(
        frame.assign(z=1 - frame["z"].astype(int)), "t.dta", variable_value_labels={"z": {0: "drug", 1: "placebo"}}
    )
    assert simstudy.fit("t.dta", "wald", treated="drug").estimates["estimate"][0] == pytest.approx(expected)
    with pytest.raises(InputError, match="treated=drgu is not"):
        simstudy.fit("t.dta", "wald", treated="drgu")


def test_declared_categories_may_look_like_numbers_in_any_letter_case(frame):
    frame = frame.assign(band=np.resize(["1", "2", "3+"], 400), letter=np.resize(list("abc"), 400))
    declared, plain = (
        simstudy.fit(frame, "wald", **ROLES, **more).estimates
        for more in ({"covariates": "band", "categorical": "Band"}, {"covariates": "letter"})
    )
    pd.testing.assert_frame_equal(declared, plain)


def test_the_bootstrap_holds_the_assumed_values_fixed(frame):
    fitted = simstudy.fit(frame, "er_sensitivity", **ROLES, bootstrap=40)
    assert (fitted.estimates["se"][:5].notna().all(), "lacked" in fitted.notes[-1]) == (True, False)


def test_what_would_mislead_or_destroy_is_refused(frame, here):
    assert simstudy.fit(frame, "itt", outcome="base", assigned="arm").estimates["estimand"].tolist() == ["itt"]
    with pytest.raises(InputError, match="one cluster"):
        simstudy.fit(frame.assign(site=frame["arm"]), ["wald", "pi_weighting"], **ROLES, cluster="site")
    with pytest.raises(InputError, match=r"must end in \.html"):
        simstudy.fit(frame, "wald", **ROLES).report("data.csv")


def test_a_calibrated_binary_trial_keeps_its_risks(here):
    real = pd.DataFrame(
        principal(np.random.default_rng(0), n=4000, binary=True, always_taker_share=0.4, pi_deviation=-1).data
    )
    real.to_csv("t.csv", index=False)
    rng = np.random.default_rng(1)
    prepared = calibrate(rng, "t.csv", "y", "z", "s", ["x"])
    drawn = pd.concat(pd.DataFrame(calibrated(rng, prepared).data | {"x": 0}) for _ in range(20))
    risks = [data.query("z == s").groupby("z")["y"].mean().tolist() for data in (real, drawn)]
    assert risks[1] == pytest.approx(risks[0], abs=0.015)


def test_an_spss_arm_is_named_by_its_code_or_its_label(here):
    import pyreadstat

    frame = pd.DataFrame({"arm": [1, 1, 1, 2, 2, 2], "y": [1.0, 2, 3, 5, 6, 7]})
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels={"arm": {1: "usual", 2: "new"}})
    for treated in (2, "new"):
        assert simstudy.fit("t.sav", "itt", outcome="y", assigned="arm", treated=treated).estimates["estimate"][
            0
        ] == pytest.approx(4)
