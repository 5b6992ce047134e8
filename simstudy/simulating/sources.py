"""Estimates from a results folder, a file or a data frame, opened alike."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.measures.frames import ROLE_NAMES
from simstudy.measures.options import OPTION_NAMES
from simstudy.simulating.analysis import Analysis
from simstudy.simulating.imported import from_estimates
from simstudy.simulating.results import load


def summarize(source: pd.DataFrame | str | os.PathLike[str], **keywords: Any) -> pd.DataFrame:
    """The measures of a data frame, a file or a results folder.

    The keywords are the options of :meth:`Analysis.summary` and the column roles of :func:`from_estimates`.
    """
    options = {name: keywords.pop(name) for name in OPTION_NAMES if name in keywords}
    return open_source(source, keywords).summary(**options)


def open_source(source: Any, roles: Mapping[str, Any]) -> Analysis:
    if isinstance(source, Analysis) or (isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()):
        for name in roles:
            hint = "A run knows its own columns." if name in ROLE_NAMES else nearest(name, OPTION_NAMES)
            raise InputError(f"Unknown option '{name}'. {hint}")
        return source if isinstance(source, Analysis) else load(source)
    return from_estimates(source, **roles)
