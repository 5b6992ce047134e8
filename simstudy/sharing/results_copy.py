"""A folder's finished results, copied for the archive's study and without the author's paths."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.sharing.privacy import Scrubber
from simstudy.sharing.project import Project
from simstudy.sharing.survey import Survey
from simstudy.store.folder import Folder
from simstudy.store.manifest import Manifest
from simstudy.store.origins import Origin
from simstudy.store.parquet import TableWriter
from simstudy.study.inputs import Input

Change = Callable[[str], str]


def copy_results(source: Folder, manifest: Manifest, project: Project, stage: Folder, staged: Survey) -> Manifest:
    """The journal stays behind: it holds the rows of other designs too, and the tables can stand in for it."""
    scrub = Scrubber(project.places, project.variables)
    relocate = project.places.relocate
    # These columns must go on matching the study's values.
    changes: dict[str, Change] = dict.fromkeys([*manifest.columns.values(), "estimator"], relocate)
    changes |= dict.fromkeys(("estimand", "status", "element", "vector", "decision", "failure_rule"), str)
    for table in (source.estimates, source.fits):
        with pq.ParquetFile(table) as file, contextlib.closing(TableWriter(stage.path / table.name)) as writer:
            writer.write(_changed(file.read_row_group(k), changes, scrub) for k in range(file.num_row_groups))
    summary = pd.read_parquet(source.summary)
    for name in summary.select_dtypes(["str", "object"]):
        summary[name] = summary[name].map(functools.cache(changes.get(name, scrub)), na_action="ignore")
    # A label's share is in a column that bears the label.
    summary.rename(columns=lambda name: scrub(name) if "[" in name else name).to_parquet(stage.summary, index=False)

    old, new = manifest.design, staged.design
    labels = dict(zip(old.estimator_keys, new.estimator_keys, strict=True))
    copied = replace(
        manifest,
        design=new,
        shards=None,
        fits={labels[label]: count for label, count in manifest.fits.items()},
        seconds={labels[label]: seconds for label, seconds in manifest.seconds.items()},
        incidents=[
            replace(one, estimator=labels[one.estimator], message=scrub(one.message), traceback=scrub(one.traceback))
            for one in manifest.incidents
        ],
        origins=_origins(manifest, project, stage, staged),
    )
    stage.manifest.write_text(copied.to_text(), encoding="utf-8")
    return copied


def _changed(table: pa.Table, changes: Mapping[str, Change], otherwise: Change) -> pa.Table:
    columns = {}
    for name in table.column_names:
        columns[name] = table[name]
        if pa.types.is_string(table[name].type) or pa.types.is_large_string(table[name].type):
            encoded = table[name].combine_chunks().dictionary_encode()
            texts = pa.array(map(changes.get(name, otherwise), encoded.dictionary.to_pylist()), pa.string())
            columns[name] = texts.take(encoded.indices)
    return pa.table(columns)


def _origins(manifest: Manifest, project: Project, stage: Folder, staged: Survey) -> list[Origin]:
    """Under the archive's keys, and resting on the archive's files."""
    old, new = manifest.design, staged.design
    estimators = dict(zip(old.estimator_keys.values(), new.estimator_keys.values(), strict=True))
    cells = dict(zip(old.cell_keys, new.cell_keys, strict=True))

    @functools.cache
    def moved(used: Input) -> tuple[Input, str] | None:
        if used.kind != "variable" and not used.is_relative:
            path = project.path_of(used)
            if not project.places.holds(path):
                return None  # a program, or a file that was looked for and not found
            used = used._replace(name=str(stage.path / project.places.of(path))).portable(staged.home)
            if Path(used.name).is_absolute():
                used = used._replace(name=os.path.relpath(used.name, staged.working_folder))
        return used, used.digest(staged.home)

    with contextlib.chdir(staged.working_folder):
        return [
            replace(
                origin,
                scenario=new.scenario_key,
                estimator=estimators[origin.estimator],
                inputs=dict(filter(None, map(moved, origin.inputs))),
                caveats={
                    text: keys and [cells[k] for k in keys if k in cells] for text, keys in origin.caveats.items()
                },
            )
            for origin in manifest.origins
        ]
