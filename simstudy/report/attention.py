"""What in a summary needs a reader's attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from simstudy.report.digits import supported_decimals, with_mcse
from simstudy.report.factors import caption, key_columns, levels, varying

_COVERAGE_MCSE = 0.01  # the most with which coverage is worth reporting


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
    # Under the target, and less half a replication: a coverage of 100% has an MCSE of 0.
    coverage = (summary["coverage"] - level).abs() - 0.5 / summary["used"]
    rounding = 1e-12 * summary["mean_estimate"].abs()
    return pd.DataFrame(
        {
            "bias": (summary["bias"].abs() - rounding) / summary["bias_mcse"],
            "coverage": coverage / np.sqrt(level * (1 - level) / summary["used"]),
            "model_se_error": summary["model_se_error"].abs() / summary["model_se_error_mcse"],
        }
    )


def caveats(summary: pd.DataFrame, texts: list[str]) -> Iterator[Finding]:
    for text in texts:
        if estimators := summary.loc[summary["notes"].str.contains(text, regex=False), "estimator"].unique().tolist():
            yield Finding("Reproducibility", f"{', '.join(estimators)}:", f"{text}.")


def findings(summary: pd.DataFrame, level: float) -> list[Finding]:
    flagged = distances(summary, level) > threshold(summary)
    checks = (
        ("Failed fits", summary["failures"] > 0, "failure_rate", 0.0, "fails"),
        ("Bias", flagged["bias"], "bias", 0.0, "is biased"),
        ("Coverage", flagged["coverage"], "coverage", level, f"does not cover at {level:g}"),
        (
            "Model SE",
            flagged["model_se_error"],
            "model_se_error",
            0.0,
            "has a model SE that misses the empirical SE",
        ),
        ("Outliers", summary["outliers"] > 0, "outliers", 0.0, "has outliers"),
    )
    found = [finding for check in checks for finding in _by_estimator(summary, *check)]
    needed = int(np.ceil(round(level * (1 - level) / _COVERAGE_MCSE**2, 6)))
    if (few := summary["used"] < needed).any():
        text = (
            f"{few.sum():,} of {len(summary):,} rows rest on fewer than {needed:,} replications, the fewest on "
            f"{summary['used'].min():,}. It takes that many for coverage to have an MCSE of {_COVERAGE_MCSE}."
        )
        found.append(Finding("Too few replications", "", text))
    return found


def _by_estimator(
    summary: pd.DataFrame, topic: str, flagged: pd.Series, measure: str, target: float, verb: str
) -> Iterator[Finding]:
    names = ["estimator", *varying(summary, ["estimand"])]
    parameters = varying(summary, key_columns(summary)[:-2])
    for values, rows in levels(summary, names):
        if (off := rows[flagged[rows.index]]).empty:
            continue
        worst = off.loc[(off[measure] - target).abs().idxmax()]
        if measure == "outliers":
            size = f"{worst[measure]:,}"
        else:
            value = worst[measure]
            mcse = worst[f"{measure}_mcse"]
            size = with_mcse(value, mcse, supported_decimals([value], [mcse])) + (
                "%" if measure == "model_se_error" else ""
            )
        where = f", at {caption(parameters, worst[parameters])}" if parameters else ""
        yield Finding(
            topic,
            caption(names, values),
            f"{verb} in {len(off):,} of {len(rows):,} cells. The worst is {size}{where}.",
        )
