"""Single fits to real trials, warm and in this process."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from linearmodels import IV2SLS

from benchmarks.numpy_em import joint_model
from benchmarks.timing import best_of, python, show
from simstudy.methods.principal import er_joint, wald

_COVARIATES = ["depress0", "motivation", "EconHard", "age", "educ", "sex"]
_LARGE = """
import numpy as np, pandas as pd, simstudy
from simstudy.methods.principal import principal
data = pd.DataFrame(principal(np.random.default_rng(1), n={n}, n_covariates=10).data)
estimators = ["er_joint", "pi_joint", "pi_weighting", "pi_matching", "pi_multiply_robust", "wald", "itt"]
assert not simstudy.fit(data, estimators, covariates=list(data.columns[3:])).failures
"""


def _numpy_em(frame: pd.DataFrame) -> tuple[float, float]:
    y, z, s = (frame[name].to_numpy(float) for name in ("depress6", "Z", "W"))
    x = np.column_stack([np.ones(len(frame)), frame[_COVARIATES]])
    return joint_model(y, z, s, x, sm.Logit(s[z == 1], x[z == 1]).fit(disp=0).params)


def _linearmodels(frame: pd.DataFrame) -> tuple[float, float]:
    fit = IV2SLS(frame["depress6"], frame[_COVARIATES].assign(constant=1), frame["W"], frame["Z"]).fit()
    return fit.params["W"], fit.std_errors["W"]


def trials(peers: Path) -> None:
    jobs = pd.read_csv(peers.parent / "data/trials/jobs2.csv")
    for estimator, peer, name, target in (
        (er_joint, _numpy_em, "NumPy EM", 30),
        (wald, _linearmodels, "linearmodels", 5),
    ):
        ours = partial(estimator, jobs, "depress6", "Z", "W", _COVARIATES)
        assert np.allclose((ours()["cace"].value, ours()["cace"].se), peer(jobs), atol=1e-3)
        mine, theirs = np.min([(best_of(ours, 20), best_of(partial(peer, jobs), 5)) for _ in range(10)], axis=0)
        measured = f"{1000 * mine:.2f} ms; {name} {1000 * theirs:.1f} ms: {theirs / mine:.1f} times as fast"
        show(f"`{estimator.__name__}` on JOBS II, six covariates", measured, f"{target} times", theirs >= target * mine)
    _, small, large = (python("-c", _LARGE.format(n=n)) for n in (1000, 100_000, 1_000_000))
    measured = f"{large.seconds:.1f} s ({small.seconds:.1f} s for a tenth), {large.megabytes:.0f} MB"
    show(
        "Seven estimators, a million rows, ten covariates",
        measured,
        "linear, 2 GB",
        large.megabytes < 2000 and large.seconds < 11 * small.seconds,
    )
    roles = (
        "outcome=depress6",
        "assigned=Z",
        "received=W",
        f"covariates=[{','.join(_COVARIATES)}]",
        f"data={peers.parent / 'data/trials/jobs2.csv'}",
    )
    seconds = python("-m", "simstudy", "run", "principal_calibrated", *(f"scenario.{role}" for role in roles)).seconds
    show("`principal_calibrated` on JOBS II", f"{seconds:.1f} s", "30 s", seconds < 30)
