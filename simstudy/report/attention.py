"""What in a summary needs a reader's attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from simstudy.measures.columns import key_columns, own_column, varying, vector_columns, wholes
from simstudy.measures.marginal import AVERAGED
from simstudy.measures.rounding import without_noise
from simstudy.measures.shares import shown_mcse
from simstudy.report.digits import with_mcse
from simstudy.report.factors import caption, decides, levels
from simstudy.report.labels import (
    estimand_text,
    estimator_text,
)

_COVERAGE_MCSE = 0.01  # the most with which coverage is worth reporting
_FEWEST_INTERVALS = 50  # An element that was selected less often is too seldom seen to be flagged.


@dataclass(frozen=True)
class Finding:
    topic: str
    who: str
    text: str


def threshold(summary: pd.DataFrame) -> float:
    """In MCSEs. Chance alone flags some row of a measure in 1 study of 20, or fewer (Bonferroni)."""
    return max(3.0, NormalDist().inv_cdf(1 - 0.025 / len(summary)))


def distances(summary: pd.DataFrame, level: float) -> pd.DataFrame:
    """How far each measure lies from its target, in MCSEs."""
    alpha = 1 - level
    is_whole = wholes(summary)
    is_element = vector_columns(summary)["element"].notna()

    def from_nominal(share: pd.Series, mcse: pd.Series, target: float, trials: pd.Series) -> pd.Series:
        """By the error under the target, and less half a trial: a coverage of 100% has an MCSE of 0."""
        error = np.sqrt(level * alpha / trials)
        # A vector's elements are not independent, and the cells of an average need not be.
        error = error.where(~is_whole & (AVERAGED not in summary.attrs), np.fmax(error, mcse))
        return ((share - target).abs() - 0.5 / trials) / error

    intervals = summary[own_column(summary, "intervals")]
    coverage = from_nominal(summary["coverage"], summary["coverage_mcse"], level, intervals)
    size, fdr = (own_column(summary, name) for name in ("size", "fdr"))
    tests = (summary[size] * (1 - summary[size]) / summary[f"{size}_mcse"] ** 2).fillna(summary["used"])
    # A procedure for many tests is meant to reject each less often than α.
    tests_many = decides(summary, "reject", "p_value")
    liberal_or_single = (tests_many & (summary[size] > alpha)) | ~(is_whole | is_element)
    rounding = 1e-12 * summary["mean_estimate"].abs()
    found = {
        "bias": (summary["bias"].abs() - rounding) / summary["bias_mcse"],
        "coverage": coverage.where(~is_element | (intervals >= _FEWEST_INTERVALS)),
        "model_se_error": summary["model_se_error"].abs() / summary["model_se_error_mcse"],
        size: from_nominal(summary[size], summary[f"{size}_mcse"], alpha, tests).where(liberal_or_single),
    }
    if fdr:
        found[fdr] = ((summary[fdr] - alpha) / summary[f"{fdr}_mcse"]).where(tests_many)
    return pd.DataFrame(found)


def caveats(summary: pd.DataFrame, texts: list[str]) -> Iterator[Finding]:
    for text in texts:
        if estimators := summary.loc[summary["notes"].str.contains(text, regex=False), "estimator"].unique().tolist():
            yield Finding("Reproducibility", f"{', '.join(map(estimator_text, estimators))}:", f"{text}.")


def findings(summary: pd.DataFrame, level: float) -> list[Finding]:
    """``summary`` has a row for each element, since errors of opposite signs cancel in a vector's average."""
    flagged = distances(summary, level) > threshold(summary)
    alpha = round(1 - level, 12)
    size, fdr = (own_column(summary, name) or "" for name in ("size", "fdr"))
    together = summary[vector_columns(summary)["element"].isna()]
    apart = summary[~wholes(summary)]
    checks = [
        (together, "Failed fits", summary["failures"] > 0, "failure_rate", 0.0, "fails"),
        (together, "Size", flagged[size], size, alpha, f"does not have a size of {alpha:g}"),
        (together, "FDR", flagged[fdr] if fdr else False, fdr, alpha, f"has an FDR above {alpha:g}"),
        (apart, "Bias", flagged["bias"], "bias", 0.0, "is biased"),
        (summary, "Coverage", flagged["coverage"], "coverage", level, f"does not cover at {level:g}"),
        (
            apart,
            "Model SE",
            flagged["model_se_error"],
            "model_se_error",
            0.0,
            "has a model SE that misses the empirical SE",
        ),
        (together, "Outliers", summary["outliers"] > 0, "outliers", 0.0, "has outliers"),
    ]
    found = [finding for check in checks if np.any(check[2]) for finding in _by_estimator(*check)]
    summary = together
    needed = int(np.ceil(round(level * (1 - level) / _COVERAGE_MCSE**2, 6)))
    if (few := summary["used"] < needed).any():
        text = (
            f"{few.sum():,} of {len(summary):,} rows rest on fewer than {needed:,} replications, the fewest on "
            f"{summary['used'].min():,}. It takes that many for coverage to have an MCSE of {_COVERAGE_MCSE}."
        )
        found.append(Finding("Too few replications", "", text))
    return found


def overall_findings(overall: pd.DataFrame, cells: pd.DataFrame, level: float, has_ranges: bool) -> list[Finding]:
    """Departures that are clear on average over all the ``cells``, though most cells alone do not show them."""
    overall = without_noise(overall)
    flagged = distances(overall, level) > threshold(overall)
    pairs = [cells["estimator"], cells["estimand"]]
    shown_alone = (distances(cells, level) > threshold(cells)).groupby(pairs, sort=False).mean()
    counts = cells.groupby(pairs, sort=False).size()
    alpha = round(1 - level, 12)
    departures = {
        "bias": "is biased",
        "coverage": f"does not cover at {level:g}",
        "model_se_error": "has a model SE that misses the empirical SE",
        own_column(overall, "size"): f"does not have a size of {alpha:g}",
        own_column(overall, "fdr"): f"has an FDR above {alpha:g}",
    }
    names = ["estimator", *varying(overall, ["estimand"])]
    found = []
    for measure, verb in departures.items():
        for label, row in overall[flagged[measure]].to_dict("index").items() if measure else ():
            pair = row["estimator"], row["estimand"]
            if counts[pair] > 1 and (has_ranges or shown_alone[measure][pair] < 0.5):
                size = _size(overall, label, str(measure))
                text = f"{verb} on average over the {counts[pair]:,} cells: the mean is {size}."
                found.append(Finding("Over all cells", caption(names, [row[name] for name in names]), text))
    return found


def _size(summary: pd.DataFrame, label: Any, measure: str) -> str:
    text = with_mcse(summary[measure][label], shown_mcse(summary, measure)[label])
    return text + "%" * (measure == "model_se_error")


def _by_estimator(
    summary: pd.DataFrame, topic: str, flagged: pd.Series, measure: str, target: float, verb: str
) -> Iterator[Finding]:
    vector, element = (column for _, column in vector_columns(summary).items())
    parameters = varying(summary, key_columns(summary)[:-2])
    together = summary.assign(
        estimand=summary["estimand"].where(element.isna(), "the elements of " + vector.map(estimand_text))
    )
    names = ["estimator", *(["estimand"] if vector.notna().any() else varying(summary, ["estimand"]))]
    for values, rows in levels(together, names):
        if (off := rows[flagged[rows.index]]).empty:
            continue
        label = (off[measure] - target).abs().idxmax()
        worst = summary.loc[label]
        size = f"{worst[measure]:,}" if measure == "outliers" else _size(summary, label, measure)
        place = [*parameters, "estimand"] if pd.notna(element[label]) else parameters
        where = f", at {caption(place, worst[place])}" if place else ""
        unit = "cases" if pd.notna(element[label]) else "cells"
        among = rows[measure].notna().sum()
        text = f"{verb} in {len(off):,} of {among:,} {unit}. The worst is {size}{where}."
        if topic == "Size":
            outside = worst[own_column(summary, "bradley_size")] == "outside"
            text += f" That is {'outside' if outside else 'inside'} Bradley's liberal limits."
        yield Finding(topic, caption(names, values), text)
