"""The regression pack beside statsmodels, scikit-learn and R."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.fits import duration, in_python, in_r, race, warm
from benchmarks.timing import show
from simstudy.methods import regression as r
from simstudy.methods.regression.trees import TreeBuilder
from simstudy.tables import read_column

WRAPPER = 1 / 1.2  # it may add a fifth to its library's time
_CONFOUNDERS = ["grade", "gender", "ethnicity", "ell", "sped", "homeless"]


def race_mixed(case: str, frame: pd.DataFrame, formula: str, group: str, python_target: float | None) -> None:
    peers = {"lme4": (in_r("lme4", frame, f"lmer({formula} + (1 | {group}), d)"), 2.0)}
    if python_target:
        peers["statsmodels"] = in_python(lambda: smf.mixedlm(formula, frame, groups=group).fit().bse), python_target
    race(f"`random_intercept`, {case}", partial(r.random_intercept, frame, formula, group), peers)


def race_multinomial(case: str, frame: pd.DataFrame, formula: str) -> None:
    """nnet gives neither SEs nor AUCs in this time."""
    nnet = in_r("nnet", frame, f"multinom({formula}, d, trace = FALSE)")
    race(f"`multinomial`, {case}", partial(r.multinomial, frame, formula), {"nnet": (nnet, 2)})


def race_tree(case: str, frame: pd.DataFrame, outcome: str, predictors: list[str], with_rpart: bool = True) -> None:
    """scikit-learn gets arrays that are coded already. It grows the tree, and does not prune or describe it."""
    formula, is_numeric = f"{outcome} ~ {' + '.join(predictors)}", frame[outcome].dtype.kind == "f"
    coded = TreeBuilder(
        {name: read_column(frame[name], name) for name in predictors}, read_column(frame[outcome], outcome), 20, 7, 30
    )
    library = (DecisionTreeRegressor if is_numeric else DecisionTreeClassifier)(**coded.limits)
    peers = {
        "scikit-learn": (in_python(partial(library.fit, coded.coded.T, coded.outcome)), WRAPPER),
    }
    if with_rpart:
        peers["rpart"] = in_r("rpart", frame, f"rpart({formula}, d, xval = 0)"), 0
    race(f"`tree`, {case}", partial(r.tree, frame, formula), peers)


def race_matching(case: str, frame: pd.DataFrame, outcome: str, covariates: list[str], rule: str) -> None:
    """MatchIt only matches in this time, and estimates nothing."""
    call = f"matchit(treated ~ {' + '.join(covariates)}, d, replace = {str(rule == 'average').upper()})"
    ours = partial(r.ps_matching, frame, outcome, "treated", covariates, rule)
    race(f"`ps_matching rule={rule}`, {case}", ours, {"MatchIt": (in_r("MatchIt", frame, call), 2)})


def regression(peers: Path) -> None:
    files = ("lemurs", "voters", "ncaa", "project_ace")
    for copies in (1, 100):
        lemurs, voters, ncaa, students = (
            pd.concat(
                [pd.read_csv(peers.parent / f"data/regression/{name}.csv")] * copies,
                keys=range(copies),
                names=["copy", "row"],
            ).reset_index()
            for name in files
        )
        times = "" if copies == 1 else f" × {copies}"
        lemurs["dlc_id"] += 10_000 * lemurs["copy"]
        race_mixed(f"lemurs{times}", lemurs, "weight ~ taxon + sex + litter_size + age", "dlc_id", 30)
        race_multinomial(f"voters{times}", voters, "voter_category ~ age + party_id")
        race_tree(
            f"NCAA{times}", ncaa.assign(y=np.log(ncaa["expenditure_m"])), "y", ["enrollment_th", "type", "region"]
        )
        race_tree(f"voters{times}", voters, "voter_category", ["age", "party_id", "income_cat", "educ"])
        for rule in ("average", "matchit"):
            race_matching(
                f"Project ACE{times}",
                students.assign(grade=students["grade"].map("g{}".format)),
                "gpa",
                _CONFOUNDERS,
                rule,
            )
    for rule in ("average", "matchit"):
        samples = (r.confounded(np.random.default_rng(1), n=n).data for n in (100_000, 1_000_000))
        small, large = (warm(partial(r.ps_matching, data, "y", "treated", ["x1", "x2"], rule)) for data in samples)
        show(
            f"`ps_matching rule={rule}`, a million rows",
            f"{duration(large)} ({duration(small)} for a tenth)",
            "n log n",
            large < 20 * small,
        )
