"""Running a study."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from simstudy.api.comparison import Publication
from simstudy.api.publishing import publish
from simstudy.api.requests import resolve
from simstudy.api.results import Results, from_journal, load, missing_shards
from simstudy.api.schedule import Schedule, share_of
from simstudy.contract import InputError
from simstudy.engine.blocks import BlockResult
from simstudy.engine.execution import Execution
from simstudy.engine.progress import Progress
from simstudy.engine.triage import RunStopped
from simstudy.measures.catalogue import find_measure
from simstudy.measures.summary import SUMMARY_COLUMNS
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal, Segment
from simstudy.store.manifest import Manifest, library_versions
from simstudy.store.parquet import column_names
from simstudy.study.config import dump_study
from simstudy.study.design import Design
from simstudy.study.model import Study
from simstudy.study.recipes import file_digest


def run(
    study: Any,
    estimators: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    overrides: Iterable[str] = (),
    progress: bool = True,
    **settings: Any,
) -> Results | None:
    """Run a scenario function, a bundled study or a study file.

    ``estimators`` maps names to functions, or lists functions or bundled names. ``grid`` sweeps
    parameters and ``parameters`` fixes them. ``overrides`` takes the words of the command line.
    Any other keyword is a key of a study file, such as ``replications``, ``seed`` or ``workers``.
    Nothing is written to disk without ``output``. A shard that is not the last returns None.
    """
    resolved = resolve(study, estimators, grid=grid, parameters=parameters, overrides=overrides, **settings)
    return run_study(resolved, resolved.settings.output, Progress(resolved.design.name, progress))


def run_study(study: Study, output: str | None, progress: Progress) -> Results | None:
    design, shard = study.design, study.settings.shard
    publication = check_before_running(study)
    columns = column_names(design, SUMMARY_COLUMNS)
    manifest = Manifest(design, columns, library_versions(study.libraries), shards=shard and shard[1])
    if output is None:
        if shard:
            raise InputError("A shard needs an output folder.")
        journal = Journal()
        counts = _compute(study, journal, progress)
        results: Results | None = from_journal(journal, replace(manifest, status="complete"), counts)
    else:
        folder = Folder(output)
        with folder.reporting_disk_errors():
            folder.create()
            finished = (_run_shard if shard else _run_whole)(study, folder, manifest, progress)
        results = load(output) if finished else None
    if results:
        results.study = study
        results.comparison = publication.compare(results.summary()) if publication else None
    return results


def check_before_running(study: Study) -> Publication | None:
    """The checks that need to know the measures."""
    for measure in study.design.precision:
        find_measure(measure)
    return Publication(study) if study.settings.published else None


def saver(journal: Journal, design: Design) -> Callable[[BlockResult], None]:
    def save(result: BlockResult) -> None:
        for label, fits in result.fits.items():
            seconds = max(fits.seconds, result.seconds * len(fits) / len(result.fits))
            journal.save(design, result.block.cell, label, fits, seconds)

    return save


def refuse_only_copy(folder: Folder, journal: Journal) -> None:
    """Finished tables whose journal has been deleted must not be replaced."""
    if folder.estimates.exists() and not journal.recipes():
        raise InputError(f"{folder.shown} holds the only copy of other results. Choose another output.")


def _run_whole(study: Study, folder: Folder, manifest: Manifest, progress: Progress) -> bool:
    with contextlib.ExitStack() as stack:
        with folder.guard():
            _refuse_if_busy(folder, manifest, "fits")
            stack.enter_context(folder.claim("fits"))
            journal = stack.enter_context(contextlib.closing(Journal(folder.journal_path())))
            folder.absorb_shards(journal)
            # Failing everywhere is more often a missing library or file than a result, so it is tried again.
            journal.delete([s for s in _unproven(journal, study.design) if s.timed_out == "[]"])
            if _take_over(study, folder, journal, manifest, progress):
                return True
        stack.callback(_forget_if_files_changed, study.design, journal)
        publish(folder, journal, manifest, _compute(study, journal, progress))
    return True


def _run_shard(study: Study, folder: Folder, manifest: Manifest, progress: Progress) -> bool:
    assert study.settings.shard
    design, writer = study.design, "shard-{}-of-{}".format(*study.settings.shard)
    share = {design.cell_keys[cell]: wanted for cell, wanted in share_of(design, study.settings.shard).items()}

    def is_mine(segment: Segment) -> bool:
        wanted = share.get(segment.cell, range(0))
        return segment.scenario == design.scenario_key and segment.start < wanted.stop and segment.stop > wanted.start

    with contextlib.ExitStack() as stack:
        with folder.guard():
            _refuse_if_busy(folder, manifest, writer)
            with contextlib.closing(Journal(folder.journal_path())) as main:
                folder.absorb_shards(main)
                if _take_over(study, folder, main, manifest, progress):
                    return True
                stack.enter_context(folder.claim(writer))
                own = stack.enter_context(contextlib.closing(Journal(folder.journal_path(writer))))
                own.copy_from(main, is_mine)
        _compute(study, own, progress)
    with folder.guard(), contextlib.closing(Journal(folder.journal_path())) as main:
        if "fits" in folder.live_writers() or not folder.read_manifest().design.gives_same_rows(design):
            return False  # another run has taken the folder over in this instant
        folder.absorb_shards(main)
        if missing := missing_shards(main, manifest):
            progress.say(f"This shard is done. Still to finish: {', '.join(missing)}.")
            return False
        if not folder.read_manifest().complete:
            schedule = Schedule(main, design, share_of(design, None))
            assert schedule.is_done()
            publish(folder, main, manifest, schedule.replications)
    return True


def _refuse_if_busy(folder: Folder, manifest: Manifest, writer: str) -> None:
    """Only different shards of one design may share a folder."""
    if live := folder.live_writers():
        running = folder.read_manifest()
        if "fits" in (writer, *live) or writer in live or running.shards != manifest.shards:
            raise InputError(f"Another run is writing to {folder.shown}. Wait for it, or choose another output.")
        if differences := running.design.differences(manifest.design):
            raise InputError(f"The shards running in {folder.shown} differ from this one in: {', '.join(differences)}.")


def _take_over(study: Study, folder: Folder, journal: Journal, manifest: Manifest, progress: Progress) -> bool:
    """Make the folder this design's, and say what that changes. True if there is nothing to do."""
    design = study.design
    if folder.manifest.exists():
        before = folder.read_manifest()
        same, intact = (
            before.design.gives_same_rows(design),
            folder.estimates.exists() and folder.summary.exists(),
        )
        for library, version in manifest.versions.items():
            if before.versions.get(library, version) != version:
                progress.say(f"{library} is now {version}. Stored rows were made with {before.versions[library]}.")
        finished = before.complete and intact and same
        if finished and (not journal.recipes() or Schedule(journal, design, share_of(design, None)).is_done()):
            progress.say("Every replication is already done.")
            return True
        refuse_only_copy(folder, journal)
    _explain_recomputing(journal, design, progress)
    journal.register(design.recipes)
    journal.commit()
    folder.begin(manifest, dump_study(study.config))
    return False


def _explain_recomputing(journal: Journal, design: Design, progress: Progress) -> None:
    stored = journal.recipes()
    latest = {recipe.name: recipe for recipe in stored.values() if recipe.target}
    kept = {stored[key].name for key in stored.keys() & design.recipes.keys()}
    reasons = []
    for key, recipe in design.recipes.items():
        if key not in stored and recipe.target and recipe.name in latest and recipe.name not in kept:
            reasons += [(recipe.name, change) for change in recipe.changes_since(latest[recipe.name])]
        elif key not in stored and not recipe.target:
            paths = {path for earlier in stored.values() for path in recipe.changed_files(earlier)}
            reasons += [(recipe.name, f"the file {path} changed") for path in sorted(paths)]
    for name, change in list(dict.fromkeys(reasons))[:20]:
        progress.say(f"Computing {name} again: {change}.")


def _compute(study: Study, journal: Journal, progress: Progress) -> dict[int, int]:
    """Fit what the journal lacks. Returns each cell's number of replications."""
    design = study.design
    schedule = Schedule(journal, design, share_of(design, study.settings.shard))

    try:
        with Execution(study, progress, journal.proven(design)) as execution:
            for spans in schedule:
                execution.run(spans, saver(journal, design))
    except RunStopped:
        journal.delete(_unproven(journal, design))
        raise
    finally:
        journal.commit()
    if schedule.imprecise:
        progress.say(
            f"{len(schedule.imprecise)} cell(s) reached {design.replications:,} replications short of the precision "
            f"asked for, among them {design.describe_cell(schedule.imprecise[0])}."
        )
    return schedule.replications


def _forget_if_files_changed(design: Design, journal: Journal) -> None:
    """Rows made while a file was edited may rest on either version, so they must not be reused."""
    files = {path: digest for recipe in design.recipes.values() for path, digest in recipe.files.items()}
    for path in (path for path, digest in files.items() if file_digest(path) != digest):
        warnings.warn(f"{path} changed during the run, so these results may mix its versions.", stacklevel=2)
        keys = {key for key, recipe in design.recipes.items() if path in recipe.files}
        journal.delete([segment for segment in journal.segments() if keys & {segment.cell, segment.estimator}])


def _unproven(journal: Journal, design: Design) -> list[Segment]:
    """The rows of this design's estimators that have never succeeded."""
    keys = {design.estimator_keys[label] for label in design.estimator_keys.keys() - journal.proven(design)}
    return [s for s in journal.segments() if s.scenario == design.scenario_key and s.estimator in keys]
