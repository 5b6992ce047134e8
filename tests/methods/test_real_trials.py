"""Every estimator against the reference values for four public data sets."""

import json

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.methods import principal as p
from simstudy.methods.principal import diagnostics
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trials, column_roles

STRATA = {"complier": "cace", "never_taker": "nace", "always_taker": "aace"}
SANDWICHES = {"se_hc0": "hc0", "se_hc1": "hc1", "se_classical": "classical", "se_neyman": "hc2"}


def simple(estimator):
    def check(call, wanted):
        for key, kind in SANDWICHES.items():
            if key in wanted:
                fit = call(estimator, standard_error=kind)
                first = next(iter(fit.values()))
                yield (first.value, first.se), (wanted["estimate"], wanted[key]), 1e-6
                if f := wanted.get(f"first_stage_f_{kind}"):
                    yield fit["first_stage_f"].value / f, 1, 1e-6

    return check


def anderson_rubin(call, wanted):
    for kind in ("hc0", "classical"):
        cace = call(p.wald, standard_error=kind)["cace"]
        yield [cace.lower, cace.upper], wanted[f"{kind}_95"], 1e-6


def weighting(estimand, **options):
    def check(call, wanted):
        fit, alpha = call(p.pi_weighting, **options), f"alpha_{estimand[0]}"
        yield (fit[estimand].value, fit[estimand].se), (wanted["estimate"], wanted["se_stacked"]), 1e-6
        if alpha in wanted:
            yield (fit[alpha].value, fit[alpha].se), (wanted[alpha], wanted[f"{alpha}_se_hc0"]), 1e-6

    return check


def joint(estimator=p.er_joint, **options):
    def check(call, wanted):
        fit = call(estimator, **options | ({"nace": wanted["assumed_nace"]} if "assumed_nace" in wanted else {}))
        yield (fit["cace"].value, fit["loglik"].value), (wanted["estimate"], wanted["loglik"]), 1e-4
        yield fit["cace"].se or 0, wanted.get("se_sandwich", 0), 1e-4
        for name in wanted.keys() & {"nace", "alpha_c", "alpha_n"}:
            yield (fit[name].value, fit[name].se), (wanted[name], wanted[f"{name}_se_sandwich"]), 1e-4

    return check


def by_stratum(estimator, se, **options):
    def check(call, wanted):
        fit = call(estimator, **options | {key: wanted[key] for key in wanted.keys() & {"assignment_model"}})
        for stratum in wanted.keys() & STRATA.keys():
            found = fit[STRATA[stratum]]
            yield (found.value, found.se), (wanted[stratum]["estimate"], wanted[stratum][se]), 1e-6

    return check


def ding_lu(call, wanted):
    fit = call(p.pi_weighting, score_model="multinomial")
    for stratum, value in wanted.get("weighting_normalised", {}).items():
        yield fit[STRATA[stratum]].value, value, 1e-6


def sensitivity(call, wanted):
    for scale in ("mean_difference", "mean_ratio"):
        assumed = list(map(float, wanted[scale]))
        fit = call(p.pi_sensitivity, scale=scale, assumed_deviation=assumed, adjust_outcome=False)
        yield [fit[f"cace[{scale}={value}]"].value for value in wanted[scale]], list(wanted[scale].values()), 1e-6


def bounds(call, wanted):
    yield [bound.value for bound in call(p.balke_pearl).values()], [wanted["lower"], wanted["upper"]], 1e-6


CHECKS = {
    **{name: simple(getattr(p, name)) for name in ("itt", "as_treated", "per_protocol", "wald")},
    "2sls": simple(p.wald),
    "anderson_rubin": anderson_rubin,
    "pi_weighting_cace": weighting("cace"),
    "pi_weighting_nace": weighting("nace"),
    "pi_weighting_cace_unadjusted": weighting("cace", adjust_outcome=False),
    "ps_weighting_normalised": by_stratum(p.pi_weighting, "se_stacked"),
    "er_joint_class_slopes": joint(),
    "er_joint_shared_slopes": joint(shared_slopes=True),
    "er_joint_binary": joint(),
    "joint_without_er": joint(shared_slopes=True, nace="free"),
    "joint_fixed_nace": joint(shared_slopes=True),
    "joint_pi": joint(p.pi_joint),
    "multiply_robust_linear": by_stratum(p.pi_multiply_robust, "se_influence", outcome_model="linear"),
    "multiply_robust_logistic": by_stratum(p.pi_multiply_robust, "se_influence"),
    "ding_lu": ding_lu,
    "pi_sensitivity": sensitivity,
    "balke_pearl": bounds,
}


@pytest.fixture
def folder(shared):
    return shared / "data/trials"


@pytest.mark.parametrize("name", CHECKS)
def test_the_reference_values(folder, name):
    compared = 0
    for file, about in json.loads((folder / "expected.json").read_text())["files"].items():
        frame, roles = pd.read_csv(folder / file), about["roles"]
        for wanted in (result for result in about["results"] if result["estimator"] == name):
            data = frame.assign(received=frame.eval(wanted.get("received", roles["received"])))
            columns = (
                wanted["outcome"],
                roles["assigned"],
                "received",
                about["covariate_sets"].get(wanted.get("covariates"), []),
            )

            def call(estimator, data=data, columns=columns, weights=roles.get("frequency"), **options):  # noqa: B008
                return estimator(data, *columns, weights=weights, **options)

            for found, expected, tolerance in CHECKS[name](call, wanted):
                assert found == pytest.approx(expected, abs=tolerance), (file, wanted)
                compared += 1
    assert compared


def test_the_hard_cases_are_said_aloud(folder):
    flu = p.er_joint(pd.read_csv(folder / "flu_shot.csv"), "outcome", "assign", "receive")
    assert flu["cace"].se is None
    assert all(words in " ".join(flu.notes) for words in ("Bernoulli", "three strata", "on the boundary"))
    card = pd.read_csv(folder / "card.csv").assign(college=lambda frame: frame["educ"] > 12)
    assert "unbounded" in " ".join(
        p.er_joint(card, "lwage", "nearc4", "college", ["black", "smsa66"], shared_slopes=True).notes
    )


def test_diagnostics(folder):
    flu = pd.read_csv(folder / "flu_shot.csv")
    covariates, names = list(flu.columns[3:]), {"outcome": "outcome", "assigned": "assign", "received": "receive"}
    trial = Trials(
        simstudy.read_columns(flu, column_roles(*names.values(), covariates)), names, covariates, None
    ).trial()
    assert diagnostics.counts(trial).iloc[:, 1:].to_numpy().tolist() == [[453, 1019], [263, 1126]]
    assert diagnostics.implications(trial)["implied share"].min() == pytest.approx(31 / 1472 - 30 / 1389)
    scores = Scores(trial)
    assert scores.notes()[0].startswith("26 row(s)")
    from sklearn.metrics import roc_auc_score

    assert diagnostics.auc(scores) == pytest.approx(
        roc_auc_score(trial.s[trial.treated], scores.p1[trial.treated].round(12))
    )
    table, _ = diagnostics.balance(scores)
    age = flu.groupby(["assign", "receive"])["age"].mean()
    assert table["compliers, before"][0] == pytest.approx((age[1, 1] - age[0, 0]) / np.std(flu["age"]))
