"""The paper's study as a user would write it: a plain NumPy scenario, and two estimators from their equations."""

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jax.scipy.stats import norm

import simstudy


def trial(rng, bimodal=False, odds_ratio=0.5, pi_deviation=0.0, nace=0.0, n=500):
    x, z = rng.standard_normal(n), rng.random(n) < 0.5
    complier = rng.random(n) < 1 / (1 + np.exp(-np.log(odds_ratio) * x))
    noise = rng.standard_normal(n) + bimodal * complier * (3 * (rng.random(n) < 0.5) - 1.5)
    y = np.where(complier, 1 + 0.5 * z, 1 - pi_deviation + nace * z) + noise
    return simstudy.Sample({"x": x, "z": z, "s": complier & z, "y": y}, truth={"cace": 0.5})


def er_start(data):
    z, s, y = data["z"], data["s"], data["y"]
    control, takers, refusers = (y @ rows / rows.sum() for rows in (1 - z, s, z - s))
    return {"a": 0, "b": 0, "c": control, "cace": takers - control, "cx": 0, "lc": 0, "n": refusers, "nx": 0, "ln": 0}


@simstudy.maximum_likelihood(start=er_start)
def er_joint(p, data):
    x, z, s, y = data["x"], data["z"], data["s"], data["y"]
    share = sigmoid(p["a"] + p["b"] * x)
    complier = norm.pdf(y, p["c"] + p["cace"] * z + p["cx"] * x, jnp.exp(p["lc"]))
    never_taker = norm.pdf(y, p["n"] + p["nx"] * x, jnp.exp(p["ln"]))
    return jnp.log(share * complier * (1 - z + s) + (1 - share) * never_taker * (1 - s))


@simstudy.estimating_equations(start={"a": 0, "b": 0, "c": 0, "cace": 0, "cx": 0})
def pi_weighting(p, data):
    x, z, s, y = data["x"], data["z"], data["s"], data["y"]
    share = sigmoid(p["a"] + p["b"] * x)
    residual = jnp.where(z, s, share) * (y - p["c"] - p["cace"] * z - p["cx"] * x)
    return [z * (s - share), z * (s - share) * x, residual, residual * z, residual * x]
