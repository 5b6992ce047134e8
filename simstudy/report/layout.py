"""Tables of measures, laid out for reading. No measure is shown without its Monte Carlo SE."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from simstudy.measures.notes import NO_RELATIVE_BIAS, read_notes
from simstudy.measures.options import FAILURE_RULES
from simstudy.report.digits import supported_decimals, with_mcse
from simstudy.report.factors import key_columns, measure_columns, varying
from simstudy.tables import write_table

MCSE_NOTE = "Monte Carlo SEs are in brackets."
USUAL_MEASURES = ("bias", "empirical_se", "model_se", "rmse", "coverage")
_NOTES_SHOWN = 8


@dataclass
class Table:
    cells: pd.DataFrame
    title: str = ""
    notes: list[str] = field(default_factory=list)

    def write(self, form: str = "text") -> str:
        return write_table(self.cells, form, self.title, self.notes)


def formatted(summary: pd.DataFrame, measure: str, digits: int | None = None) -> pd.Series:
    """A measure as text. Each estimand has its own scale, and so its own decimals."""
    text = pd.Series("", summary.index, object)
    for _, rows in summary.groupby("estimand", sort=False, dropna=False):
        values, mcses = rows[measure].tolist(), rows[f"{measure}_mcse"].tolist()
        decimals = supported_decimals(values, mcses) if digits is None else digits
        text[rows.index] = [with_mcse(*pair, decimals) for pair in zip(values, mcses, strict=True)]
    return text


def usual_measures(summary: pd.DataFrame) -> list[str]:
    """What to show when the caller names nothing."""
    names = [
        *USUAL_MEASURES,
        "relative_precision",
        "bias_difference",
        "rmse_difference",
        "coverage_difference",
    ]
    if "mean_estimate" in summary and (summary["bias"].isna() & summary["mean_estimate"].notna()).any():
        names.insert(0, "mean_estimate")  # an estimand with no truth
    return [name for name in names if name in summary and summary[name].notna().any()] or measure_columns(summary)[:1]


def overview(summary: pd.DataFrame, measures: Sequence[str] | None = None) -> Table:
    """A row for each cell, estimator and estimand."""
    keys = [*varying(summary, key_columns(summary)[:-2]), "estimator"]
    keys += ["estimand"] if (summary["estimand"] != "").any() else []
    counts = ["replications", "failures"]
    counts += ["used"] if (summary["used"] != summary["replications"] - summary["failures"]).any() else []
    counts += ["pairs"] if "pairs" in summary else []
    measures = measures or usual_measures(summary)
    cells = summary[keys + counts].assign(**{name: formatted(summary, name) for name in measures})
    return Table(cells, notes=footnotes(summary, measures))


def write_summary(summary: pd.DataFrame, form: str, measures: Sequence[str] | None = None) -> str:
    """All of it, unrounded, as CSV or JSON; otherwise an overview."""
    return write_table(summary, form) if form in ("csv", "json") else overview(summary, measures).write(form)


def footnotes(summary: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """How failures were counted, and the notes that bear on these measures."""
    failures, total = summary["failures"].sum(), summary["replications"].sum()
    rule = FAILURE_RULES[summary["failure_rule"].iloc[0]]
    lines = [f"{MCSE_NOTE} {f'{failures:,} of {total:,} estimates failed.' if failures else 'No fit failed.'} {rule}"]
    found: Counter[tuple[str, str]] = Counter()
    several = summary["estimand"].nunique() > 1
    shows_relative = any("relative" in name or "percent" in name for name in measures)
    for row in summary.loc[summary["notes"] != "", ["estimator", "estimand", "notes"]].itertuples():
        who = f"{row.estimator}, {row.estimand}" if several else row.estimator
        for note in read_notes(row.notes):
            if shows_relative or note.text != NO_RELATIVE_BIAS:
                found[who, note.text] += note.replications
    by_note: dict[str, list[str]] = {}
    for (who, text), count in found.items():
        by_note.setdefault(f"{count:,} {text}" if count else text, []).append(who)
    lines += [f"{'; '.join(who)}: {note}." for note, who in by_note.items()]
    return lines if len(lines) <= _NOTES_SHOWN else [*lines[:_NOTES_SHOWN], "More is in the summary's notes column."]
