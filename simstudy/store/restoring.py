"""A finished run's parquet files as a journal again, for when the journal itself is damaged or deleted."""

import dataclasses
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from simstudy.engine.fit_columns import (
    ERROR,
    FIELDS,
    MISSING,
    NON_FINITE,
    NOT_CONVERGED,
    OK,
    SECONDS,
    WHOLE_FIT,
    Fits,
    Outcome,
)
from simstudy.engine.vector_columns import VectorColumns
from simstudy.naming import free_name
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest
from simstudy.store.origins import Origin

_OF_AN_ESTIMAND = (ERROR, NON_FINITE, NOT_CONVERGED)


def restore_from_tables(folder: Folder, manifest: Manifest, journal: Journal) -> dict[int, int]:
    """Add the fits in estimates.parquet that the journal lacks. Returns each cell's number of replications."""
    design = manifest.design
    counts: dict[int, int] = {}
    journal.register(design.recipes)
    origins = {label: _joint_origin(manifest, label) for label in design.estimator_keys}
    tracebacks = {Outcome(found.status, found.message).cause: found.traceback for found in manifest.incidents}
    if manifest.extras and not folder.has_whole(folder.fits):
        return counts  # Rows without their extras would pass for whole ones.
    for cell, (rows, fit_rows) in enumerate(stored_cells(folder, manifest)):
        for label, fits in fits_in(rows, fit_rows, manifest).items():
            fits.tracebacks = {outcome.cause: tracebacks.get(outcome.cause, "") for outcome in fits.outcomes}
            fits.replay_seconds = manifest.seconds.get(label, 0.0) / max(manifest.fits.get(label, 0), 1)
            fits.seconds = fits.replay_seconds * len(fits)
            counts[cell] = len(fits)
            if journal.missing(design, cell, label, 0, len(fits)):
                if origins[label].key not in journal.origins:
                    journal.update(origins[label])
                journal.save(design, cell, label, fits, 0.0, origins[label].key)
    journal.commit()
    return counts


def stored_cells(folder: Folder, manifest: Manifest) -> Iterator[tuple[pd.DataFrame, pd.DataFrame | None]]:
    """Each cell's rows of estimates.parquet, and of fits.parquet if there is one."""
    parameters = list(manifest.columns.values())
    of_fits = _cells(folder.fits, parameters) if folder.has_whole(folder.fits) else itertools.repeat(None)
    return zip(_cells(folder.estimates, parameters), of_fits, strict=False)


def fits_in(rows: pd.DataFrame, fit_rows: pd.DataFrame | None, manifest: Manifest) -> dict[str, Fits]:
    """One cell's rows, by estimator."""
    found = {}
    for label, own in rows.groupby("estimator", sort=False):
        found[label] = _fits(own, manifest)
        if fit_rows is not None:
            _add_times_and_extras(found[label], fit_rows[fit_rows["estimator"] == label], manifest)
    return found


def _joint_origin(manifest: Manifest, label: str) -> Origin:
    """The tables do not say which run made which row, so each rests on what any of them did."""
    key = manifest.design.estimator_keys[label]
    joint = Origin(f"{time.time_ns()}-restored-{key}", manifest.design.scenario_key, key)
    for origin in (origin for origin in manifest.origins if origin.estimator == key):
        merged = {name: getattr(joint, name) | getattr(origin, name) for name in ("inputs", "versions", "caveats")}
        joint = dataclasses.replace(joint, **merged, prepare_seconds=origin.prepare_seconds)
        joint.level = joint.level or origin.level
    return joint


def _cells(path: Path, parameters: list[str]) -> Iterator[pd.DataFrame]:
    """A cell's rows end where a parameter changes, or where an estimator and estimand begin a second time."""
    with pq.ParquetFile(path) as file:
        held: list[pd.DataFrame] = []
        current = None
        begun = set()
        for number in range(file.num_row_groups):
            rows = file.read_row_group(number).to_pandas()
            first = 0
            for start in np.flatnonzero(rows["replication"].to_numpy() == 1).tolist():
                row = rows.iloc[start]
                values = repr(row[parameters].tolist())
                group = (row["estimator"], row.get("estimand"))
                if current is not None and (values != current or group in begun):
                    yield pd.concat([*held, rows.iloc[first:start]])
                    held = []
                    first = start
                    begun = set()
                current = values
                begun.add(group)
            held.append(rows.iloc[first:])
        yield pd.concat(held)


def _fits(rows: pd.DataFrame, manifest: Manifest) -> Fits:
    fits = Fits(0, int(rows["replication"].max()))
    whole = fits.columns[WHOLE_FIT] = np.zeros(len(fits))
    position = rows["replication"].to_numpy() - 1
    outcome = np.zeros(len(rows))
    for (status, message), which in rows.groupby(["status", "message"], sort=False).indices.items():
        if status == MISSING:
            outcome[which] = np.nan
        elif status in _OF_AN_ESTIMAND:  # The rows do not show whether an error was the estimand's or the whole fit's.
            outcome[which] = fits.code(Outcome(status, message))
        elif status != OK or message:
            whole[position[which]] = fits.code(Outcome(status, message))
    fields = {"outcome": outcome}
    for name in ("truth", *FIELDS):
        if (column := free_name(name, ["reject"] if "reject" in manifest.columns else [])) in rows:
            fields[name] = rows[column].to_numpy(float)

    row, estimands = pd.factorize(rows["estimand"])
    matrices = {name: np.full((len(estimands), len(fits)), np.nan) for name in fields}
    for name, values in fields.items():
        matrices[name][row, position] = values
    elements: dict[str, dict[int, str]] = defaultdict(dict)
    for number, estimand in enumerate(estimands):
        if vector := next((name for name in manifest.vectors if estimand.startswith(f"{name}[")), None):
            elements[vector][number] = estimand[len(vector) + 1 : -1]
        else:
            fits.columns |= {(estimand, name): column for name, column in _given(matrices, number).items()}
    for vector, labels in elements.items():
        fits.vectors[vector] = VectorColumns(len(fits), tuple(labels.values()), _given(matrices, list(labels)))
    return fits


def _given(matrices: dict[str, np.ndarray], rows: int | list[int]) -> dict[str, np.ndarray]:
    return {name: m[rows] for name, m in matrices.items() if name == "outcome" or not np.isnan(m[rows]).all()}


def _add_times_and_extras(fits: Fits, rows: pd.DataFrame, manifest: Manifest) -> None:
    position = rows["replication"].to_numpy() - 1
    fits.column(SECONDS)[position] = rows[free_name("seconds", manifest.columns)]
    for name, extra in manifest.extras.items():
        column = rows[extra["column"]]
        if column.notna().any():
            column = column.astype("Int64") if extra["kind"] == "integer" else column
            fits.extra(name)[position] = column.to_numpy(object, na_value=None)


def stored_journal(folder: Folder) -> Journal:
    """The folder's fits, to read only. Where the journal has been deleted or damaged, the tables give them."""
    journal = Journal(folder.journal_path(), writable=False)
    manifest = folder.read_manifest()
    if manifest.complete and (journal.was_damaged or not journal.recipes()) and folder.has_whole(folder.estimates):
        journal.close()
        journal = Journal()
        restore_from_tables(folder, manifest, journal)
    return journal
