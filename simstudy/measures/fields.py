"""One estimator's measure of one estimand over a whole design: at a grid's cells, or at points that fill the ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from simstudy.measures.statistic import Floats
from simstudy.ranges import Range

OTHER = "(other)"  # the term for the variation that no factor and no pair explains


@dataclass(frozen=True)
class Field:
    estimator: str
    estimand: str
    factors: pd.DataFrame  # those that vary
    values: Floats  # NaN where there is none
    errors: Floats  # that the values might have, with a column for each draw
    fixed: Mapping[str, object]  # the other parameters
    ranges: Mapping[str, Range] = field(default_factory=dict)  # of the factors that have one
    bounds: tuple[float, float] = (-math.inf, math.inf)  # of the measure
    is_modelled: bool = False
    varies: bool = False  # Its model has found that it does.
    note: str = ""
