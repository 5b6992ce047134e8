"""Data for the regression pack's studies, with known truths. Rows with train = 0 are new data to predict."""

import functools
import math
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le, Lt

from simstudy.contract import Sample
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import expit
from simstudy.methods.parameters import Finite, NotNegative, Size

_CLASSES = np.array(["A", "B", "C"], object)
_CUTS = np.array([-0.55, 0.55])


def rare_class(rng: np.random.Generator, n: Size = 300, intercept: Finite = -1.5, n_test: Size = 1000) -> Sample:
    """Three classes, whose log odds against A are 0.5·x + 0.5·d for B and intercept + x − d for C.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number of rows to fit.
    intercept : float
        The lower it is, the rarer is class C.
    n_test : int
        The number of further rows, with ``train`` false, on which to test predictions.

    Returns
    -------
    Sample
        The columns ``y``, a standard normal ``x``, ``d`` (1 in 30% of rows) and ``train``. The truths are the
        coefficients, such as ``C:x``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import rare_class
    >>> sample = rare_class(np.random.default_rng(1), intercept=-2)
    >>> list(sample.data)
    ['y', 'x', 'd', 'train']
    >>> round(float(sample.truth["C:Intercept"]), 2)
    -2.0
    """
    x = rng.standard_normal(n + n_test)
    d = 1.0 * (rng.random(n + n_test) < 0.3)
    utilities = np.array([0 * x, 0.5 * x + 0.5 * d, intercept + x - d]) + rng.gumbel(size=(3, len(x)))
    truth = {"B:Intercept": 0, "B:x": 0.5, "B:d": 0.5, "C:Intercept": intercept, "C:x": 1, "C:d": -1}
    return Sample({"y": _CLASSES[utilities.argmax(axis=0)], "x": x, "d": d, "train": np.arange(len(x)) < n}, truth)


def grouped(
    rng: np.random.Generator,
    groups: Annotated[int, Ge(2), Le(2_000_000)] = 20,
    group_variance: Annotated[float, Ge(0), Lt(1)] = 0.4,
    slope_sd: NotNegative = 0.0,
) -> Sample:
    """Groups of 10 rows: y = 0.5·v + (1 + s)·x + u + e. Half the groups have v = 1, and Var(u) + Var(e) = 1.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    groups : int
        The number of groups.
    group_variance : float
        Var(u), which is also the intraclass correlation if the slopes do not vary.
    slope_sd : float
        The SD of s, by which the groups' slopes differ.

    Returns
    -------
    Sample
        The columns ``y``, ``x``, ``v`` and ``group``. The truths are ``v``, ``x`` and ``group_variance``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import grouped
    >>> sample = grouped(np.random.default_rng(1), groups=30)
    >>> list(sample.data)
    ['y', 'x', 'v', 'group']
    >>> round(float(sample.truth["group_variance"]), 2)
    0.4
    """
    group = np.arange(groups).repeat(10)
    x = np.tile(np.linspace(-1.5, 1.5, 10), groups)
    u, s = rng.standard_normal((2, groups))[:, group] * [[math.sqrt(group_variance)], [slope_sd]]
    y = 0.5 * (group % 2) + (1 + s) * x + u + math.sqrt(1 - group_variance) * rng.standard_normal(len(x))
    return Sample(
        {"y": y, "x": x, "v": group % 2, "group": group}, {"v": 0.5, "x": 1, "group_variance": group_variance}
    )


def surface(
    rng: np.random.Generator, n: Size = 1000, shape: Literal["step", "plane"] = "step", n_test: Size = 1000
) -> Sample:
    """Five uniform predictors of y, and of a label that cuts y in three. In new rows, y is its true mean.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number of rows to fit.
    shape : {"step", "plane"}
        The mean of y: 2 where x1 and x2 both exceed 0.5 and otherwise 0, or √3·(x1 + x2 + x3).
    n_test : int
        The number of further rows, with ``train`` false, on which to test predictions.

    Returns
    -------
    Sample
        The columns ``y``, ``label``, ``train`` and ``x1`` to ``x5``. The truths ``test_mse`` and ``test_accuracy``
        are what knowing the true mean would reach.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import surface
    >>> sample = surface(np.random.default_rng(1), shape="step")
    >>> list(sample.data)
    ['y', 'label', 'train', 'x1', 'x2', 'x3', 'x4', 'x5']
    >>> round(float(sample.truth["test_accuracy"]), 2)
    0.57
    """
    x = rng.random((5, n + n_test))
    train = np.arange(n + n_test) < n
    mean, cuts = _surface(x, shape)
    noisy = mean + rng.standard_normal(len(mean))
    data = {"y": np.where(train, noisy, mean), "label": _CLASSES[np.searchsorted(cuts, noisy)], "train": train}
    truth = {"test_mse": 0, "test_accuracy": _best_accuracy(shape)}
    return Sample(data | {f"x{j + 1}": column for j, column in enumerate(x)}, truth)


def _surface(x: Floats, shape: str) -> tuple[Floats, Floats]:
    """The mean of y, and where the labels cut it."""
    if shape == "step":
        return 2.0 * ((x[0] > 0.5) & (x[1] > 0.5)), 0.5 + _CUTS
    return math.sqrt(3) * x[:3].sum(axis=0), 1.5 * math.sqrt(3) + _CUTS


@functools.cache
def _best_accuracy(shape: str) -> float:
    """That of knowing the true mean, by the midpoint rule."""
    from scipy.special import ndtr

    mean, cuts = _surface((np.indices((60, 60, 60)).reshape(3, -1) + 0.5) / 60, shape)
    return float(np.diff(ndtr(cuts - mean[:, None]), prepend=0, append=1).max(axis=1).mean())


def confounded(
    rng: np.random.Generator,
    n: Size = 1000,
    intercept: Finite = -2.0,
    strength: Finite = 0.5,
    hidden: Finite = 0.0,
    modification: Finite = 0.0,
    signs: bool = False,
) -> Sample:
    """Treatment has the log odds intercept + strength·(x1 + x2) + hidden·U, and the effect 1 + modification·x1.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number of people.
    intercept : float
        The log odds of treatment where all else is 0.
    strength : float
        How strongly the observed confounders x1 and x2 bear on treatment.
    hidden : float
        The effect of the unobserved U on the log odds of treatment, and on the outcome.
    modification : float
        How much the effect grows with x1.
    signs : bool
        Whether each x is −1 or 1, so that propensity scores tie. Otherwise it is standard normal.

    Returns
    -------
    Sample
        The columns ``y``, ``treated``, ``x1`` and ``x2``. The truth is ``att``, the average effect on the treated.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded
    >>> sample = confounded(np.random.default_rng(1), modification=0.5)
    >>> list(sample.data)
    ['y', 'treated', 'x1', 'x2']
    >>> round(float(sample.truth["att"]), 2)
    1.2
    """
    x = rng.standard_normal((2, n))
    u = rng.standard_normal(n)
    x1, x2 = np.sign(x) if signs else x
    treated = 1 * (rng.random(n) < expit(intercept + strength * (x1 + x2) + hidden * u))
    y = x1 + x2 + hidden * u + treated * (1 + modification * x1) + rng.standard_normal(n)
    att = 1 + modification * _treated_mean(intercept, strength, hidden, signs)
    return Sample({"y": y, "treated": treated, "x1": x1, "x2": x2}, {"att": att})


@functools.lru_cache(maxsize=64)
def _treated_mean(intercept: float, strength: float, hidden: float, signs: bool) -> float:
    """E(x1 | treated), by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    x, x_weights = (np.array([-1.0, 1.0]), np.ones(2)) if signs else (nodes, weights)
    chances = expit(intercept + strength * np.add.outer(x, x)[..., None] + hidden * nodes) @ weights @ x_weights
    return float(chances * x_weights @ x / (chances @ x_weights))
