"""A row of measures for each group of estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.measures.catalogue import MEASURES
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Groups

SUMMARY_COLUMNS = (
    "replications",
    "failures",
    *(f"{name}{end}" for name in MEASURES for end in ("", "_mcse")),
)


def summarize_groups(counts: Any, columns: Mapping[str, Any], level: float) -> dict[str, Any]:
    groups = Groups(np.asarray(counts))
    usable = np.isfinite(columns.get("estimate", np.full(groups.rows, np.nan)))
    used = groups.sum(usable).astype(np.intp)
    replications = Replications(used, {name: column[usable] for name, column in columns.items()}, level)
    table = {"replications": groups.counts, "failures": groups.counts - used}
    with np.errstate(all="ignore"):
        for name, measure in MEASURES.items():
            statistic = measure(replications)
            table[name], table[f"{name}_mcse"] = statistic.value, statistic.mcse
    return table
