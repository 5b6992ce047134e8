"""Making some of a folder's fits again, and comparing them with its tables."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.contract import InputError
from simstudy.engine.agreement import Row, row_of, without_local_labels
from simstudy.engine.audit import spread_over
from simstudy.engine.blocks import Block
from simstudy.engine.execution import Execution
from simstudy.engine.fit_columns import CRASHED, TIMEOUT
from simstudy.engine.progress import Progress
from simstudy.simulating.publishing import layout_of
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest, library_versions
from simstudy.store.parquet import decode_text
from simstudy.store.recorder import Recorder
from simstudy.store.restoring import fits_in, stored_cells
from simstudy.store.rows import Rows
from simstudy.study.model import Study

_FEWEST_REPLICATIONS = 2

_Sample = dict[int, dict[tuple[int, str], Row]]  # by cell, and then by position and estimator


@dataclass
class Tally:
    """Of one estimator's refits."""

    agreed: int = 0
    failed_alike: int = 0
    differed: int = 0
    first_difference: str = ""


def affordable_replications(manifest: Manifest, seconds: float, most: int) -> int:
    """How many could be refitted in that time, at the speed of the run."""
    each = sum(manifest.seconds.get(label, 0.0) / max(count, 1) for label, count in manifest.fits.items())
    return most if each * most <= seconds else max(_FEWEST_REPLICATIONS, int(seconds / each))


def refit(study: Study, folder: Folder, manifest: Manifest, count: int) -> tuple[dict[str, Tally], Recorder]:
    """Refit ``count`` replications, spread over the cells. The recorder holds the files and libraries they used."""
    design = manifest.design
    if (
        len(study.design.cells) != len(design.cells)
        or study.design.estimator_keys.keys() != design.estimator_keys.keys()
    ):
        raise InputError("study.yaml does not give the cells and estimators of the stored rows.")
    stored = _choose(folder, manifest, count)
    versions = library_versions(study.dependencies.libraries())
    for function in study.dependencies.external_functions():
        versions |= function.versions()
    with contextlib.chdir(study.working_folder):
        recorder = Recorder(Journal(), study.design, study.dependencies, versions)
        with Execution(study, Progress(design.name, show=False), in_caller=False) as execution:
            execution.run([list(_blocks(stored))], recorder, proven=design.estimator_keys)
    tallies = {label: Tally() for label in design.estimator_keys}
    for cell, rows in stored.items():
        again = _as_stored(recorder.journal, replace(manifest, design=study.design), cell, list(rows))
        for position, label in rows:
            row, other = without_local_labels(rows[position, label], again[position, label])
            tally = tallies[label]
            if row.differences(other):
                tally.differed += 1
                where = f"replication {position + 1} ({design.describe_cell(cell)})"
                tally.first_difference = tally.first_difference or f"{where} gives {row.contrast(other)}"
            elif row.numbers:
                tally.agreed += 1
            else:
                tally.failed_alike += 1
    return tallies, recorder


def _choose(folder: Folder, manifest: Manifest, count: int) -> _Sample:
    """The same each time. It holds a success of every estimator that has one in the chosen cells."""
    cells = range(len(manifest.design.cells))
    chosen = spread_over(cells, min(count, len(cells)))
    shares = {cell: count // len(chosen) + (k < count % len(chosen)) for k, cell in enumerate(chosen)}
    rng = np.random.default_rng(0)
    unproven = set(manifest.design.estimator_keys)
    sample: _Sample = defaultdict(dict)
    for cell, (rows, fit_rows) in zip(cells, stored_cells(folder, manifest), strict=False):
        if cell not in shares:
            continue
        length = int(rows["replication"].max())
        positions = set(rng.permutation(length)[: shares[cell]].tolist())
        for label, fits in fits_in(rows, fit_rows, manifest).items():
            successes = np.flatnonzero(fits.successes()).tolist()
            added = successes[:1] if label in unproven and positions.isdisjoint(successes) else []
            if successes:
                unproven.discard(label)
            # A time limit or a crash tells of the machine, and not of the fit.
            of_machine = fits.with_status(TIMEOUT) | fits.with_status(CRASHED)
            for position in sorted([*positions, *added]):
                if position < len(fits) and not of_machine[position]:
                    sample[cell][position, label] = row_of(fits, position)
    return sample


def _blocks(sample: _Sample) -> Iterator[Block]:
    for cell, rows in sample.items():
        labels = defaultdict(list)
        for position, label in rows:
            labels[position].append(label)
        yield from (Block(cell, tuple(own), position, position + 1) for position, own in labels.items())


def _as_stored(
    journal: Journal, manifest: Manifest, cell: int, wanted: list[tuple[int, str]]
) -> dict[tuple[int, str], Row]:
    """New fits by way of the tables' layout, so that both sides have lost and gained the same."""
    layout = layout_of(manifest)
    fits = {}
    for batch in Rows(journal, manifest.design, {cell: max(wanted)[0] + 1}).batches():
        fits = fits_in(_frame(layout.estimates(batch)), _frame(layout.fits(batch)), manifest)
    lacking = Row({}, "it returned none of the estimands")
    return {(k, label): row_of(fits[label], k) if label in fits else lacking for k, label in wanted}


def _frame(tables: Iterator[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(map(decode_text, tables)).to_pandas()
