"""From the journal to the two tables that users read."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from simstudy.contract import InputError, nearest
from simstudy.measures.groups import Grouped
from simstudy.measures.notes import Note, read_notes, write_notes
from simstudy.measures.options import Options
from simstudy.measures.summary import summarize_groups
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest
from simstudy.store.parquet import EstimatesWriter, Layout
from simstudy.store.rows import Batch, Rows

_INCIDENTS_KEPT = 200


def grouped(layout: Layout, batch: Batch) -> Grouped:
    columns = {name: column for name, column in batch.columns.items() if name != "outcome"}
    return Grouped.consecutive(layout.keys(batch).to_pandas(), batch.counts, columns)


def tabulate(
    journal: Journal,
    manifest: Manifest,
    replications: dict[int, int],
    write: Callable[[pa.Table], None] | None = None,
) -> tuple[Manifest, pd.DataFrame]:
    """The manifest with its counts of fits, and the summary. One batch of cells is in memory at a time."""
    design = manifest.design
    manifest = manifest.with_origins(journal.origins_of(design))
    rows = Rows(journal, design, replications)
    layout = Layout(design, manifest.columns)
    parts = []
    for batch in rows.batches():
        summary = summarize_groups(grouped(layout, batch), Options.read(design.level))
        parts.append(with_caveats(summary, _caveats(manifest, batch)))
        if write:
            for table in layout.tables(batch):
                write(table)
        del batch
    if not rows.fits:
        raise InputError("The run has no finished replications yet.")
    for name in design.estimands or ():
        if name not in rows.estimands and not (parts and name in set(parts[0]["estimand"])):
            raise InputError(f"estimands names '{name}', which no estimator returned. {nearest(name, rows.estimands)}")
    incidents = sorted(rows.incidents.values(), key=lambda incident: -incident.fits)[:_INCIDENTS_KEPT]
    counted = replace(manifest, fits=dict(rows.fits), seconds=dict(rows.seconds), incidents=incidents)
    return counted, pd.concat(parts, ignore_index=True)


def with_caveats(summary: pd.DataFrame, caveats: list[list[str]]) -> pd.DataFrame:
    """With each row's caveats first among its notes."""
    if not any(caveats):
        return summary
    notes = zip(caveats, summary["notes"], strict=True)
    return summary.assign(notes=[write_notes([*map(Note, texts), *read_notes(others)]) for texts, others in notes])


def _caveats(manifest: Manifest, batch: Batch) -> list[list[str]]:
    design = manifest.design
    known: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
    for origin in manifest.origins:
        known[origin.estimator] += [(text, set(cells or ())) for text, cells in origin.caveats.items()]
    return [
        list(
            {
                text: None
                for text, cells in known[design.estimator_keys[label]]
                if not cells or design.cell_keys[cell] in cells
            }
        )
        for cell, label, _ in batch.groups
    ]


def publish(folder: Folder, journal: Journal, manifest: Manifest, replications: dict[int, int]) -> None:
    """Write both parquet files, and only then mark the run complete."""
    with folder.replacing(folder.estimates) as draft, contextlib.closing(EstimatesWriter(draft)) as writer:
        manifest, summary = tabulate(journal, manifest, replications, writer.write)
    with folder.replacing(folder.summary) as draft:
        summary.to_parquet(draft, index=False)
    folder.write_text(folder.manifest, replace(manifest, status="complete").to_text())
    folder.forget_silent_writers()
