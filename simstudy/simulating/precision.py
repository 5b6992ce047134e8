"""When a cell has had enough replications."""

from collections.abc import Iterator

import numpy as np

from simstudy.contract import InputError
from simstudy.measures.catalogue import MEASURES
from simstudy.measures.options import Options
from simstudy.measures.summary import summarize_groups
from simstudy.simulating.publishing import grouped
from simstudy.store.journal import Journal
from simstudy.store.parquet import Layout
from simstudy.store.rows import Rows
from simstudy.study.design import Design

FIRST_LOOK = 200
_FEWEST_SUCCESSES = 50  # an MCSE from fewer is itself too rough to stop on


def looks(limit: int) -> Iterator[int]:
    """200, 300, 400, 600, 800, 1,200, ... Fixed, so that a cell stops at the same count on any machine."""
    count = FIRST_LOOK
    while count < limit:
        yield count
        count = count * 4 // 3 if count % 3 == 0 else count * 3 // 2
    yield limit


def imprecise_cells(journal: Journal, design: Design, cells: list[int], count: int) -> list[int]:
    """Those in which, at ``count`` replications, some estimator misses a target for some estimand."""
    options = Options.read(design.level, measures=list({"bias": None, **design.precision}))
    layout = Layout(design, {})
    short = set()
    computed = set()
    for batch in Rows(journal, design, dict.fromkeys(cells, count)).batches():
        owners = np.array([cell for cell, _, _ in batch.groups])
        summary = summarize_groups(grouped(layout, batch), options)
        used = summary["used"].to_numpy()
        # Estimands with no truth are only described, unless the study has no other kind.
        judged = summary["bias"].notna().to_numpy() | ("truth" not in batch.columns)
        short.update(owners[(used < _FEWEST_SUCCESSES) & (judged | (used == 0))].tolist())
        for name, target in design.precision.items():
            value, mcse = summary[name].to_numpy(), summary[f"{name}_mcse"].to_numpy()
            if MEASURES[name].is_share:
                # With two events and two non-events added (Agresti & Coull 1998), 100% has an error too.
                share = (value * used + 2) / (used + 4)
                mcse = np.maximum(mcse, np.sqrt(share * (1 - share) / np.maximum(used, 1)))
            known = judged & ~np.isnan(value)
            short.update(owners[known & ~(mcse <= target)].tolist())
            computed |= {name} if known.any() or (used < _FEWEST_SUCCESSES).any() else set()
    if count <= FIRST_LOOK and len(cells) == len(design.cells) and (lacking := design.precision.keys() - computed):
        name = min(lacking)
        raise InputError(f"precision names {name}, which no estimator's results give: it needs {MEASURES[name].needs}.")
    return [cell for cell in cells if cell in short]
