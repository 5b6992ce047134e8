"""When a cell has had enough replications."""

from collections.abc import Iterator

import numpy as np

from simstudy.contract import InputError
from simstudy.measures.catalogue import Measure, find_measure
from simstudy.measures.columns import vector_columns
from simstudy.measures.shares import adjusted_mcse
from simstudy.simulating.publishing import CELL, summarize_cells
from simstudy.store.journal import Journal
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


def find_measure_of_a_cell(name: str) -> Measure:
    """One that ``precision`` and ``solve`` can go by."""
    measure = find_measure(name)
    if measure.name == "adjusted_power":
        raise InputError("adjusted_power rests on a second cell, so only a summary gives it. Use power here.")
    return measure


def check_precision(design: Design) -> None:
    if any(find_measure_of_a_cell(name).name == "seconds" for name in design.precision):
        raise InputError("precision cannot name seconds: the number of replications would differ from run to run.")


def imprecise_cells(journal: Journal, design: Design, cells: list[int], count: int) -> list[int]:
    """Those in which, at ``count`` replications, some estimator misses a target for some estimand."""
    targets = {find_measure(name): target for name, target in design.precision.items()}
    names = [measure.name for measure in targets]
    summary = summarize_cells(journal, design, dict.fromkeys(cells, count), ["bias", "mean_estimate", *names])
    owners = summary[CELL].to_numpy()
    used = summary["used"].to_numpy()
    # Estimates with no truth are only described, unless the study has no other kind. A test needs no truth.
    judged = (summary["bias"].notna() | summary["mean_estimate"].isna() | summary["bias"].isna().all()).to_numpy()
    # A vector is judged as a whole. An element that is seldom selected would never be precise.
    judged = judged & vector_columns(summary)["element"].isna().to_numpy()
    few = (used < _FEWEST_SUCCESSES) & judged
    short = set(owners[few].tolist())
    for measure, target in targets.items():
        value, mcse = summary[measure.name].to_numpy(), summary[f"{measure.name}_mcse"].to_numpy()
        if measure.is_share:
            is_one_share = vector_columns(summary)["vector"].isna().to_numpy() | (measure.of == "vector") | (mcse == 0)
            mcse = np.where(is_one_share, np.maximum(mcse, adjusted_mcse(value, used)), mcse)
        known = judged & ~np.isnan(value)
        short.update(owners[known & ~(mcse <= target)].tolist())
        if count <= FIRST_LOOK and len(cells) == len(design.cells) and not (known.any() or few.any()):
            raise InputError(
                f"precision names {measure.name}, which no estimator's results give: it needs {measure.needs}."
            )
    return [cell for cell in cells if cell in short]
