import pytest
from helpers import run

from simstudy import InputError

HEADER = "mean,estimator,estimand,replications,digits,bias,mean_se,coverage,erratum\n"
RIGHT = "0,t,mean,1000,2,0.00,0.22,0.95,\n"
WRONG = "1,t,mean,1000,2,0.10,0.22,0.95,{}\n"


def compare(write, text, **settings):
    return run(grid={"mean": [0, 1]}, replications=1000, published=str(write("p.csv", text)), **settings).comparison


def test_the_tolerance_is_rounding_plus_three_and_a_half_combined_errors(write):
    figures = compare(write, HEADER + RIGHT.replace("1000", "250")).figures.set_index("measure")
    assert figures.loc["bias", "tolerance"] == pytest.approx(0.005 + 3.5 * figures.loc["bias", "mcse"] * 5**0.5)
    assert figures.loc["mean_se", "tolerance"] == 0.02
    assert figures["agrees"].all()


def test_only_an_erratum_may_disagree_and_other_rows_are_skipped(write):
    assert not compare(write, HEADER + RIGHT + WRONG.format("")).agrees
    excused = compare(write, HEADER + RIGHT + WRONG.format("TRUE") + "7,t,mean,1000,2,9,9,9,\n")
    assert (excused.agrees, excused.skipped) == (True, 1)


def test_a_file_from_a_european_spreadsheet_gives_the_same_figures(write):
    clean = HEADER + RIGHT + WRONG.format("no")
    saved = "Our table;;\n\n" + clean.replace(",", ";").replace(".", ",").replace("bias", "Bias")
    assert compare(write, saved).figures.drop(columns="row").equals(compare(write, clean).figures.drop(columns="row"))


def test_a_disagreement_exits_with_status_1(write, cli):
    write("p.csv", "nace,estimator,estimand,replications,digits,bias\n0,er_joint,cace,1000,2,0.50\n")
    words = [
        "scenario.bimodal=false",
        "scenario.odds_ratio=0.5",
        "scenario.pi_deviation=0",
        "published=p.csv",
    ]
    assert "Disagrees: row 2, bias of er_joint" in cli("run", "principal", *words, status=1).stdout


def test_rows_are_not_compared_with_a_parameter_that_the_paper_did_not_use():
    assert run("stuart_jo", parameters={"n": 100}, replications=5).comparison.skipped == 48
    assert run("stuart_jo", grid={"n": [100, 500]}, replications=5).comparison.skipped == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER.replace("bias", "bais") + RIGHT, "Did you mean 'bias'"),
        (HEADER + RIGHT.replace("0.22", "0.2x"), "Column 'mean_se', row 2: '0.2x' is not a number"),
        ("estimator,estimand,replications,digits,bias\nt,mean,10,2,0\n", "Give the file a column 'mean'"),
    ],
)
def test_a_mistake_in_the_file_names_its_cause(write, text, message):
    with pytest.raises(InputError, match=message):
        compare(write, text)
