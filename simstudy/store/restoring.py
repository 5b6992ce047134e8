"""A finished run's parquet files as a journal again, for when the journal itself is damaged or deleted."""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from simstudy.engine.fit_columns import ERROR, FIELDS, MISSING, NON_FINITE, NOT_CONVERGED, OK, WHOLE_FIT, Fits, Outcome
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest
from simstudy.store.origins import Origin

_OF_AN_ESTIMAND = (ERROR, NON_FINITE, NOT_CONVERGED)


def restore_from_tables(folder: Folder, manifest: Manifest, journal: Journal) -> dict[int, int]:
    """Add the fits in estimates.parquet that the journal lacks. Returns each cell's number of replications."""
    design = manifest.design
    counts = {}
    journal.register(design.recipes)
    origins = {label: _joint_origin(manifest, label) for label in design.estimator_keys}
    tracebacks = {Outcome(found.status, found.message).cause: found.traceback for found in manifest.incidents}
    for cell, rows in enumerate(_cells(folder, list(manifest.columns.values()))):
        for label, own in rows.groupby("estimator", sort=False):
            fits = _fits(own)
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


def _joint_origin(manifest: Manifest, label: str) -> Origin:
    """The tables do not say which run made which row, so each rests on what any of them did."""
    key = manifest.design.estimator_keys[label]
    joint = Origin(f"{time.time_ns()}-restored-{key}", manifest.design.scenario_key, key)
    for origin in (origin for origin in manifest.origins if origin.estimator == key):
        merged = {name: getattr(joint, name) | getattr(origin, name) for name in ("inputs", "versions", "caveats")}
        joint = dataclasses.replace(joint, **merged, prepare_seconds=origin.prepare_seconds)
    return joint


def _cells(folder: Folder, parameters: list[str]) -> Iterator[pd.DataFrame]:
    """A cell's rows end where a parameter changes, or where an estimator and estimand begin a second time."""
    with pq.ParquetFile(folder.estimates) as file:
        held: list[pd.DataFrame] = []
        current = None
        begun = set()
        for number in range(file.num_row_groups):
            rows = file.read_row_group(number).to_pandas()
            first = 0
            for start in np.flatnonzero(rows["replication"].to_numpy() == 1).tolist():
                row = rows.iloc[start]
                values = repr(row[parameters].tolist())
                group = (row["estimator"], row["estimand"])
                if current is not None and (values != current or group in begun):
                    yield pd.concat([*held, rows.iloc[first:start]])
                    held = []
                    first = start
                    begun = set()
                current = values
                begun.add(group)
            held.append(rows.iloc[first:])
        yield pd.concat(held)


def _fits(rows: pd.DataFrame) -> Fits:
    fits = Fits(0, int(rows["replication"].max()))
    whole = fits.columns[WHOLE_FIT] = np.zeros(len(fits))
    for estimand, own in rows.groupby("estimand", sort=False):
        for name in ("truth", *FIELDS):
            if own[name].notna().any():
                fits.columns[str(estimand), name] = own[name].to_numpy(float)
        outcome = fits.columns[str(estimand), "outcome"] = np.zeros(len(fits))
        for position in np.flatnonzero((own["status"] != OK) | (own["message"] != "")).tolist():
            found = Outcome(own["status"].iloc[position], own["message"].iloc[position])
            if found.status == MISSING:
                outcome[position] = np.nan
            else:  # the rows do not show whether an error was the estimand's or the whole fit's
                (outcome if found.status in _OF_AN_ESTIMAND else whole)[position] = fits.code(found)
    return fits


def stored_journal(folder: Folder) -> Journal:
    """The folder's fits, to read only. Where the journal has been deleted or damaged, the tables give them."""
    journal = Journal(folder.journal_path(), writable=False)
    manifest = folder.read_manifest()
    if manifest.complete and (journal.was_damaged or not journal.recipes()) and folder.has_whole(folder.estimates):
        journal.close()
        journal = Journal()
        restore_from_tables(folder, manifest, journal)
    return journal
