"""From the journal to the tables that users read."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.contract import InputError, nearest
from simstudy.engine.fit_columns import OK, repeated
from simstudy.measures.catalogue import MEASURES
from simstudy.measures.extras import encode_extra
from simstudy.measures.groups import Grouped
from simstudy.measures.notes import Note, read_notes, write_notes
from simstudy.measures.options import Options
from simstudy.measures.statistic import Matrix
from simstudy.measures.summary import GIVING_WAY, SUMMARY_COLUMNS, join_summaries, summarize_groups
from simstudy.naming import EXTRA_PREFIX, free_name
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest
from simstudy.store.parquet import FIXED_COLUMNS, Extras, Layout, TableWriter
from simstudy.store.rows import Batch, Rows
from simstudy.study.design import Design

CELL = "cell number"  # No parameter's name has a space.
_INCIDENTS_KEPT = 200


def layout_of(manifest: Manifest) -> Layout:
    return Layout(manifest.design, manifest.columns, manifest.extras)


def grouped(layout: Layout, batch: Batch) -> Grouped:
    keys = layout.keys(batch.estimates).to_pandas()
    columns = {name: column for name, column in batch.estimates.columns.items() if name != "outcome"}
    of_fits = {name: column for name, column in batch.fits.columns.items() if name in ("replication", "seconds")}
    is_failure = np.array([outcome.status != OK for outcome in batch.outcomes], float)
    outcome = batch.fits.columns["outcome"]
    of_fits["failed"] = is_failure[outcome.astype(np.intp)] if is_failure.any() else repeated(0.0, len(outcome))
    elements = None
    if batch.elements:
        pairs = [batch.elements.get(group, (None, None)) for group in range(len(keys))]
        elements = pd.DataFrame(pairs, columns=["vector", "element"], dtype="str")
    estimates = replace(Grouped.consecutive(keys, batch.estimates.counts, columns), elements=elements)
    extras = {name: layout.extra(batch, name) for name in layout.extras}
    return with_fits(estimates, np.array(batch.fit_of), batch.fits.counts, of_fits, extras, layout.extras)


def with_fits(
    estimates: Grouped,
    fit_of: Matrix,
    counts: Iterable[int],
    columns: dict[str, Matrix],
    values: Mapping[str, pa.Array],
    extras: Extras,
) -> Grouped:
    """Add the fits' own columns, and the ``values`` of their extras."""
    described = {}
    for name, extra in extras.items():
        columns[f"extra {name}"], described[name] = encode_extra(
            values[name].to_pandas(), extra["column"], extra["kind"]
        )
    keys = estimates.keys.iloc[np.unique(fit_of, return_index=True)[1]].assign(estimand="")
    return replace(estimates, fits=Grouped.consecutive(keys, list(counts), columns), fit_of=fit_of, extras=described)


def summarize_cells(journal: Journal, design: Design, counts: Mapping[int, int], measures: list[str]) -> pd.DataFrame:
    """Some measures of some cells, told apart by CELL. An extra is "extra.NAME", and a lacking measure is NaN."""
    extras = {name: {"kind": kind, "column": EXTRA_PREFIX + name} for name, kind in journal.extras(design).items()}
    known = [
        name for name in measures if name in MEASURES or name.removeprefix(EXTRA_PREFIX).partition("[")[0] in extras
    ]
    options = Options.read(design.level, extras, measures=known)
    layout = Layout(design, {}, extras)
    layout.cells = {CELL: pa.array(range(len(design.cells)))}
    parts = [summarize_groups(grouped(layout, batch), options) for batch in Rows(journal, design, counts).batches()]
    summary = join_summaries(parts, _labelled(extras))
    return summary.assign(**{name + end: np.nan for name in measures if name not in summary for end in ("", "_mcse")})


def tabulate(
    journal: Journal,
    manifest: Manifest,
    replications: dict[int, int],
    writes: Sequence[Callable[[Layout, Batch], None]] = (),
) -> tuple[Manifest, pd.DataFrame]:
    """The manifest with its counts of fits, and the summary. One batch of cells is in memory at a time."""
    design = manifest.design
    taken = {*manifest.columns.values(), *SUMMARY_COLUMNS, *GIVING_WAY, *MEASURES, *FIXED_COLUMNS}
    extras = {
        name: {"kind": kind, "column": free_name(name, taken, EXTRA_PREFIX)}
        for name, kind in journal.extras(design).items()
    }
    manifest = replace(manifest.with_origins(journal.origins_of(design)), extras=extras)
    rows = Rows(journal, design, replications)
    layout = layout_of(manifest)
    parts = []
    with ThreadPoolExecutor(2) as writers:  # Arrow releases the GIL, so the files are written meanwhile.
        for batch in rows.batches():
            writing = [writers.submit(write, layout, batch) for write in writes]
            summary = summarize_groups(grouped(layout, batch), Options.read(design.level))
            parts.append(with_caveats(summary, _caveats(manifest, batch, summary.index)))
            for written in writing:
                written.result()
            del batch
    if not rows.fits:
        raise InputError("The run has no finished replications yet.")
    for name in design.estimands or ():
        if name not in rows.estimands and not (parts and name in set(parts[0]["estimand"])):
            raise InputError(f"estimands names '{name}', which no estimator returned. {nearest(name, rows.estimands)}")
    incidents = sorted(rows.incidents.values(), key=lambda incident: -incident.fits)[:_INCIDENTS_KEPT]
    counted = replace(
        manifest, fits=dict(rows.fits), seconds=dict(rows.seconds), incidents=incidents, vectors=list(rows.vectors)
    )
    return counted, join_summaries(parts, _labelled(extras))


def with_caveats(summary: pd.DataFrame, caveats: list[list[str]]) -> pd.DataFrame:
    """With each row's caveats first among its notes."""
    if not any(caveats):
        return summary
    notes = zip(caveats, summary["notes"], strict=True)
    return summary.assign(notes=[write_notes([*map(Note, texts), *read_notes(others)]) for texts, others in notes])


def _labelled(extras: Extras) -> list[str]:
    return [extra["column"] for extra in extras.values() if extra["kind"] == "label"]


def _caveats(manifest: Manifest, batch: Batch, groups: Iterable[int]) -> list[list[str]]:
    design = manifest.design
    known: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
    for origin in manifest.origins:
        known[origin.estimator] += [(text, set(cells or ())) for text, cells in origin.caveats.items()]
    of_fits = [
        list(
            {
                text: None
                for text, cells in known[design.estimator_keys[label]]
                if not cells or design.cell_keys[cell] in cells
            }
        )
        for cell, label, _ in batch.fits.groups
    ]
    return [of_fits[batch.fit_of[group]] for group in groups]


def publish(folder: Folder, journal: Journal, manifest: Manifest, replications: dict[int, int]) -> None:
    """Write the parquet files, and only then mark the run complete."""
    with contextlib.ExitStack() as stack:
        estimates, fits = (
            stack.enter_context(contextlib.closing(TableWriter(stack.enter_context(folder.replacing(path)))))
            for path in (folder.estimates, folder.fits)
        )
        writes = (
            lambda layout, batch: estimates.write(layout.estimates(batch)),
            lambda layout, batch: fits.write(layout.fits(batch)),
        )
        manifest, summary = tabulate(journal, manifest, replications, writes)
    with folder.replacing(folder.summary) as draft:
        summary.to_parquet(draft, index=False)
    folder.write_text(folder.manifest, replace(manifest, status="complete").to_text())
    folder.forget_silent_writers()
