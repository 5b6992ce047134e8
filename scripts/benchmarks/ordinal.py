"""The ordinal pack beside statsmodels, R and NumPyro."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.fits import in_python, in_r, race
from benchmarks.timing import python, ratio, show, simstudy
from simstudy.methods.ordinal import cumulative_link, linear_by_linear, ordinal_trial

_TROLLEY = "response ~ action + intention + contact"
# It gets the same collapsed rows, priors and warm-up, and both cores.
_NUMPYRO = """
import numpyro; numpyro.set_host_device_count(4)
import jax, pandas as pd, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
rows = pd.read_csv({file!r}, sep=";")
rows = rows.value_counts(["action", "intention", "contact", "response"]).reset_index().to_numpy()
def model():
    b = numpyro.sample("b", dist.Normal(0, 0.5).expand([3]))
    c = numpyro.sample("c", dist.ImproperUniform(dist.constraints.ordered_vector, (), (6,)))
    numpyro.factor("prior", dist.Normal(0, 1).log_prob(c).sum())
    numpyro.factor("y", rows[:, 4] @ dist.OrderedLogistic(rows[:, :3] @ b, c).log_prob(rows[:, 3] - 1))
sampler = MCMC(NUTS(model), num_warmup=400, num_samples=1000, num_chains=4, progress_bar=False)
sampler.run(jax.random.PRNGKey(1))
sampler.print_summary()
"""
_OURS = """
import pandas as pd
from simstudy.methods.ordinal import cumulative_link_bayes
cumulative_link_bayes(pd.read_csv({file!r}, sep=";"), {formula!r})
"""


def race_cumulative_link(
    case: str, frame: pd.DataFrame, formula: str, link: str, python_target: float, **options: str
) -> None:
    outcome, predictors = formula.split(" ~ ")

    def statsmodels() -> object:
        return OrderedModel(frame[outcome], frame[predictors.split(" + ")], distr=link).fit(method="bfgs", disp=0).bse

    clm = in_r("ordinal", frame, f'clm({formula}, data = d, link = "{link}")', f"d${outcome} <- factor(d${outcome})")
    peers = {"statsmodels": (in_python(statsmodels), python_target), "clm": (clm, 2)}
    race(f"`cumulative_link`, {case}", partial(cumulative_link, frame, formula, link=link, **options), peers)


def ordinal(peers: Path) -> None:
    folder = peers.parent / "data/ordinal"
    coyne, trolley = pd.read_csv(folder / "coyne.csv"), pd.read_csv(folder / "trolley.csv", sep=";")
    large = pd.DataFrame(ordinal_trial(np.random.default_rng(1), n=1_000_000).data)
    race_cumulative_link(
        "Coyne, with its effects", coyne, "post ~ protection + male + pre", "probit", 20, treatment="protection"
    )
    race_cumulative_link("Trolley", trolley, _TROLLEY, "logit", 20)
    race_cumulative_link(
        "1,000,000 distinct rows, with its effects", large, "y ~ treated + x", "probit", 20, treatment="treated"
    )
    table = pd.read_csv(folder / "job_security_happiness.csv").set_axis(["a", "u", "b", "v", "n"], axis="columns")
    glm = in_r("stats", table, 'confint(glm(n ~ a + b + u:v, poisson, d), "u:v")')
    race("`linear_by_linear`, with profile limits", partial(linear_by_linear, table, "u", "v", "n"), {"glm": (glm, 2)})


def bayes(peers: Path) -> None:
    file = str(peers.parent / "data/ordinal/trolley.csv")
    if not importlib.util.find_spec("numpyro"):
        show("`cumulative_link_bayes`", "NumPyro is not installed")
        return
    ours = {
        "from Python": partial(python, "-c", _OURS.format(file=file, formula=_TROLLEY)),
        "by `simstudy fit`": partial(simstudy, "fit", file, "cumulative_link_bayes", f"formula={_TROLLEY}"),
    }
    for name, run in ours.items():
        pairs = [(run(), python("-c", _NUMPYRO.format(file=file))) for _ in range(3)]
        mine, theirs = (sorted(times, key=lambda timing: timing.seconds)[1] for times in zip(*pairs, strict=True))
        ratio(f"`cumulative_link_bayes` on Trolley, a whole process {name}", mine, "NumPyro", theirs, 2)
