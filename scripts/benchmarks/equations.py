"""Estimators from their equations, beside statsmodels' generic likelihood and delicatessen."""

import importlib
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit
from statsmodels.base.model import GenericLikelihoodModel

import simstudy as library
from benchmarks.fits import in_python, race
from benchmarks.timing import HERE, around, python, ratio, simstudy


def equations(peers: Path) -> None:
    """Needs JAX and delicatessen. The paper's estimators are timed on 30 data sets, which take varying steps."""
    from benchmarks import paper_equations

    sys.path.append(str(peers))
    generic = importlib.import_module("generic_estimators")
    rng = np.random.default_rng(1)
    arrays = [np.array(generic.generate(rng, False, 0.5, 0.5, 0), float) for _ in range(30)]
    for name, peer, target in (("er_joint", "statsmodels", 40), ("pi_weighting", "delicatessen", 12)):
        ours, theirs = getattr(paper_equations, name), getattr(generic, name)
        race(
            f"`{name}` from its equations, 30 fits",
            lambda ours=ours: [ours(dict(zip("xzsy", data, strict=True))) for data in arrays],
            {peer: (in_python(lambda theirs=theirs: [theirs(*data) for data in arrays]), target)},
        )
    for rows, size in ((50, 2), (3000, 50), (1_000_000, 2), (100_000, 20)):
        _race_logistic(rng, rows, size)


def _race_logistic(rng: np.random.Generator, rows: int, size: int) -> None:
    from delicatessen import MEstimator
    from jax.nn import log_sigmoid, sigmoid

    X = np.c_[np.ones(rows), rng.normal(size=(rows, size - 1))]
    y = (rng.random(rows) < expit(X @ rng.normal(0, size**-0.5, size))) * 1.0
    start = {"b": np.zeros(size)}

    class Logistic(GenericLikelihoodModel):
        def loglikeobs(self, b: np.ndarray) -> np.ndarray:
            return -np.logaddexp(0, (1 - 2 * y) * (X @ b))

    def by_delicatessen() -> None:
        MEstimator(lambda theta: X.T * (y - expit(X @ theta)), init=[0.0] * size).estimate()

    def by_statsmodels() -> object:
        return Logistic(y, X).fit(start["b"], method="bfgs", disp=0).bsejhj

    likelihood = library.maximum_likelihood(start=start)(lambda p, d: log_sigmoid((2 * d["y"] - 1) * (d["X"] @ p["b"])))
    scores = library.estimating_equations(start=start)(lambda p, d: d["X"].T * (d["y"] - sigmoid(d["X"] @ p["b"])))
    case, data = f"{rows:,} rows, {size} parameters", {"X": X, "y": y}
    race(f"Logistic likelihood, {case}", partial(likelihood, data), {"statsmodels": (in_python(by_statsmodels), 2)})
    race(f"Logistic equations, {case}", partial(scores, data), {"delicatessen": (in_python(by_delicatessen), 2)})


def equations_study(peers: Path) -> None:
    """The paper's study, with a plain NumPy scenario."""
    run = partial(simstudy, "run", HERE / "paper_equations.yaml")
    run("replications=2")  # compiles
    ours, theirs = around(run, partial(python, peers / "joblib_paper.py", 1000, 2))
    ratio("The paper's study from its equations", ours, "joblib script", theirs, 5)
