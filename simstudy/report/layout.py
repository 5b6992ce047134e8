"""Tables of measures, laid out for reading. No measure is shown without its Monte Carlo SE."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from simstudy.measures.catalogue import bundled_measure, is_a_mean
from simstudy.measures.columns import key_columns, measure_columns, own_column, varying, wholes
from simstudy.measures.marginal import AVERAGED, ONLY_MEANS
from simstudy.measures.notes import NO_RELATIVE_BIAS, read_notes
from simstudy.measures.options import FAILURE_RULES
from simstudy.measures.screening import AFTER_SELECTION
from simstudy.report.digits import supported_decimals, with_mcse
from simstudy.report.factors import decides, each_fit_once, selects
from simstudy.tables import write_table

MCSE_NOTE = "Monte Carlo SEs are in brackets."
USUAL_MEASURES = ("bias", "empirical_se", "model_se", "rmse", "coverage")
_OF_SELECTION = ("fdr", "fwer", "true_positive_rate", "false_positive_rate")
_EXTRAS_SHOWN = 6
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

    def has(name: str) -> bool:
        return bool((column := own_column(summary, name)) and summary[column].notna().any())

    names = [*USUAL_MEASURES, "adjusted_power"]
    if "mean_estimate" in summary and (summary["bias"].isna() & summary["mean_estimate"].notna()).any():
        names.insert(0, "mean_estimate")  # An estimand has no truth.
    if wholes(summary).any():  # A mean of the elements' RMSEs would flatter a method that is exact for most of them.
        names[names.index("rmse")] = "mse"
    elif summary.attrs.get(AVERAGED) and not has("rmse") and not has("empirical_se"):
        names[names.index("rmse") : names.index("rmse") + 1] = ["mean_se", "mse"]
    only_tests = decides(summary, "p_value") & summary.get("mean_estimate", summary["used"]).isna()
    if selects(summary):
        names = [*_OF_SELECTION, *names]
    elif (only_tests | decides(summary, "reject")).any():
        names[-1:] = ["size", "power", "adjusted_power", "power_difference"]
    else:
        names.append("simultaneous_coverage")
    names += ["relative_precision", "bias_difference", "rmse_difference", "coverage_difference"]
    others = [name for name in measure_columns(summary) if not bundled_measure(name.removesuffix("_difference"))]
    extras = [name for name in others if not name.endswith("_difference")][:_EXTRAS_SHOWN]
    return [str(own_column(summary, name)) for name in names if has(name)] + extras or measure_columns(summary)[:1]


def after_selection(summary: pd.DataFrame, measures: Sequence[str]) -> str | None:
    """The column that counts intervals, if a coverage is shown that rests only on those of selected terms."""
    column = own_column(summary, "intervals")
    if column is None or not any("coverage" in name for name in measures):
        return None
    some = (summary[column] > 0) & ((summary[column] < summary["used"]) | wholes(summary))
    return column if (some & decides(summary, "reject")).any() else None


def overview(summary: pd.DataFrame, measures: Sequence[str] | None = None) -> Table:
    """A row for each cell, estimator and estimand."""
    keys = [*varying(summary, key_columns(summary)[:-2]), "estimator"]
    keys += ["estimand"] if (summary["estimand"] != "").any() else []
    counts = ["replications", "failures"]
    counts += ["used"] if (summary["used"] != summary["replications"] - summary["failures"]).any() else []
    counts += ["pairs"] if "pairs" in summary else []
    measures = measures or usual_measures(summary)
    counts += filter(None, [after_selection(summary, measures)])
    cells = summary[keys + counts].assign(**{name: formatted(summary, name) for name in measures})
    return Table(cells, notes=footnotes(summary, measures))


def write_summary(summary: pd.DataFrame, form: str, measures: Sequence[str] | None = None) -> str:
    """All of it, unrounded, as CSV or JSON; otherwise an overview."""
    return write_table(summary, form) if form in ("csv", "json") else overview(summary, measures).write(form)


def footnotes(summary: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """How failures were counted, and the notes that bear on these measures."""
    averaged = wholes(summary).any()
    summary = each_fit_once(summary)
    failures, total = summary["failures"].sum(), summary["replications"].sum()
    rule = FAILURE_RULES[summary["failure_rule"].iloc[0]]
    lines = [f"{MCSE_NOTE} {f'{failures:,} of {total:,} estimates failed.' if failures else 'No fit failed.'} {rule}"]
    if averaged:
        lines.append("A vector's bias, SEs, MSE, RMSE and coverage are each the average of its elements'.")
    if over := summary.attrs.get(AVERAGED):
        lines.append(f"Each measure is the mean of its cells' values over {', '.join(over)}.")
    found: Counter[tuple[str, str]] = Counter()
    several = summary["estimand"].nunique() > 1
    shows_relative = any("relative" in name or "percent" in name for name in measures)
    shows_coverage = any("coverage" in name for name in measures)
    for row in summary.loc[summary["notes"] != "", ["estimator", "estimand", "notes"]].itertuples():
        who = f"{row.estimator}, {row.estimand}" if several else row.estimator
        for note in read_notes(row.notes):
            if note.text == AFTER_SELECTION:
                if shows_coverage:  # The table has their number in each row.
                    found[who, "coverage rests only on the intervals of selected terms"] = 0
            elif note.text == ONLY_MEANS:
                if not all(map(is_a_mean, measures)):
                    found[who, note.text] = 0
            elif shows_relative or note.text != NO_RELATIVE_BIAS:
                found[who, note.text] += note.replications
    by_note: dict[str, list[str]] = {}
    for (who, text), count in found.items():
        by_note.setdefault(f"{count:,} {text}" if count else text, []).append(who)
    lines += [f"{'; '.join(who)}: {note}." for note, who in by_note.items()]
    return lines if len(lines) <= _NOTES_SHOWN else [*lines[:_NOTES_SHOWN], "More is in the summary's notes column."]
