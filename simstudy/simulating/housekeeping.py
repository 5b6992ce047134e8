"""Joining the folders of shards, and removing rows that no longer hold."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from simstudy.contract import InputError
from simstudy.simulating.publishing import publish
from simstudy.simulating.results import Results, load, refuse_missing_shards
from simstudy.simulating.schedule import Schedule
from simstudy.store.access import exclusive_journal, refuse_only_copy
from simstudy.store.folder import Folder
from simstudy.store.journal import Segment
from simstudy.store.origins import conflicting_input
from simstudy.study.design import Design, Recipe


def merge(folders: Iterable[str | os.PathLike[str]], output: str | os.PathLike[str] | None = None) -> Results:
    """Join shards that wrote to separate folders.

    Parameters
    ----------
    folders
        Those of all the shards of one study.
    output
        The folder for the whole results. The default is ``results/<study>``.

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
    >>> for k in (1, 2):
    ...     simstudy.run(normal, [average], replications=6, shard=f"{k}/2", output=f"shard{k}", progress=False)
    >>> len(simstudy.merge(["shard1", "shard2"], "whole").estimates)
    6
    """
    sources = [Folder(path) for path in ([folders] if isinstance(folders, str | os.PathLike) else folders)]
    if not sources:
        raise InputError("merge needs the folders of the shards.")
    manifest = sources[0].read_manifest()
    for source in sources[1:]:
        if differences := source.read_manifest().design.differences(manifest.design):
            raise InputError(f"{source.shown} and {sources[0].shown} differ in: {', '.join(differences)}.")
    target = Folder(output or Path("results", manifest.design.name))
    with target.reporting_disk_errors():
        target.create()
        with exclusive_journal(target) as journal:
            refuse_only_copy(target, journal)
            for source in (source for source in sources if not source.path.samefile(target.path)):
                with exclusive_journal(source) as shard:
                    journal.copy_from(shard)
            refuse_missing_shards(journal, manifest)
            if differing := conflicting_input(journal.origins_of(manifest.design)):
                raise InputError(f"The shards cannot be joined: {differing} was not the same for all of them.")
            schedule = Schedule(journal, manifest.design)
            assert schedule.is_done()
            target.begin(replace(manifest, status="incomplete"), sources[0].study.read_text(encoding="utf-8"))
            publish(target, journal, manifest, schedule.replications)
    return load(target.shown)


def clean(
    path: str | os.PathLike[str],
    unused: bool = False,
    confirm: Callable[[pd.DataFrame], bool] = lambda plan: True,
) -> pd.DataFrame:
    """Remove the stored fits whose code or files have since been edited.

    Parameters
    ----------
    path
        A results folder.
    unused
        Whether also to remove valid fits that the folder's current design does not use, and ``previous/``.
    confirm
        Is given the table before anything is removed, and can refuse by returning False.

    Returns
    -------
    pandas.DataFrame
        ``what`` was to be removed, ``why``, and how many ``fits``.

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> for n in (10, 20):
    ...     _ = simstudy.run(normal, [average], parameters={"n": n}, replications=5, output="means", progress=False)
    >>> simstudy.clean("means", unused=True).loc[0].tolist()[:2]
    ['estimator average', 'valid, but not in the current design']
    """
    folder = Folder(path)
    design = folder.read_manifest().design
    with folder.reporting_disk_errors(), exclusive_journal(folder) as journal:
        recipes = journal.recipes()
        stale = _stale_keys(recipes, design)
        cells = {key: design.replications_of(cell) for cell, key in enumerate(design.cell_keys)}
        removed: list[Segment] = []
        counts: Counter[tuple[str, str]] = Counter()
        for segment in journal.segments():
            keys = (segment.scenario, segment.cell, segment.estimator)
            in_design = design.recipes.keys() >= {segment.scenario, segment.estimator} and segment.cell in cells
            reason = next((stale[key] for key in keys if key in stale), "")
            if not reason and (why := journal.staleness(segment)):
                reason = f"stale: {why}"
            if not reason and unused and not (in_design and segment.start < cells[segment.cell]):
                reason = "valid, but not in the current design"
            if reason:
                removed.append(segment)
                name = recipes[segment.estimator].name if segment.estimator in recipes else "an estimator"
                counts[name, reason] += segment.stop - segment.start
        rows: list[tuple[str, str, int | None]] = [(*key, fits) for key, fits in counts.items()]
        if previous := unused and (folder.path / "previous").is_dir():
            rows.append(("previous/", "the tables of the run before", None))
        plan = pd.DataFrame(rows, columns=["what", "why", "fits"]).astype({"fits": "Int64"})
        if confirm(plan) and rows:
            journal.delete(removed)
            journal.shrink()
            if previous:
                shutil.rmtree(folder.path / "previous")
    return plan


def _stale_keys(recipes: dict[str, Recipe], design: Design) -> dict[str, str]:
    """The recipes that a later one outdates, each with the reason."""
    latest = {(recipe.name, recipe.target): recipe for recipe in recipes.values() if recipe.target}
    return {
        key: f"stale: the code of {recipe.name} changed"
        for key, recipe in recipes.items()
        if key not in design.recipes and recipe.target and latest[recipe.name, recipe.target].code != recipe.code
    }
