"""Every bundled estimator on a data frame, from 50 rows to a million, beside the fastest peer that installs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from linearmodels import IV2SLS

from benchmarks.fits import duration, in_python, in_r, race, warm
from benchmarks.regression import WRAPPER, race_matching, race_mixed, race_tree
from benchmarks.timing import show
from benchmarks.widened import load_peer
from simstudy.methods import ordinal, principal, regression

SIZES = ((50, 1), (3000, 30), (1_000_000, 4))  # rows and covariates


def _frame(n: int, covariates: int) -> tuple[pd.DataFrame, list[str]]:
    """A trial with noncompliance, and an outcome of each kind."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(principal.principal(rng, n=n, n_covariates=covariates, complier_slope=0.5).data)
    names, latent = list(frame.columns[3:]), frame["x"] + rng.logistic(size=n)
    group = np.arange(n) // 5
    return frame.assign(
        treated=1 * (latent > 1),
        rating=np.searchsorted([-1, 0, 1], latent),
        level=np.searchsorted([-0.5, 0.5], frame["x"]),
        group=group,
        grouped=frame["y"] + rng.normal(size=n)[group],
    ), names


def _race_trial(case: str, frame: pd.DataFrame, names: list[str], peers: Path) -> None:
    def design(*more: str) -> pd.DataFrame:
        return frame[[*more, *names]].assign(constant=1.0)

    def weighting() -> Any:
        x, arm = design(), frame["z"] == 1
        score = sm.Logit(frame["s"][arm], x[arm]).fit(disp=0).predict(x)
        return sm.WLS(frame["y"], design("z"), score.where(~arm, frame["s"])).fit(cov_type="HC0").bse

    def least_squares(column: str, weight: Any = 1.0) -> Any:
        return sm.WLS(frame["y"], design(column), weight).fit(cov_type="HC0").bse

    em = load_peer(peers, joint_only=True)["analyse"]
    arrays = frame[names].to_numpy(), frame["z"].to_numpy() == 1, frame["s"].to_numpy() == 1, frame["y"].to_numpy()
    rivals: dict[str, tuple[str, Callable[[], Any]]] = {
        "er_joint": ("NumPy EM", partial(em, *arrays)),
        "pi_weighting": ("statsmodels", weighting),
        "wald": ("linearmodels", lambda: IV2SLS(frame["y"], design(), frame["s"], frame["z"]).fit().std_errors),
        "itt": ("statsmodels", partial(least_squares, "z")),
        "as_treated": ("statsmodels", partial(least_squares, "s")),
        "per_protocol": ("statsmodels", lambda: least_squares("s", 1.0 * (frame["s"] == frame["z"]))),
    }
    for name, (peer, call) in rivals.items():
        race(
            f"`{name}`, {case}",
            partial(getattr(principal, name), frame, covariates=names),
            {peer: (in_python(call), 2)},
        )
    for name in (
        "pi_joint",
        "pi_matching",
        "pi_multiply_robust",
        "er_sensitivity",
        "pi_sensitivity",
        "average_effect_bounds",
    ):
        show(f"`{name}`, {case}", duration(warm(partial(getattr(principal, name), frame, covariates=names))))
    show(f"`balke_pearl`, {case}", duration(warm(partial(principal.balke_pearl, frame.assign(y=frame["y"] > 1)))))


def _race_models(case: str, frame: pd.DataFrame, names: list[str]) -> None:
    terms, used = " + ".join(names), frame.drop(columns=["z", "s"])

    def statsmodels(model: Any, outcome: str, **options: Any) -> Any:
        return model(frame[outcome], frame[names].assign(constant=1.0)).fit(**options)

    def weighting() -> Any:
        odds = np.exp(statsmodels(sm.Logit, "treated", disp=0).fittedvalues).where(frame["treated"] == 0, 1)
        return sm.WLS(frame["y"], frame[["treated"]].assign(constant=1.0), odds).fit(cov_type="HC0").bse

    for name, outcome, peer, target in (
        ("ols", "y", lambda: statsmodels(sm.OLS, "y").bse, 2),
        ("logistic", "treated", lambda: statsmodels(sm.Logit, "treated", disp=0).bse, 2),
        ("multinomial", "rating", lambda: statsmodels(sm.MNLogit, "rating", disp=0).bse, WRAPPER),
    ):
        ours = partial(getattr(regression, name), frame, f"{outcome} ~ {terms}")
        race(f"`{name}`, {case}", ours, {"statsmodels": (in_python(peer), target)})
    race_mixed(case, used, f"grouped ~ {terms}", "group", None)
    race_tree(case, used, "y", names, with_rpart=False)
    race_matching(case, used, "y", names, "average")
    ours = partial(regression.ps_weighting, frame, "y", "treated", names)
    race(f"`ps_weighting`, {case}", ours, {"statsmodels": (in_python(weighting), 2)})
    clm = in_r("ordinal", used, f"clm(rating ~ {terms}, data = d)", "d$rating <- factor(d$rating)")
    race(f"`cumulative_link`, {case}", partial(ordinal.cumulative_link, frame, f"rating ~ {terms}"), {"clm": (clm, 2)})
    call = "glm(Freq ~ level + rating + as.integer(level):as.integer(rating), poisson, as.data.frame(table(d)))"
    glm = in_r("stats", frame[["level", "rating"]], call)
    race(f"`linear_by_linear`, {case}", partial(ordinal.linear_by_linear, frame, "level", "rating"), {"glm": (glm, 2)})


def estimators(peers: Path) -> None:
    for n, covariates in SIZES:
        case, (frame, names) = f"{n:,} × {covariates}", _frame(n, covariates)
        _race_trial(case, frame, names, peers)
        _race_models(case, frame, names)
