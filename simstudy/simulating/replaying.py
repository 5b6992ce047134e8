"""Drawing and fitting one replication of a run again."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from simstudy.contract import InputError, nearest
from simstudy.engine.agreement import row_of, without_local_labels
from simstudy.engine.fit_columns import WHOLE_FIT
from simstudy.engine.in_caller import replicate, runner_in_caller
from simstudy.simulating.requests import resolve
from simstudy.simulating.results import Results, from_journal
from simstudy.store.contents import refuse_missing_data
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.restoring import stored_journal
from simstudy.study.design import Design
from simstudy.study.model import Study
from simstudy.study.r_functions import save_rds
from simstudy.study.settings import MAX_REPLICATIONS
from simstudy.study.signature import conform
from simstudy.study.values import identity, label
from simstudy.tables import cell_key, write_table

_NEIGHBOURS = 100


@dataclass(frozen=True)
class Replay:
    data: Any
    truth: dict[str, Any]
    estimates: pd.DataFrame  # as the run's own rows
    differences: list[str]  # from the stored rows, in words
    fits: pd.DataFrame  # with the extras


def replay(
    results: Results | str | os.PathLike[str],
    replication: int,
    parameters: Mapping[str, object] | None = None,
    *,
    estimators: str | list[str] | None = None,
    pdb: bool = False,
    save: str | os.PathLike[str] | None = None,
) -> Replay:
    """Draw one replication's data again and refit it in this process, with no time limit.

    Unlike :func:`simstudy.load`, this runs the code that the study names.

    Parameters
    ----------
    results
        A run's results, or their folder.
    replication
        Its number, counting from 1.
    parameters
        Enough of the scenario's values to pick one cell.
    estimators
        The labels of those to fit. By default, all.
    pdb
        Whether to open the debugger where a fit fails.
    save
        A CSV or ``.rds`` file for the data, which is written before any fit can crash.

    Returns
    -------
    Replay
        Its ``data`` and ``truth``, the ``estimates`` and ``fits`` as a run's rows, and any ``differences`` from the
        stored rows.

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> results = simstudy.run(normal, [average], replications=5, workers=1, progress=False)
    >>> third = simstudy.replay(results, 3)
    >>> bool(third.data.mean() == results.estimates["estimate"][2])
    True
    """
    if isinstance(results, Results) and results.study:
        study = results.study
        manifest = results.manifest
        stored = results._journal()
    else:
        folder = Folder(results.path or "" if isinstance(results, Results) else results)
        manifest = folder.read_manifest()
        refuse_missing_data(folder)
        study = resolve(folder.study)
        stored = stored_journal(folder)
    design = study.design
    number = conform(replication, Annotated[int, Ge(1), Le(MAX_REPLICATIONS)], "replication")
    cell = _find_cell(design, parameters or {})
    labels = [estimators] if isinstance(estimators, str) else list(estimators or design.estimator_keys)
    for name in labels:
        if name not in design.estimator_keys:
            raise InputError(f"The study has no estimator '{name}'. {nearest(name, design.estimator_keys)}")
    journal = Journal()
    target = None if save is None else Path(save).absolute()  # The study may run in another folder.
    with runner_in_caller(study) as runner:
        draws, each_fit = replicate(runner, cell, number - 1, labels, pdb)
        data = next(draws.copies())
        if target:
            _save(draws.each_data_set, target)
        for name, fits in each_fit:
            journal.save(design, cell, name, fits, 0.0)
            if not pdb:
                for traceback in filter(None, fits.tracebacks.values()):
                    print(f"{name} failed:\n{traceback}", file=sys.stderr)
    differences = list(_differences(stored, manifest.design, journal, study, cell, number))
    for text in differences:
        warnings.warn(text, stacklevel=2)
    rows = from_journal(journal, replace(manifest, design=design), {cell: number})
    return Replay(data, draws.stated_truth(0), rows.estimates, differences, rows.fits)


def _differences(
    stored: Journal, of_run: Design, replayed: Journal, study: Study, cell: int, number: int
) -> Iterator[str]:
    """A sentence for each estimator whose replay is not its stored row."""
    design = study.design
    wanted = identity(design.fixed | design.cells[cell])
    same_cells = (position for position, own in enumerate(of_run.cells) if identity(of_run.fixed | own) == wanted)
    in_run = cell if of_run.cell_keys == design.cell_keys else next(same_cells, None)
    changed = sorted({"scenario or seed", "cells", "estimators"}.intersection(design.differences(of_run)))
    hint = f" The {' and '.join(changed)} changed since the run." if changed else ""
    if in_run is None:
        yield f"The run has no such cell to compare with.{hint}"
        return
    for name in (name for name in of_run.estimator_keys if name in design.estimator_keys):
        now = replayed.read(design, cell, name, number, number - 1)
        # Its neighbours give the scale of an estimate that has no SE.
        first = max(number - _NEIGHBOURS, 0)
        before = stored.read(of_run, in_run, name, number + _NEIGHBOURS, first)
        if np.isnan(now.columns[WHOLE_FIT][0]) or np.isnan(before.columns[WHOLE_FIT][number - 1 - first]):
            continue
        row, again = (row_of(fits, number - 1 - fits.start, of_run.estimands) for fits in (before, now))
        if study.archive:
            row, again = without_local_labels(row, again)
        if row.differences(again):
            yield f"{name} differs from its stored row: it now gives {row.contrast(again)}.{hint}"


def _find_cell(design: Design, parameters: Mapping[str, object]) -> int:
    cells = {position: design.fixed | cell for position, cell in enumerate(design.cells)}
    for key, value in parameters.items():
        name = key.removeprefix("scenario.")
        if name not in design.parameters:
            raise InputError(f"The scenario has no parameter '{name}'. {nearest(name, design.parameters)}")
        values = dict.fromkeys(label(cell[name]) for cell in cells.values())
        cells = {
            position: cell for position, cell in cells.items() if cell_key(label(cell[name])) == cell_key(label(value))
        }
        if not cells:
            raise InputError(f"No cell has {name}={label(value)}. It takes: {', '.join(list(values)[:20])}.")
    if len(cells) > 1:
        free = [name for name in design.parameters if len({label(cell[name]) for cell in cells.values()}) > 1]
        raise InputError(f"{len(cells)} cells match. Also give {', '.join(f'scenario.{name}=' for name in free)}.")
    return next(iter(cells))


def _save(data_sets: Sequence[Any], path: Path) -> None:
    data = data_sets[0]
    try:
        if path.suffix.lower() == ".rds":
            save_rds(data_sets, path)
            return
        if isinstance(data, np.ndarray | list):
            data = pd.DataFrame(data).add_prefix("column_")
        elif not isinstance(data, pd.DataFrame | pd.Series):
            columns: dict[str, Any] = {}
            for name, values in (data if isinstance(data, Mapping) else vars(data)).items():
                wide = np.ndim(values) == 2
                columns |= {f"{name}{j + 1}": c for j, c in enumerate(np.asarray(values).T)} if wide else {name: values}
            data = pd.DataFrame(columns, index=None if any(map(np.ndim, columns.values())) else [0])
        path.write_text(write_table(pd.DataFrame(data), "csv"), encoding="utf-8")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"This data is not one table ({error}). simstudy.replay() returns it as it is.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
