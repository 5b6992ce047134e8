"""All contact with nutpie's NUTS sampler, and with ArviZ's diagnostics."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simstudy.contract import InputError, NotConverged
from simstudy.methods.numerics.compiled import Floats
from simstudy.startup import without_garbage_collection

HIGHEST_RHAT = 1.05


def sample(
    density: Callable[[Floats], tuple[float, Floats]],
    start: Callable[[np.random.Generator], Floats],
    rng: np.random.Generator,
    **settings: Any,
) -> Floats:
    """Draws by chain, of a log density that comes with its gradient. Any divergence is a failure."""
    import pyarrow as pa

    nutpie, _ = _libraries()
    size = len(start(rng))
    model = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        lambda: density,
        lambda *seeds: lambda point: {"point": point},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=lambda seed: start(np.random.default_rng(seed)),
    )
    # Left to block, nutpie would answer Ctrl-C with the draws that it had so far.
    sampler = nutpie.sample(
        model, seed=int(rng.integers(1, 2**62)), progress_bar=False, blocking=False, return_raw_trace=True, **settings
    )
    try:
        chains, statistics = sampler.wait().get_arrow_trace()
    except BaseException:
        sampler.cancel()
        raise
    kept = slice(-settings["draws"], None)  # the tuning comes first
    if any(any(pa.array(chain["diverging"])[kept].to_pylist()) for chain in statistics):
        raise NotConverged("some draws diverged; raise target_accept toward 1, or narrow the priors")
    return np.array([pa.array(chain["point"]).flatten().to_numpy().reshape(-1, size)[kept] for chain in chains])


def diagnose(names: Sequence[str], draws: Floats) -> dict[str, Floats]:
    """Rank-normalised R-hat, and bulk and tail effective sample sizes (Vehtari et al. 2021). A high R-hat fails.

    The axes of ``draws`` are parameter, chain and draw.
    """
    _, statistics = _libraries()
    rhat = statistics.rhat(draws)
    if too_high := np.flatnonzero(~(rhat <= HIGHEST_RHAT)).tolist():
        raise NotConverged(
            f"the chains disagree on '{names[too_high[0]]}' (R-hat above {HIGHEST_RHAT}); raise tune and draws"
        )
    tail = statistics.ess(draws, method="tail", prob=(0.05, 0.95))
    return {"rhat": rhat, "ess_bulk": statistics.ess(draws, method="bulk"), "ess_tail": tail}


def _libraries() -> Any:
    try:
        # nutpie imports ArviZ, which announces its next version.
        with without_garbage_collection(), warnings.catch_warnings(action="ignore", category=FutureWarning):
            import nutpie.compiled_pyfunc
            from arviz_stats.base import array_stats
    except ModuleNotFoundError:
        raise InputError(
            "Sampling needs the extra 'bayes'. In simstudy's folder, run: pip install \".[bayes]\""
        ) from None
    return nutpie, array_stats
