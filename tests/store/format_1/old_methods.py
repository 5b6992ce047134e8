"""The study that made these folders, with the release that wrote format version 1."""

import random

import numpy as np

from simstudy import Estimate, NotConverged, Sample

HELD = np.random.default_rng(3)
LEGACY = np.random.RandomState(4)


def design(rng, n=8):
    return rng.normal(size=n)


def scenario(rng, prepared, n=8):
    return Sample({"y": prepared + rng.normal(size=n) + HELD.normal()}, truth={"mean": prepared.mean()})


def average(data):
    y = data["y"]
    if y[0] > 2:
        raise NotConverged("the first value is large")
    return Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)


def jittered(data, rng):
    return data["y"].mean() + rng.normal() + np.random.normal() + random.gauss() + LEGACY.normal()
