"""What drives a measure, and where it keeps within limits, in plain words and as tables."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import label_of
from simstudy.measures.columns import key_columns
from simstudy.measures.exploration import MODELLED
from simstudy.measures.fields import OTHER
from simstudy.measures.shares import adjusted_mcse, is_bundled_share
from simstudy.report.digits import rounded_alike, supported_decimals, with_fixed_decimals, with_mcse
from simstudy.report.factors import caption
from simstudy.report.labels import (
    estimand_text,
    estimator_text,
    name_text,
    relabelled,
    spelled_value_text,
)
from simstudy.report.layout import MCSE_NOTE, Table

SMALLEST_SHOWN = 0.01
_SMALLEST_NAMED = 0.05
_LEAST_ERROR = 1e-9  # A share is estimated even where one term has it all, so its error is a bound and not 0.
_MOST_NAMED = 4
_CONDITION = re.compile(r"([\w.]+) (=|>=|<=|is not) (.+?)(?=\)?(?:[,;]? (?:and|or) |$))")


def describe_shares(shares: pd.DataFrame) -> Iterator[str]:
    """A sentence for each measure, estimator and estimand."""
    for _, rows in shares.groupby(["measure", "estimator", "estimand"], sort=False):
        first = rows.to_dict("records")[0]
        subject = _subject(first, shares)
        if rows["share"].isna().all():
            yield f"{subject}: {_remarks(first)}.{_mark(first)}"
            continue
        named = rows[rows["share"] >= min(_SMALLEST_NAMED, rows["share"].max())].nlargest(_MOST_NAMED, "share")
        parts = [f"{share:.0%} {_from(term)}" for term, share in zip(named["term"], named["share"], strict=True)]
        remarks = f" Note that {_remarks(first)}." if _remarks(first) else ""
        yield (
            f"{subject} varies with an SD of {first['sd']:.2g}. Of that variation, {_listed(parts)}."
            f"{remarks}{_mark(first)}"
        )


def describe_limits(limits: pd.DataFrame) -> Iterator[str]:
    """A paragraph for each estimator and estimand."""
    for row in limits.to_dict("records"):
        subject = _subject(row, limits)
        if math.isnan(row["share"]):
            yield f"{subject}: {_remarks(row)}."
            continue
        is_modelled = MODELLED in row["notes"].split("; ")
        whole = "space" if is_modelled else "cells"
        ends = f" ({_percent(row['share_lower'])} to {_percent(row['share_upper'])})"
        sentences = [
            f"{subject} is {limit_text(row['lowest'], row['highest'])} in {_percent(row['share'])} of the {whole}"
            f"{ends if row['share_lower'] < row['share_upper'] else ''}."
        ]
        if 0 < row["share"] < 1 and row["rule"]:
            accuracy = _percent(row["rule_accuracy"])
            sentences.append(
                f"It is not where {_rule_text(row['rule'])}; that rule is right for {accuracy} of the {whole}."
            )
        elif 0 < row["share"] < 1:
            sentences.append("No simple rule says where.")
        decimals = supported_decimals([row["worst"]], [(row["worst_upper"] - row["worst_lower"]) / 4])
        worst, lower, upper = rounded_alike([row["worst"], row["worst_lower"], row["worst_upper"]], decimals)
        place = f", at {caption(list(row['point']), list(row['point'].values()))}" if row["point"] else ""
        sentences.append(f"Its worst is {worst} ({lower} to {upper}){place}.")
        sentences += [f"Note that {_remarks(row)}."] if _remarks(row) else []
        confirmation = f" {_confirmation(row)}" if "confirmed" in row else ""
        yield " ".join(sentences) + _mark(row) + confirmation


def shares_table(shares: pd.DataFrame) -> Table:
    """Terms go down and estimators across, in percentages."""
    largest = shares.groupby(["measure", "estimand", "term"], sort=False)["share"].transform("max")
    shown = shares[largest >= SMALLEST_SHOWN]
    texts = [
        with_fixed_decimals(100 * share, max(100 * mcse, _LEAST_ERROR), 1)
        for share, mcse in zip(shown["share"], shown["share_mcse"], strict=True)
    ]
    keys = ["measure", *(["estimand"] if shares["estimand"].nunique() > 1 else []), "term"]
    long = shown.assign(text=texts, measure=shown["measure"].map(label_of))
    rows = long[keys].drop_duplicates()
    cells = rows.merge(long.pivot(index=keys, columns="estimator", values="text").fillna("").reset_index())
    estimators = long["estimator"].unique()
    cells = relabelled(cells[[*keys, *estimators]].assign(term=cells["term"].map(term_text)), keys[1:-1])
    cells = cells.set_axis([*cells.columns[: len(keys)], *map(estimator_text, estimators)], axis="columns")
    notes = [
        f"{MCSE_NOTE} a:b is what a and b explain only together, and {OTHER} is what takes three factors or more. "
        f"Terms below {SMALLEST_SHOWN:.0%} are left out."
    ]
    notes += ["The shares are modelled."] if shares["notes"].str.startswith(MODELLED).any() else []
    return Table(cells, "Share of the variation (%), net of Monte Carlo error", notes, len(keys))


def predictions_table(predictions: pd.DataFrame) -> Table:
    """Each measure with its interval, to the digits that those support."""
    measures = [name for name in predictions if f"{name}_lower" in predictions]
    keys = key_columns(predictions)
    cells = relabelled(predictions[keys], keys)
    for name in measures:
        ends = predictions[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
        decimals = supported_decimals(ends[:, 0], (ends[:, 2] - ends[:, 1]) / 4)
        texts = (rounded_alike(row, decimals) for row in ends)
        cells[name] = ["{} ({} to {})".format(*text) if text[0] else "" for text in texts]
    remarks = [_remarks(row) for row in predictions[["notes"]].to_dict("records")]
    cells = cells.assign(notes=remarks) if any(remarks) else cells
    return Table(
        cells, notes=["Modelled from the fits at scattered points. 95% intervals are in brackets."], stubs=len(keys)
    )


def term_text(term: str, joint: str = ":") -> str:
    return joint.join(map(name_text, term.split(":")))


def limit_text(lowest: float, highest: float) -> str:
    if np.isfinite([lowest, highest]).all():
        return f"within {lowest:g} to {highest:g}"
    return f"at least {lowest:g}" if math.isfinite(lowest) else f"at most {highest:g}"


def _confirmation(row: Mapping[Any, Any]) -> str:
    value, mcse = row["confirmed"], row["confirmed_mcse"]
    if mcse == 0 and is_bundled_share(row["measure"]):
        mcse = adjusted_mcse(value, row["confirmed_replications"] - row["confirmed_failures"])
    text = with_mcse(value, mcse) or "no value"
    failed = f", and {row['confirmed_failures']:,.0f} of them failed" if row["confirmed_failures"] else ""
    return f"There, {row['confirmed_replications']:,.0f} fresh replications give {text}{failed}."


def _subject(row: Mapping[Any, Any], table: pd.DataFrame) -> str:
    measure = row["measure"].removesuffix("_difference")
    name = label_of(measure)
    name = name[0].lower() + name[1:] if name[1:2].islower() and name != measure else name
    name = name if measure == row["measure"] else f"difference from the reference in {name}"
    estimand = f" for {estimand_text(row['estimand'])}" if table["estimand"].nunique() > 1 else ""
    return f"{estimator_text(row['estimator'])}'s {name}{estimand}"


def _rule_text(rule: str) -> str:
    def printed(condition: re.Match[str]) -> str:
        name, relation, value = condition.groups()
        return f"{name_text(name)} {relation} {spelled_value_text(name, value)}"

    return _CONDITION.sub(printed, rule)


def _remarks(row: Mapping[Any, Any]) -> str:
    return "; ".join(note for note in row["notes"].split("; ") if note != MODELLED)


def _mark(row: Mapping[Any, Any]) -> str:
    return " (Modelled.)" if MODELLED in row["notes"].split("; ") else ""


def _from(term: str) -> str:
    if term == OTHER:
        return "from three or more factors together"
    return f"from {term_text(term, ' and ')}" + " together" * (":" in term)


def _listed(parts: list[str]) -> str:
    first = parts[0].replace(" from", " comes from", 1)
    return first if len(parts) == 1 else f"{', '.join([first, *parts[1:-1]])} and {parts[-1]}"


def _percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return "over 99%" if 0.995 <= share < 1 else "under 1%" if 0 < share <= 0.005 else f"{share:.0%}"
