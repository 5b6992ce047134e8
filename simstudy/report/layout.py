"""Tables of measures, laid out for reading. No measure is shown without its Monte Carlo SE."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.catalogue import COMPARISONS, MEASURES, bundled_measure, is_a_mean, label_of
from simstudy.measures.columns import key_columns, measure_columns, own_column, varying, wholes
from simstudy.measures.marginal import AVERAGED, ONLY_MEANS
from simstudy.measures.notes import NO_RELATIVE_BIAS, left_the_textbook, read_notes
from simstudy.measures.options import FAILURE_RULES
from simstudy.measures.rounding import without_noise
from simstudy.measures.screening import AFTER_SELECTION
from simstudy.measures.shares import lacks_an_error, shown_mcse
from simstudy.measures.summary import COMPARED_WITH
from simstudy.report.digits import supported_decimals, with_fixed_decimals, with_mcse
from simstudy.report.factors import decides, each_fit_once, selects
from simstudy.report.labels import (
    estimand_text,
    estimator_text,
    names_text,
    relabelled,
)
from simstudy.tables import write_table

MCSE_NOTE = "Monte Carlo SEs are in brackets."
SHARE_NOTE = "A share of 0 or 1 has the SE that it would have with two more events and two more non-events."
USUAL_MEASURES = ("bias", "empirical_se", "model_se", "rmse", "coverage")
_OF_SELECTION = ("fdr", "fwer", "true_positive_rate", "false_positive_rate")
_EXTRAS_SHOWN = 6
_NOTES_SHOWN = 8
_OF_MCSES = {left_the_textbook(name) for name in MEASURES | COMPARISONS}


@dataclass
class Table:
    cells: pd.DataFrame
    title: str = ""
    notes: list[str] = field(default_factory=list)
    stubs: int = 0  # how many of the first columns name the rows

    def write(self, form: str = "text") -> str:
        return write_table(self.cells, form, self.title, self.notes, self.stubs)


def formatted(summary: pd.DataFrame, measure: str, digits: int | None = None) -> pd.Series:
    """A measure as text. Each estimand has its own scale, and so its own decimals."""
    text = pd.Series("", summary.index, object)
    shown = pd.DataFrame({"value": summary[measure], "mcse": shown_mcse(summary, measure)})
    shown = shown[~_is_own_comparison(summary, measure)]
    write = with_mcse if digits is None else with_fixed_decimals
    for _, rows in shown.groupby(summary["estimand"], sort=False, dropna=False):
        values, mcses = rows["value"].tolist(), rows["mcse"].tolist()
        decimals = supported_decimals(values, mcses) if digits is None else digits
        text[rows.index] = [write(value, mcse, decimals) for value, mcse in zip(values, mcses, strict=True)]
    return text


def check_digits(digits: object) -> None:
    if digits is not None and not (type(digits) is int and 0 <= digits <= 8):
        raise InputError(f"digits must be a whole number from 0 to 8, not {digits}.")


def with_differences(summary: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """The measures, and then the difference of each from the reference's, if there is a reference."""
    differences = (f"{name}_difference" for name in measures)
    return list(dict.fromkeys([*measures, *(name for name in differences if f"{name}_mcse" in summary)]))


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


def overview(summary: pd.DataFrame, measures: Sequence[str] | None = None, digits: int | None = None) -> Table:
    """A row for each cell, estimator and estimand."""
    check_digits(digits)
    summary = without_noise(summary)
    keys = [*varying(summary, key_columns(summary)[:-2]), "estimator"]
    keys += ["estimand"] if (summary["estimand"] != "").any() else []
    counts = ["replications", "failures"]
    counts += ["used"] if (summary["used"] != summary["replications"] - summary["failures"]).any() else []
    counts += ["pairs"] if "pairs" in summary else []
    measures = measures or usual_measures(summary)
    counts += filter(None, [after_selection(summary, measures)])
    cells = summary[keys + counts].assign(**{name: formatted(summary, name, digits) for name in measures})
    return Table(relabelled(cells, keys), notes=footnotes(summary, measures), stubs=len(keys))


def footnotes(summary: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """How failures were counted, and the notes that bear on these measures."""
    averaged = wholes(summary).any()
    of_errors = mcse_notes(summary, measures)
    summary = each_fit_once(summary)
    failures, total = summary["failures"].sum(), summary["replications"].sum()
    rule = FAILURE_RULES[summary["failure_rule"].iloc[0]]
    lines = [f"{MCSE_NOTE} {f'{failures:,} of {total:,} estimates failed.' if failures else 'No fit failed.'} {rule}"]
    if (reference := summary.attrs.get(COMPARED_WITH)) and any(map(_is_comparison, measures)):
        lines.append(f"Comparisons are with {estimator_text(reference)}, on the same data sets.")
    lines += of_errors
    if averaged:
        lines.append("A vector's bias, SEs, MSE, RMSE and coverage are each the average of its elements'.")
    if over := summary.attrs.get(AVERAGED):
        lines.append(f"Each measure is the mean of its cells' values over {names_text(over)}.")
    found: Counter[tuple[str, str]] = Counter()
    several = summary["estimand"].nunique() > 1
    shows_relative = any("relative" in name or "percent" in name for name in measures)
    shows_coverage = any("coverage" in name for name in measures)
    for row in summary.loc[summary["notes"] != "", ["estimator", "estimand", "notes"]].itertuples():
        who = estimator_text(row.estimator) + f", {estimand_text(row.estimand)}" * several
        for note in read_notes(row.notes):
            if note.text in _OF_MCSES:
                continue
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


def mcse_notes(summary: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """Where the Monte Carlo SEs of these measures are not the textbook's."""
    lines = []
    for name in measures:
        left = summary["notes"].str.contains(left_the_textbook(name), regex=False) & (summary[f"{name}_mcse"] > 0)
        counts = left.groupby(summary["estimator"], sort=False).agg(["sum", "size"])
        if who := [
            estimator_text(estimator) + f" ({some:,} of {total:,} values)" * (some < total)
            for estimator, some, total in counts[counts["sum"] > 0].itertuples()
        ]:
            lines.append(
                f"{label_of(name)}: mcse=auto left the textbook Monte Carlo SE, which assumes normal estimates, "
                f"for the robust one (delta method) for {'; '.join(who)}."
            )
    if any((lacks_an_error(summary, name) & ~_is_own_comparison(summary, name)).any() for name in measures):
        lines.append(SHARE_NOTE)
    return lines


def _is_comparison(measure: str) -> bool:
    return measure in COMPARISONS or measure.endswith("_difference")


def _is_own_comparison(summary: pd.DataFrame, measure: str) -> pd.Series:
    """Which rows would compare the reference with itself."""
    return (summary["estimator"] == summary.attrs.get(COMPARED_WITH)) & _is_comparison(measure)
