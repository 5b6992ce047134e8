"""What a fit gives beside its estimates: its time and its extras. They are summarised, or split a summary."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures import statistic
from simstudy.measures.groups import Extra, Grouped
from simstudy.measures.options import Options
from simstudy.measures.statistic import Column, Integers, Matrix, Statistic
from simstudy.naming import EXTRA_PREFIX, free_name

MOST_LABELS = 50  # An extra with more has no shares, and cannot split a summary.


def encode_extra(values: pd.Series, column: str, kind: str) -> tuple[Column, Extra]:
    if kind != "label":
        return values.to_numpy(float, na_value=np.nan), Extra(column, kind)
    codes, labels = pd.factorize(values, sort=True)
    return np.where(codes < 0, np.nan, codes), Extra(column, kind, tuple(map(str, labels)))


def summarize_fits(grouped: Grouped, options: Options) -> dict[str, Column]:
    """The mean time, and each extra's mean or shares, for each group of estimates."""
    wanted = {measure.name for measure in options.measures if measure.of == "fit"}
    fits = grouped.fits
    if fits is None:
        names = [free_name("seconds", grouped.keys)] if "seconds" in wanted and not options.everything else []
        return {f"{name}{end}": np.full(len(grouped.counts), np.nan) for name in names for end in ("", "_mcse")}
    table: dict[str, Column] = {}
    everyone = np.arange(len(fits.counts))
    for groups in fits.batches(everyone, fits.units if options.aligns else everyone, fits.counts):
        columns, present = fits.matrices(groups, options.aligns)
        succeeded = present & (columns.get("failed", np.zeros(1)) == 0)
        if options.failures == "common":
            succeeded = in_all_of_unit(succeeded, fits.units[groups])
        references = reference_rows(fits, groups, options.reference)
        for name, values in _quantities(grouped, columns, succeeded, wanted, options):
            found: dict[str, Statistic] = {name: statistic.mean(values)}
            if references is not None:
                differences = np.where((references >= 0)[:, None], values - values[references], np.nan)
                found[f"{name}_difference"] = statistic.mean(differences)
            for column, measure in found.items():
                table.setdefault(column, np.full(len(everyone), np.nan))[groups] = measure.value
                table.setdefault(f"{column}_mcse", np.full(len(everyone), np.nan))[groups] = measure.mcse
    return {name: column[grouped.fit_of] for name, column in table.items()}


def _quantities(
    grouped: Grouped, columns: dict[str, Matrix], succeeded: Matrix, wanted: set[str], options: Options
) -> Iterator[tuple[str, Matrix]]:
    """A failed fit has taken time too, but its extras are left out with its estimates."""
    unknown = np.full(succeeded.shape, np.nan)
    if "seconds" in wanted and ("seconds" in columns or not options.everything):
        yield free_name("seconds", {*grouped.keys, *options.own_names}), columns.get("seconds", unknown)
    for name, extra in grouped.extras.items():
        if (options.everything or EXTRA_PREFIX + name in wanted) and name != options.given:
            values = np.where(succeeded, columns.get(f"extra {name}", unknown), np.nan)
            column = free_name(extra.column, options.own_names, EXTRA_PREFIX)
            if extra.kind != "label":
                yield column, values
            # One label too many is enough for join_summaries to see that there are too many.
            for code, label in enumerate(extra.labels[: MOST_LABELS + 1]):
                yield f"{column}[{label}]", np.where(np.isnan(values), np.nan, values == code)


def with_all_labels(summary: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Complete a summary that was joined from parts, each of which met only some of an extra's labels."""
    for column in columns:
        own = sorted(
            name
            for name in summary
            if name.removeprefix(EXTRA_PREFIX).startswith(f"{column.removeprefix(EXTRA_PREFIX)}[")
        )
        shares = [name for name in own if name.endswith("]")]
        if len(shares) > MOST_LABELS:
            summary = summary.drop(columns=own)
            continue
        for end in ("", "_mcse", "_difference", "_difference_mcse"):
            names = [name + end for name in shares if name + end in summary]
            given = summary[names].notna().any(axis="columns")
            summary.loc[given, names] = summary.loc[given, names].fillna(0.0)
    return summary


def reference_rows(grouped: Grouped, groups: Integers, reference: str | None) -> Integers | None:
    """For each of these groups, the place among them of the reference's in its unit, or −1."""
    if reference is None:
        return None
    units = grouped.units[groups]
    is_reference = grouped.keys["estimator"].to_numpy()[groups] == reference
    places = dict(zip(units[is_reference].tolist(), np.flatnonzero(is_reference).tolist(), strict=True))
    return np.array([places.get(unit, -1) for unit in units.tolist()])


def in_all_of_unit(flags: Matrix, units: Integers) -> Matrix:
    """Where a flag holds in every row that has the same unit."""
    order = np.argsort(units, kind="stable")
    _, starts, unit = np.unique(units[order], return_index=True, return_inverse=True)
    everywhere = np.empty_like(flags)
    everywhere[order] = np.logical_and.reduceat(flags[order], starts)[unit]
    return everywhere


def with_extras(grouped: Grouped, names: Iterable[str]) -> Grouped:
    """With these extras as columns beside the estimates."""
    lacking = [f"extra {name}" for name in names if f"extra {name}" not in grouped.columns]
    if not lacking:
        return grouped
    fits = grouped.fits
    assert fits
    assert grouped.fit_of is not None
    # A run's fits are in order, by group and then by replication.
    span = int(fits.columns["replication"].max()) + 1
    places = np.repeat(np.arange(len(fits.counts)), fits.counts) * span + fits.columns["replication"]
    rows = np.searchsorted(places, np.repeat(grouped.fit_of, grouped.counts) * span + grouped.columns["replication"])
    return replace(grouped, columns={**grouped.columns, **{name: fits.columns[name][rows] for name in lacking}})


def split_by(grouped: Grouped, name: str) -> Grouped:
    """Divide each group by an extra, which becomes a key. The fits that lack it, as failed ones do, are kept apart."""
    assert grouped.fits
    extra = grouped.extras[name]
    values = np.unique(grouped.fits.columns[f"extra {name}"])  # A NaN comes last, once.
    if len(values) > MOST_LABELS + 1:
        raise InputError(f"given={name} would split the summary {len(values):,} ways. The limit is {MOST_LABELS}.")
    shown = np.array([None if np.isnan(value) else extra.decoded(value) for value in values], object)

    def codes(columns: Mapping[str, Matrix]) -> Integers:
        return np.searchsorted(values, columns[f"extra {name}"])

    return with_extras(grouped, [name]).split(extra.column, shown, codes)
