"""The peer joblib_paper.py, widened to any n and any number of covariates.

Usage: python -m benchmarks.widened PEERS N COVARIATES REPLICATIONS
"""

import contextlib
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

# Its parameter vector is cut at fixed places. k is the number of columns of (1, X).
_WIDER = {
    "np.ones_like(x)": "np.ones(len(x))",
    "    beta = sm.Logit": "    k = X.shape[1]\n    beta = sm.Logit",
    "theta[:2]": "theta[:k]",
    "theta[2:5]": "theta[k : 2 * k + 1]",
    "theta[5]": "theta[2 * k + 1]",
    "theta[6:8]": "theta[2 * k + 2 : -1]",
    "theta[8]": "theta[-1]",
    "theta[3]": "theta[k + 1]",
    "np.eye(9)": "np.eye(len(theta))",
    "[:, 3]": "[:, k + 1]",
}
_JOINT_ONLY = {"weighted = sm.WLS": "# ", ", weighted.params[1], weighted.bse[1]": ""}


def load_peer(peers: Path, joint_only: bool = False) -> dict[str, Any]:
    source = (peers / "joblib_paper.py").read_text(encoding="utf-8")
    for narrow, wide in (_WIDER | (_JOINT_ONLY if joint_only else {})).items():
        assert narrow in source
        source = source.replace(narrow, wide)
    namespace: dict[str, Any] = {"__name__": "peer"}
    exec(source, namespace)
    return namespace


def run_cell(peers: Path, seed: int, cell: tuple[Any, ...], n: int, covariates: int, replications: int) -> Any:
    peer, rng, fits = load_peer(peers), np.random.default_rng(seed), []
    for _ in range(replications):
        x, *rest = peer["generate"](rng, *cell, n=n)
        # Up to a rotation, which no estimator sees, these are the scenario's covariates.
        with contextlib.suppress(np.linalg.LinAlgError):
            fits.append(peer["analyse"](np.column_stack([x, rng.standard_normal((n, covariates - 1))]), *rest))
    return np.mean(fits, axis=0)


if __name__ == "__main__":
    cells = itertools.product([False, True], [0.1, 0.5], [0, 0.5, 1], [-0.5, 0, 0.5])
    folder, sizes = Path(sys.argv[1]), [int(word) for word in sys.argv[2:]]
    print(Parallel(2)(delayed(run_cell)(folder, seed, cell, *sizes) for seed, cell in enumerate(cells)))
