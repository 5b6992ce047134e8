"""Estimates from a results folder, a file or a data frame, opened alike."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.measures.options import OPTION_NAMES
from simstudy.measures.roles import ROLE_NAMES, Columns
from simstudy.simulating.analysis import Analysis
from simstudy.simulating.imported import from_estimates
from simstudy.simulating.results import load

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str] | Analysis
_SELECTING = ("measure", "where", "estimators", "estimands")


def summarize(
    source: Source,
    *,
    estimate: Columns = None,
    se: Columns = None,
    truth: Columns | float | Mapping[str, float] = None,
    estimator: Columns = None,
    by: Columns = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Compute the measures of a data frame, a file or a results folder.

    Parameters
    ----------
    source
        The estimates. A results folder knows its own columns.
    estimate, se, truth, estimator, by
        As for :func:`simstudy.from_estimates`.
    **keywords
        Its other arguments, and the options of :meth:`simstudy.Analysis.summary`.

    Returns
    -------
    pandas.DataFrame
        A row for each cell, estimator and estimand, with each measure and its Monte Carlo SE.

    Examples
    --------
    >>> import pandas as pd, simstudy
    >>> table = pd.DataFrame({"b": [0.9, 1.1, 1.3, 1.1], "se": 0.1})
    >>> simstudy.summarize(table, estimate="b", truth=1)[["bias", "bias_mcse"]].round(3)
       bias  bias_mcse
    0   0.1      0.082
    """
    roles = {"estimate": estimate, "se": se, "truth": truth, "estimator": estimator, "by": by}
    keywords |= {role: value for role, value in roles.items() if value is not None}
    options = {name: keywords.pop(name) for name in (*OPTION_NAMES, *_SELECTING) if name in keywords}
    return open_source(source, keywords).summary(**options)


def open_source(source: Source, roles: Mapping[str, Any]) -> Analysis:
    if isinstance(source, Analysis):
        analysis = source
    elif isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        analysis = load(source)
    else:
        return from_estimates(source, **roles)
    if roles:
        name = next(iter(roles))
        hint = "A run knows its own columns." if name in ROLE_NAMES else nearest(name, OPTION_NAMES)
        raise InputError(f"Unknown option '{name}'. {hint}")
    return analysis
