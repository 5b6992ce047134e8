"""Data on which plain sandwich intervals are too narrow, for the study ``small_samples``."""

import math
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from simstudy.contract import InputError, Sample
from simstudy.methods.parameters import Size


def cluster_trial(
    rng: np.random.Generator,
    clusters: Annotated[int, Ge(2)] = 40,
    treated_clusters: Annotated[int, Ge(1)] = 3,
    cluster_size: Size = 10,
    icc: Annotated[float, Ge(0), Le(1)] = 0.3,
) -> Sample:
    """A cluster-randomised trial of a treatment that has no effect.

    Parameters
    ----------
    rng
        The replication's generator.
    clusters, treated_clusters, cluster_size
        The design.
    icc
        The share of the outcome's variance that lies between clusters.

    Returns
    -------
    Sample
        The columns ``group``, ``z``, ``s`` and a covariate ``x``, the outcome ``y``, and ``y`` cut into an ``event``
        and a ``rating`` from 0 to 2. Three fifths of people comply. Every truth is 0.
    """
    if treated_clusters >= clusters:
        raise InputError("treated_clusters must be fewer than clusters.")
    group = np.arange(clusters).repeat(cluster_size)
    x, error = rng.standard_normal((2, len(group)))
    y = math.sqrt(icc) * rng.standard_normal(clusters)[group] + math.sqrt(1 - icc) * error
    z = 1.0 * (group < treated_clusters)
    data = {"group": group, "z": z, "s": z * (rng.random(len(z)) < 0.6), "x": x, "y": y}
    data |= {"event": 1 * (y > 0), "rating": np.searchsorted([-0.43, 0.43], y)}
    return Sample(data, dict.fromkeys(("itt", "cace", "z"), 0.0))
