"""Files as applied statisticians have them. The right values of the cases are R's."""

import io
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy import InputError, Role, read_columns
from simstudy.cli.analysis_commands import summarize_command
from simstudy.cli.fit_command import fit_command
from simstudy.methods import ordinal, principal, regression
from simstudy.tables import read_table

DATA = Path(__file__).parents[1] / "data"
CASES = DATA / "cases"


def fit(file, *words):
    fitted = fit_command(str(CASES / file), words)
    return fitted.estimates.set_index("estimand"), " ".join(fitted.notes)


def table_given(data, **options):
    """What a user's estimator gets."""
    seen = []
    simstudy.fit(data, lambda table, **keywords: seen.append(table) or 0.0, **options)
    return seen[0]


@pytest.mark.parametrize("heading", ['""', "Unnamed: 0", "rownames"])
def test_row_names_are_no_predictor(heading, write):
    file = write("t.csv", (CASES / "row_names.csv").read_text().replace('""', heading, 1))
    rows = fit(file, "ols", "formula=y ~ .")[0]
    assert rows.loc["x", ["estimate", "se"]].tolist() == pytest.approx([6.0872015, 0.0961617])
    assert regression.ols(pd.read_csv(file), "y ~ .")["x"].value == pytest.approx(6.0872015)


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx", "frame"])
def test_long_identifiers_stay_apart(kind, here):
    frame = pd.read_csv(CASES / "long_ids.csv", dtype={"id": "Int64"})
    source = {"csv": CASES / "long_ids.csv", "frame": frame}.get(kind, here / f"t.{kind}")
    frame.to_parquet("t.parquet")
    frame.astype({"id": "str"}).to_excel("t.xlsx", index=False)
    fitted = simstudy.fit(source, "random_intercept", formula="y ~ x", group="id")
    rows = fitted.estimates.set_index("estimand")
    assert rows.loc["x", ["estimate", "se"]].tolist() == pytest.approx([0.4580958, 0.2474444], rel=1e-5)
    assert len(simstudy.fit(source, "ols", formula="y ~ 0 + C(id)").estimates) == 20 + 2
    assert "in 20 clusters" in simstudy.fit(source, "ols", formula="y ~ x", cluster="id").notes[0]


def test_identifiers_that_were_rounded_are_refused_and_those_that_look_alike_are_not_merged(write):
    with pytest.raises(InputError, match="Store them as text"):
        regression.random_intercept(pd.read_csv(CASES / "long_ids.csv"), "y ~ x", "id")
    file = write("t.csv", "id,y\n1.1,1\n1.10,2\n007,3\n7,4\n1e3,5\n1000,6\n1_000,7")
    assert len(read_columns(file, {"id": Role.IDENTIFIER})["id"].levels) == 7


def test_short_labels_that_differ_in_case_are_a_question():
    with pytest.raises(InputError, match=r"'AA', 'Aa' and 'aa'.*case=keep"):
        fit("genotypes.csv", "ols", "formula=y ~ geno")
    means = pytest.approx([-0.008196721, 1.768863636, 4.058444444])
    assert sorted(fit("genotypes.csv", "ols", "formula=y ~ 0 + geno", "case=keep")[0]["estimate"][:3]) == means
    direct = regression.ols(pd.read_csv(CASES / "genotypes.csv"), "y ~ 0 + geno")
    assert sorted(direct[f"geno[{level}]"].value for level in ("AA", "Aa", "aa")) == means
    assert table_given(CASES / "genotypes.csv", case="merge")["geno"].nunique() == 1


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        (["North", "north", "NORTH", "North\u00a0", "New\u00a0York", "new  york"], 2),
        (["Yes", "yes", "NO", "no", "unsure"], 3),
        (["Y", "y", "N", "n"], 2),
        (["1_10", "11_0", "a"], 3),
        (["AABB", "AaBb", "AaBB", "aabb"], None),
        (["M", "m", "F"], None),
    ],
)
def test_spellings(labels, levels):
    frame = pd.DataFrame({"g": labels})
    if levels is None:
        with pytest.raises(InputError, match="case=keep"):
            table_given(frame)
    else:
        assert table_given(frame)["g"].nunique() == table_given(frame.astype("category"))["g"].nunique() == levels


def test_groups_that_differ_in_case_are_a_question_in_fit_and_a_note_in_a_simulation():
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=40), "g": np.resize(["a", "b", "c", "A"], 40)})
    with pytest.raises(InputError, match="'A' and 'a'"):
        simstudy.fit(frame, "random_intercept", formula="y ~ 1", group="g")
    assert "only in letter case are different" in " ".join(regression.random_intercept(frame, "y ~ 1", "g").notes)


def test_merged_spellings_are_noted():
    frame = pd.DataFrame({"y": [1, 2, 4, 3, 5], "g": ["North", "north", "North", "South", "South"]})
    assert "'north' as 'North'" in simstudy.fit(frame, "ols", formula="y ~ g").notes[1]


def test_encodings(write, here):
    with pytest.raises(InputError, match="encoding="):
        fit("shift_jis.csv", "ols", "formula=y ~ g")
    assert table_given(CASES / "shift_jis.csv", encoding="shift_jis")["g"].nunique() == 7
    (here / "t.csv").write_bytes("y;g\n1,5;été\n2;Köln\n4;Köln".encode("cp1252"))
    rows, notes = fit(here / "t.csv", "ols", "formula=y ~ g")
    assert (rows.loc["g[été]", "estimate"], "read as windows-1252" in notes) == (pytest.approx(-1.5), True)
    # These decode as Western signs that differ only in case.
    (here / "t.csv").write_bytes("y,g\n1,アイアイ\n2,ヂイアイ".encode("shift_jis"))
    with pytest.raises(InputError, match="letter case"):
        table_given(here / "t.csv")


def test_sep_and_decimal_overrule_the_guess(write):
    file = write("t.txt", "a:b\n1,234:2\n5,678:3")
    assert table_given(file, sep=":", decimal=",")["a"].tolist() == [1.234, 5.678]
    assert table_given(file, sep=":", decimal=".")["a"].tolist() == [1234, 5678]


def test_labels_keep_their_codes_order_and_a_labelled_code_is_a_question():
    words = ("labelled.dta", "ols", "formula=y ~ z + educ")
    with pytest.raises(InputError, match=r"-99 \('Refused'\).*missing=-99"):
        fit(*words)
    for answer in ("missing=-99", "missing=Refused", "missing={y: [-99]}"):
        rows, notes = fit(*words, answer)
        assert rows.loc["z", ["estimate", "se"]].tolist() == pytest.approx([0.3803432, 0.1924052])
        assert (rows.loc["educ[top]", "estimate"], "112 rows" in notes) == (pytest.approx(1.0194280), True)
    assert "educ[low]" not in rows.index
    assert "Dropped" not in fit(*words, "missing=[]")[1]
    assert "low (1) <" in fit("labelled.dta", "cumulative_link", "formula=educ ~ z")[1]


def test_a_tree_does_not_take_labelled_codes_for_a_ranking(here):
    import pyreadstat

    frame = pd.DataFrame({"region": [1.0, 2.0, 3.0] * 20, "y": [0.0, 10.0, 0.0] * 20})
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels={"region": {1: "west", 2: "east", 3: "mid"}})
    rows = fit(here / "t.sav", "tree", "formula=y ~ region", "max_depth=1")[0]
    assert rows.loc["rmse", "estimate"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("others", "code", "asked"),
    [
        (range(20, 80), 999, True),
        (range(0, 100_000, 999), -99, True),
        ([1, 2, 3, 4, 98], 99, True),
        ([0.5, 1.5, 2.5], 99.9, True),
        ([1, 2, 3, 4], 9, True),
        (range(18, 90), 99, False),
        (range(-200, 200), -99, False),
        (range(1, 9), 9, False),
    ],
)
def test_a_repeated_code_of_nines_is_a_question(others, code, asked):
    frame = pd.DataFrame({"y": [*others, code, code], "unused": [1] * len(others) + [-999, -999]})
    if asked:
        with pytest.raises(InputError, match=f"missing={code}"):
            table_given(frame, outcome="y")
    assert len(table_given(frame, outcome="y", missing=[] if asked else None)) == len(frame)
    assert code not in table_given(frame, outcome="y", missing=code)["y"].tolist()
    assert len(read_columns(frame, {"y": Role.NUMBER})) == len(frame)  # as simulated data


@given(st.permutations(["none", "some", "much"]))
def test_order_is_obeyed_for_any_category(order):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.choice(sorted(order), 200), "y": rng.integers(1, 4, 200)})
    for estimator in ("ols", "cumulative_link"):
        names = simstudy.fit(frame, estimator, formula="y ~ dose", order=list(order)).estimates["estimand"]
        assert [name for name in names if name.startswith("dose[")] == [f"dose[{level}]" for level in order[1:]]
    assert f"dose[{order[0]}]" not in ordinal.cumulative_link(frame, "y ~ dose", order={"dose": order})


def test_order_sets_the_baseline_of_yes_and_no_and_a_mistake_in_it_is_named():
    frame = pd.DataFrame({"y": [1, 2, 4, 6.0], "a": ["yes", "yes", "no", "no"]})
    assert "a[no]" in simstudy.fit(frame, "ols", formula="y ~ a", order=["yes", "no"]).estimates["estimand"].tolist()
    with pytest.raises(InputError, match="order leaves out 'no'"):
        simstudy.fit(frame, "ols", formula="y ~ a", order=["yes", "nope"])


def test_a_repeated_name_is_an_error_only_where_it_is_used():
    for formula in ("y ~ x", "y ~ ."):
        with pytest.raises(InputError, match="Several columns are named 'x'"):
            fit("repeated_name.csv", "ols", f"formula={formula}")
    assert "Intercept" in fit("repeated_name.csv", "ols", "formula=y ~ 1")[0].index


def test_r_files(here):
    frame = read_table(DATA / "trial.rds")
    assert frame["town"].dropna().unique().tolist() == ["Zürich", "Köln"]
    assert (frame["seen"].iloc[1], frame.isna().sum().sum()) == (pd.Timestamp("2020-01-02"), 5)
    roles = dict.fromkeys(["y", "dose", "grade", "visits", "smoker", "answer"], Role.PREDICTOR)
    read = read_columns(DATA / "two.RData", roles, sheet="trial", missing="refused")
    assert (read["y"].tolist(), read.logical) == ([1.5, 2.5, 7.5, 9], {"smoker"})
    assert [read[name].levels for name in ("dose", "answer")] == [("low", "high"), ("agree", "disagree")]
    assert (read["grade"].levels, read["grade"].ordered) == (("poor", "fair", "good"), True)
    with pytest.raises(InputError, match="several data frames"):
        read_table(DATA / "two.RData")
    assert not (here / "ran").exists()
    (here / "cut.rds").write_bytes((DATA / "trial.rds").read_bytes()[:200])
    with pytest.raises(InputError, match=r"Cannot read cut\.rds"):
        read_table("cut.rds")


@pytest.mark.parametrize("estimator", [principal.er_joint, principal.pi_weighting, principal.wald])
def test_a_missing_covariate_drops_its_row_and_is_counted(estimator):
    def scenario(rng, blank):
        data = dict(principal.principal(rng, n=200).data)
        complete = data["x"] < 1.5
        data = (
            data | {"x": np.where(complete, data["x"], np.nan)} if blank else {k: v[complete] for k, v in data.items()}
        )
        return simstudy.Sample(data, {"cace": 0})

    assert "Dropped" in estimator(scenario(np.random.default_rng(0), True).data, covariates=["x"]).notes[-1]
    entry = {"e": {"_target_": estimator, "covariates": ["x"]}}
    rows = simstudy.run(
        scenario, entry, grid={"blank": [0, 1]}, common_random_numbers=["blank"], replications=20
    ).estimates
    dropped, blanked = rows["estimate"].to_numpy().reshape(2, -1)
    assert (set(rows["status"]), dropped.tolist()) == ({"ok"}, blanked.tolist())


def test_an_estimator_declares_its_roles_under_any_names():
    frame = pd.DataFrame(
        {
            "t": ["1,5", "2,5", "3,5", None],
            "arm": ["A", "B", "A", "B"],
            "site": ["u", "v", "w", "u"],
            "w": [0.5, 1, 2, 1],
        }
    )

    def estimator(
        data,
        time: Annotated[str, Role.NUMBER],
        exposure: Annotated[str, Role.ARM],
        strata: Annotated[list[str], Role.PREDICTOR] = (),
        weights=None,
        order=1,
    ):
        assert (data[time].tolist(), data[exposure].tolist()) == ([1.5, 2.5, 3.5], [0, 1, 0])
        assert (data[strata[0]].dtype, data[weights].tolist(), order) == ("category", [0.5, 1, 2], 3)
        return 0.0

    options = {"time": "T", "exposure": "arm", "strata": "site", "treated": "B", "weights": "w", "order": 3}
    assert "Dropped 1 of 4" in simstudy.fit(frame, estimator, **options).notes[1]
    with pytest.raises(InputError, match="no column 'days'"):
        simstudy.fit(frame, estimator, **options | {"time": "days"})


def test_arithmetic_on_the_left_and_dotted_names(write):
    rows = fit("change_score.csv", "ols", "formula=post - pre ~ arm")[0]
    assert rows.loc["arm", ["estimate", "se"]].tolist() == pytest.approx([4, 0.8164966])
    file = write(
        "t.csv", "y,Sepal.Length,flag\n0,1,TRUE\n1,2,TRUE\n2,4,TRUE\n0,1,FALSE\n3,2,FALSE\n7,4,FALSE\n1,,TRUE\n1,3,"
    )
    rows, notes = fit(file, "ols", "formula=y ~ flag:log(Sepal.Length, 2)")
    assert ("Dropped 2 of 8" in notes, sum(name.startswith("flag[") for name in rows.index)) == (True, 2)


def test_counts_are_not_among_a_formulas_other_columns():
    frame = pd.DataFrame({"y": [1, 2, 4, 3.5], "x": [1, 2, 3, 5], "n": [1, 3, 2, 2]})
    assert "n" not in simstudy.fit(frame, "ols", formula="y ~ .", weights="n").estimates["estimand"].tolist()


def summary(file, *words):
    return pd.read_csv(io.StringIO(summarize_command(str(CASES / file), words, "csv")))


@pytest.mark.parametrize("file", ["estimates.rds", "estimates.RData"])
def test_summarize_reads_r_files(file):
    assert summary(file, "truth=0.5")["bias"].tolist() == pytest.approx([0.1])


def test_summarize_takes_a_variance():
    row = summary("variances.csv", "estimate=b", "variance=var", "truth=0.5").iloc[0]
    assert (row["model_se"], row["coverage"]) == (pytest.approx(0.2), 1)
    with pytest.raises(InputError, match="variance=var"):
        summary("variances.csv", "estimate=b", "se=var")


@pytest.mark.parametrize("truth", ["truth=1,2", "truth={slope: 1, level: 2}"])
def test_summarize_takes_estimands_across(truth):
    rows = summary("estimands_across.csv", "estimate=slope,level", "estimator=method", "replication=i", truth)
    assert rows[["estimator", "estimand"]].agg(" ".join, axis=1).tolist() == [
        "A slope",
        "A level",
        "B slope",
        "B level",
    ]
    assert rows["bias"].tolist() == pytest.approx([0, 0, 0.1, 0.1])


def test_summarize_merges_spellings_and_drops_stated_codes(write):
    file = write("t.csv", "estimator,estimate\nWeibull,1\nweibull ,2\nWeibull,-999\nCox,3\ncox,5")
    with pytest.raises(InputError, match="case=keep"):
        simstudy.summarize(file)
    with pytest.warns(UserWarning, match="one level"):
        rows = simstudy.summarize(file, case="merge", missing=-999)
    assert sorted(zip(rows["mean_estimate"], rows["failures"], strict=True)) == [(1.5, 1), (4, 0)]


PLOTS = "y,plot\n1,{0}\n2,{0}\n5,{1}\n6,{1}\n9,12\n10,12\n"


@pytest.mark.parametrize("labels", [("1.1", "1.10"), ("007", "7"), ("0E1", "0E2")])
@pytest.mark.parametrize("words", [["formula=y ~ plot", "categorical=plot"], ["formula=y ~ factor(plot)"]])
def test_labels_that_are_one_number_are_a_question(labels, words, write):
    file = write("t.csv", PLOTS.format(*labels))
    with pytest.raises(InputError, match="equal as numbers"):
        fit(file, "ols", *words)
    kept = fit(file, "ols", words[0], "categorical=plot", "case=keep")[0]
    assert kept["estimate"].tolist()[:-2] == pytest.approx([1.5, 4, 8])
    assert fit(file, "ols", *words, "case=merge")[0]["estimate"].tolist()[:-2] == pytest.approx([3.5, 6])


def test_labels_that_are_one_number_stay_apart_in_memory(write):
    data = pd.read_csv(io.StringIO(PLOTS.format("1.1", "1.10")), dtype={"plot": str})
    assert read_columns(data, {"plot": Role.CATEGORY})["plot"].levels == ("1.1", "1.10", "12")
    assert read_columns(data.astype({"plot": "category"}), {"plot": Role.PREDICTOR})["plot"].levels[1] == "1.10"
    assert read_columns(data, {"plot": Role.NUMBER})["plot"].tolist() == [1.1] * 4 + [12] * 2
    with pytest.raises(InputError, match="categorical=plot"):
        regression.ols(data, "y ~ factor(plot)")
    whole = write("t.csv", PLOTS.format("1", "1.0"))
    assert fit(whole, "ols", "formula=y ~ factor(plot)")[0]["estimate"].tolist()[:-2] == pytest.approx([3.5, 6])


def test_versions_are_not_pooled_in_a_summary(write):
    file = write("t.csv", "estimate,v\n1,1.1\n2,1.1\n5,1.10\n6,1.10\n")
    with pytest.raises(InputError, match="equal as numbers"):
        simstudy.summarize(file, estimator="v", truth=0)
    assert simstudy.summarize(file, estimator="v", truth=0, case="keep")["bias"].tolist() == [1.5, 5.5]


ANSWERS = pd.DataFrame(
    {
        "y": ["yes", "yes", "yes", "no", "yes", "no", "no", "no"],
        "control": ["no"] * 4 + ["yes"] * 4,
        "arm": [0, 0, 0, 0, 1, 1, 1, 1],
        "took": [1, 1, 1, 0, 0, 0, 0, 0],
    }
)


def test_the_arms_label_does_not_reverse_the_outcome():
    options = {"outcome": "y", "assigned": "control", "received": "took", "treated": "no"}
    assert simstudy.fit(ANSWERS, "itt", **options).estimates["estimate"].tolist() == pytest.approx([0.5])
    roles = {"y": Role.NUMBER, "control": Role.ARM}
    assert read_columns(ANSWERS, roles, treated=["no"])["y"].tolist() == [1, 1, 1, 0, 1, 0, 0, 0]
    with pytest.raises(InputError, match="treated=no fits 'y' and 'control'"):
        simstudy.fit(ANSWERS, "ols", formula="y ~ control", treated="no")


def test_one_code_does_not_reverse_two_arms():
    options = {"outcome": "y", "assigned": "arm", "received": "took"}
    with pytest.raises(InputError, match="treated=0,1"):
        simstudy.fit(ANSWERS, "as_treated", treated="0", **options)
    right = simstudy.fit(ANSWERS, "as_treated", treated=["0", "1"], **options).estimates["estimate"]
    both = simstudy.fit(ANSWERS.assign(took=1 - ANSWERS["took"]), "as_treated", treated=["0", "0"], **options)
    assert right.tolist() == both.estimates["estimate"].tolist() == pytest.approx([0.8])


def test_yes_is_one_in_any_order():
    fitted = simstudy.fit(ANSWERS, "ols", formula="y ~ arm", order=["yes", "no"])
    assert fitted.estimates["estimate"].tolist()[:-2] == pytest.approx([0.75, -0.5])
    with pytest.raises(InputError, match="reverse both 'y' and 'control'"):
        simstudy.fit(ANSWERS, "logistic", formula="y ~ control", order=["yes", "no"])


def test_value_labels_are_shown_and_codes_can_be_had(tmp_path):
    data = pd.DataFrame({"severity": [1, 2, 3, 3, 1, 1, 2, 1], "arm": ANSWERS["arm"]})
    labels = {"severity": {1: "low", 2: "mid", 3: "high"}, "arm": {0: "Drug", 1: "Placebo"}}
    data.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    with pytest.raises(InputError, match="codes="):
        fit(tmp_path / "t.dta", "ols", "formula=severity ~ arm")
    rows, notes = fit(tmp_path / "t.dta", "ols", "formula=severity ~ arm", "codes=severity")
    assert rows["estimate"].tolist()[:-2] == pytest.approx([2.25, -1])
    assert "In arm, the code 1 is Placebo." in notes


def test_points_that_may_mark_thousands_are_a_question(write):
    file = write("t.csv", "y;x\n1.234;1\n2.500;2\n900;3\n")
    with pytest.raises(InputError, match="decimals or thousands"):
        read_columns(file, {"y": Role.NUMBER})
    assert read_columns(file, {"y": Role.NUMBER}, decimal=",")["y"].tolist() == [1234, 2500, 900]
    assert read_columns(file, {"y": Role.NUMBER}, decimal=".")["y"].tolist() == [1.234, 2.5, 900]


def test_an_estimator_may_require_weights():
    def weighted_mean(data, outcome, weights):
        return np.average(data[outcome], weights=data[weights])

    data = pd.DataFrame({"y": [1.0, 3.0], "w": [0.5, 1.5]})
    assert simstudy.fit(data, weighted_mean, outcome="y", weights="w").estimates["estimate"].tolist() == [2.5]
    with pytest.raises(InputError, match="For weighted_mean, weights needs a value"):
        simstudy.fit(data, weighted_mean, outcome="y")


def test_truths_go_to_their_own_labels(write):
    file = write("t.csv", "estimate,e,true\n1,1.1,0\n2,1.1,0\n5,1.10,0\n6,1.10,0\n")
    text = summarize_command(str(file), ["estimand=e", "case=keep", "truth={1.1: 1, '1.10': 2}"], "csv")
    assert pd.read_csv(io.StringIO(text))["bias"].tolist() == [0.5, 3.5]
    with pytest.raises(InputError, match="in quotes"):
        simstudy.summarize(file, truth=True)


def test_a_number_that_also_names_a_column_is_ambiguous(write):
    file = str(write("t.csv", "estimate,se,1.10,5\n1,1,3,9\n3,1,3,9\n"))

    def bias(word):
        return pd.read_csv(io.StringIO(summarize_command(file, [word], "csv")))["bias"].item()

    with pytest.raises(InputError, match=r"truth=1\.10 may mean the number or the column '1\.10'"):
        bias("truth=1.10")
    with pytest.raises(InputError, match="df=5 may mean the number or the column '5'"):
        bias("df=5")
    assert bias("truth='1.10'") == pytest.approx(-1)
    assert bias("truth=1.100") == pytest.approx(0.9)


@pytest.mark.parametrize("truth", ["{a: 1, a: 2}", "{1}", "{a: 1"])
def test_truths_need_a_label_each(truth, write):
    file = write("t.csv", "estimate,estimand\n1,a\n2,a\n")
    with pytest.raises(InputError, match=r"label of its own|brackets"):
        summarize_command(str(file), [f"truth={truth}"], "csv")


def test_arms_may_be_labels_that_are_one_number_or_logical(write):
    file = write("t.csv", "y,v\n1,1.1\n2,1.1\n5,1.10\n6,1.10\n")
    fitted = simstudy.fit(file, "itt", outcome="y", assigned="v", treated="1.10", case="keep")
    assert fitted.estimates["estimate"].tolist() == pytest.approx([4])
    data = {"y": [1, 2, 5, 6], "v": [True, True, False, False]}
    fitted = simstudy.fit(data, "itt", outcome="y", assigned="v", treated=False)
    assert fitted.estimates["estimate"].tolist() == pytest.approx([4])
