"""Single fits to real trials, warm and in this process."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from linearmodels import IV2SLS

from benchmarks.timing import best_of, python, show
from benchmarks.widened import load_peer
from simstudy.methods.principal import er_joint, wald

_COVARIATES = ["depress0", "motivation", "EconHard", "age", "educ", "sex"]
_LARGE = """
import numpy as np, pandas as pd, simstudy
from simstudy.methods.principal import principal
data = pd.DataFrame(principal(np.random.default_rng(1), n={n}, n_covariates=10).data)
estimators = ["er_joint", "pi_joint", "pi_weighting", "pi_matching", "pi_multiply_robust", "wald", "itt"]
assert not simstudy.fit(data, estimators, covariates=list(data.columns[3:])).failures
"""


def _linearmodels(frame: pd.DataFrame) -> tuple[float, float]:
    fit = IV2SLS(frame["depress6"], frame[_COVARIATES].assign(constant=1), frame["W"], frame["Z"]).fit()
    return fit.params["W"], fit.std_errors["W"]


def trials(peers: Path) -> None:
    jobs = pd.read_csv(peers.parent / "data/trials/jobs2.csv")
    arrays = {name: column.to_numpy(float) for name, column in jobs.items()}
    columns = jobs[_COVARIATES].to_numpy(float), arrays["Z"] == 1, arrays["W"] == 1, arrays["depress6"]
    em = partial(load_peer(peers, joint_only=True)["analyse"], *columns)
    for estimator, data, peer, name, target in (
        (er_joint, arrays, em, "NumPy EM", 30),
        (er_joint, jobs, em, "NumPy EM on arrays", 30),
        (wald, jobs, partial(_linearmodels, jobs), "linearmodels", 5),
    ):
        ours = partial(estimator, data, "depress6", "Z", "W", _COVARIATES)
        like_peer = ours(standard_error="hc0") if estimator is wald else ours()
        assert np.allclose((like_peer["cace"].value, like_peer["cace"].se), peer(), atol=1e-3)
        mine, theirs = np.min([(best_of(ours, 20), best_of(peer, 5)) for _ in range(10)], axis=0)
        case = (
            f"`{estimator.__name__}` on JOBS II with six covariates, from {'a DataFrame' if data is jobs else 'arrays'}"
        )
        measured = f"{1000 * mine:.2f} ms; {name} {1000 * theirs:.1f} ms: {theirs / mine:.1f} times as fast"
        show(case, measured, f"{target} times", theirs >= target * mine)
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
