"""The results of a run, in memory or on disk. Opening them runs none of the study's code."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.contract import InputError
from simstudy.measures.exploration import Exploration
from simstudy.measures.groups import Grouped
from simstudy.report.factors import select
from simstudy.report.labels import labels_in_use
from simstudy.simulating.analysis import Analysis
from simstudy.simulating.comparison import Comparison, stored_publication
from simstudy.simulating.provenance import provenance
from simstudy.simulating.publishing import grouped, layout_of, publish, tabulate, with_caveats
from simstudy.simulating.schedule import Schedule
from simstudy.simulating.stored_groups import read_groups
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest
from simstudy.store.origins import same_origins
from simstudy.store.parquet import decode_text
from simstudy.store.restoring import stored_journal
from simstudy.store.rows import Rows
from simstudy.study.model import Study

if TYPE_CHECKING:
    from simstudy.report.description import Provenance


class Results(Analysis):
    """The results of a study, from :func:`simstudy.run` or :func:`simstudy.load`.

    It has all the methods of :class:`simstudy.Analysis`.

    Attributes
    ----------
    manifest
        The design, the library versions and the time that the fits took.
    comparison
        With the published figures that the study names, if any, when it was run in this process.

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> results = simstudy.run(normal, [average], replications=5, workers=1, progress=False)
    >>> results.estimates["replication"].tolist(), len(results.failures)
    ([1, 2, 3, 4, 5], 0)
    """

    def __init__(self, manifest: Manifest, summary: pd.DataFrame, rows: Rows | None, folder: Folder | None) -> None:
        self.manifest = manifest
        design = manifest.design
        ranges = {manifest.columns[name]: scattered for name, scattered in design.ranges.items()}
        sharing = [manifest.columns[name] for name in design.common_random_numbers]
        super().__init__(self._groups, design.level, manifest.extras, bool(manifest.vectors), summary, ranges, sharing)
        self._labels = design.labels
        self._rows, self._folder = rows, folder
        self.study: Study | None = None  # with its code, if it was run in this process
        self.comparison: Comparison | None = None  # from a run whose study names published figures

    @property
    def path(self) -> Path | None:
        """The results folder, or None for results in memory."""
        return self._folder.path if self._folder else None

    @property
    def complete(self) -> bool:
        """False for a run that was stopped: its tables hold the replications that it finished."""
        return self.manifest.complete

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each cell, replication, estimator and estimand."""
        if self._rows is None:
            return pd.read_parquet(self._unchanged().estimates)
        return _joined(map(layout_of(self.manifest).estimates, self._rows.batches()))

    @cached_property
    def fits(self) -> pd.DataFrame:
        """A row for each cell, replication and estimator, with its status, its seconds and its extras."""
        if self._rows is None and self.manifest.format_version > 1:
            return pd.read_parquet(self._unchanged().fits)
        rows = self._rows
        if rows is None:  # Format version 1 has no such file, and no time for each fit.
            schedule = Schedule(self._journal(), self.manifest.design)
            schedule.is_done()
            rows = Rows(schedule.journal, schedule.design, schedule.replications)
        return _joined(map(layout_of(self.manifest).fits, rows.batches()))

    @property
    def failures(self) -> pd.DataFrame:
        """Failed fits by estimator and cause, each with the first replication that met it."""
        return self._incidents(failed=True)

    @property
    def warnings(self) -> pd.DataFrame:
        """Fits that succeeded with warnings, laid out as :attr:`failures`."""
        return self._incidents(failed=False).drop(columns=["status", "traceback"])

    @property
    def caveats(self) -> list[str]:
        """What the audit found that every summary must say, such as that an estimator cannot be reproduced."""
        return list({text: None for origin in self.manifest.origins for text in origin.caveats})

    def _journal(self) -> Journal:
        """The fits behind these results, to read only."""
        return self._rows.journal if self._rows else stored_journal(self._unchanged())

    def _annotated(self, summary: pd.DataFrame) -> pd.DataFrame:
        if not (caveats := self.caveats):
            return summary
        keys = [*self.manifest.columns.values(), "estimator"]
        stored = self.summary().drop_duplicates(keys)
        notes = summary[keys].merge(stored[[*keys, "notes"]], how="left")["notes"]
        return with_caveats(summary, [[text for text in caveats if text in said] for said in notes])

    def _confirmed(self, limits: pd.DataFrame, exploration: Exploration, replications: int) -> pd.DataFrame:
        from simstudy.simulating.confirming import refuse_changed_code, run_afresh
        from simstudy.simulating.requests import resolve

        study = self.study or resolve(self._unchanged().study)
        refuse_changed_code(study, self.manifest.design)
        names = {column: name for name, column in self.manifest.columns.items()}
        column, options = limits["measure"].iloc[0], exploration.options
        rows: list[dict[str, object]] = []
        for (field, _), point in zip(exploration.fields(column), limits["point"], strict=True):
            if not np.isfinite(field.values).any():
                rows.append({})
                continue
            place = {**field.fixed, **point}
            scattered = {names[key]: place[key] for key in exploration.ranges}
            of_grid = {name: place[key] for key, name in names.items() if name not in scattered}
            journal, design = run_afresh(study, of_grid, scattered, field.estimator, options, replications)
            fresh = from_journal(journal, replace(self.manifest, design=design), {0: replications})
            found = select(fresh._summarized(options), {"estimator": field.estimator, "estimand": field.estimand})
            row = found[found["estimand"] == field.estimand].iloc[0]
            of_row = {"": column, "_mcse": f"{column}_mcse", "_replications": "replications", "_failures": "failures"}
            rows.append({f"confirmed{end}": row[name] for end, name in of_row.items()})
        return pd.concat([limits.drop(columns="notes"), pd.DataFrame(rows), limits["notes"]], axis="columns")

    def _groups(self) -> Iterator[Grouped]:
        """The estimates, some whole cells at a time."""
        if self._rows:
            layout = layout_of(self.manifest)
            yield from (grouped(layout, batch) for batch in self._rows.batches())
        else:
            yield from read_groups(self._unchanged(), self.manifest, self.summary())

    def _default_output(self, name: str) -> Path:
        return Path(self._folder.shown if self._folder else "", name)

    def _provenance(self) -> "Provenance":
        known = provenance(self.manifest, self._folder, self.caveats)
        comparison = self.comparison
        try:
            if not comparison and self._folder and self.complete:
                publication = stored_publication(self._unchanged().study, self.manifest.design)
                comparison = publication.compare(self.summary) if publication else None
        except InputError:  # The rest of the report needs no file outside the folder.
            return replace(
                known, verdict=["The table of published figures that the study names can no longer be read."]
            )
        if not comparison:
            return known
        comparison = replace(comparison, labels=labels_in_use())
        return replace(known, published=comparison.tables(), verdict=comparison.verdict())

    def _incidents(self, failed: bool) -> pd.DataFrame:
        rows: list[dict[str, object]] = [
            {**vars(incident), "cell": self.manifest.design.cells[incident.cell]}
            for incident in self.manifest.incidents
            if (incident.status != "ok") == failed
        ]
        return pd.DataFrame(
            rows, columns=["estimator", "status", "fits", "message", "cell", "replication", "traceback"]
        )

    def _unchanged(self) -> Folder:
        """The folder that still holds these results, since a later run moves them to previous/."""
        assert self._folder
        for folder in (self._folder, Folder(self._folder.path / "previous")):
            now = folder.read_manifest() if folder.manifest.exists() else None
            same_design = now and now.complete and now.design.gives_same_rows(self.manifest.design)
            if now and same_design and same_origins(now.origins, self.manifest.origins):
                return folder
        raise InputError(f"Other runs have since written to {self._folder.shown}. Run this study again.")


def _joined(batches: Iterable[Iterator[pa.Table]]) -> pd.DataFrame:
    return pa.concat_tables(decode_text(table) for tables in batches for table in tables).to_pandas()


def load(path: str | os.PathLike[str]) -> Results:
    """Open the results that a run wrote to a folder. None of the study's code is run.

    Parameters
    ----------
    path
        The folder. If its run was stopped, the finished replications are given, with a warning.

    Returns
    -------
    Results

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> _ = simstudy.run(normal, [average], replications=5, workers=1, output="results/means", progress=False)
    >>> len(simstudy.load("results/means").estimates)
    5
    """
    folder = Folder(path)
    manifest = folder.read_manifest()
    if manifest.complete:
        if folder.lost_tables(manifest):
            with folder.reporting_disk_errors(), folder.guard(), contextlib.closing(stored_journal(folder)) as journal:
                repair_tables(folder, manifest, journal)
            manifest = folder.read_manifest()
        with pq.ParquetFile(folder.summary) as file:  # pandas would import Arrow's data sets for this small table.
            return Results(manifest, file.read(use_threads=False).to_pandas(), None, folder)
    journal = stored_journal(folder)
    if manifest.shards:
        refuse_missing_shards(journal, manifest)
    counts = {cell: manifest.design.replications_of(cell) for cell in range(len(manifest.design.cells))}
    results = from_journal(journal, manifest, counts, folder)
    warnings.warn(
        f"The run in {folder.shown} is incomplete: the replications column counts what it has finished.",
        stacklevel=2,
    )
    return results


def repair_tables(folder: Folder, manifest: Manifest, journal: Journal) -> None:
    """Write the parquet files again if one is missing or damaged."""
    lost = folder.lost_tables(manifest)
    if not lost:
        return
    schedule = Schedule(journal, manifest.design)
    if not schedule.is_done():
        raise InputError(
            f"{folder.shown} has lost {lost[0]}, and some of its fits. Running the study again restores it."
        )
    warnings.warn(f"{' and '.join(lost)} in {folder.shown} was missing or damaged, and is made again.", stacklevel=2)
    publish(folder, journal, manifest, schedule.replications)


def from_journal(journal: Journal, manifest: Manifest, counts: dict[int, int], folder: Folder | None = None) -> Results:
    return Results(*tabulate(journal, manifest, counts), Rows(journal, manifest.design, counts), folder)


def missing_shards(journal: Journal, manifest: Manifest) -> list[str]:
    design = manifest.design
    count = manifest.shards or 1
    shards = [(number, count) for number in range(1, count + 1)]
    return ["{}/{}".format(*s) for s in shards if not Schedule(journal, design, s).is_done()]


def refuse_missing_shards(journal: Journal, manifest: Manifest) -> None:
    if missing := missing_shards(journal, manifest):
        raise InputError(f"The run is incomplete. Missing or unfinished: shard {', '.join(missing)}.")
