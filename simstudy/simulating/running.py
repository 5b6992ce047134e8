"""Running a study."""

import contextlib
import enum
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from simstudy.contract import Estimators, InputError, StudySource
from simstudy.engine.execution import Execution, WrongRows
from simstudy.engine.monitors import RunStopped
from simstudy.engine.progress import Progress
from simstudy.measures.catalogue import find_measure
from simstudy.measures.summary import SUMMARY_COLUMNS
from simstudy.simulating.comparison import Publication
from simstudy.simulating.publishing import publish
from simstudy.simulating.requests import resolve
from simstudy.simulating.results import Results, from_journal, load, missing_shards, repair_tables
from simstudy.simulating.schedule import Schedule, share_of
from simstudy.simulating.stored_rows import audit_stored_rows, explain_changed_code, explain_changed_inputs
from simstudy.store.access import WHOLE_RUN, refuse_if_busy, refuse_only_copy
from simstudy.store.folder import FORMAT_1_FOLDER, Folder
from simstudy.store.journal import Journal, Segment
from simstudy.store.manifest import Manifest, library_versions
from simstudy.store.origins import Origin, same_origins
from simstudy.store.parquet import column_names
from simstudy.store.recorder import Recorder
from simstudy.store.restoring import restore_from_tables
from simstudy.study.design import Design
from simstudy.study.model import Study
from simstudy.study.yaml_text import dump_study


class Unset(enum.Enum):
    """An argument that is left out. None cannot stand for that, since ``timeout=None`` lifts a study file's limit."""

    AS_IN_STUDY = enum.auto()

    def __repr__(self) -> str:
        return self.name


AS_IN_STUDY = Unset.AS_IN_STUDY


def run(
    study: StudySource,
    estimators: Estimators | None = None,
    *,
    grid: Mapping[str, object] | None = None,
    parameters: Mapping[str, object] | None = None,
    replications: int | Unset = AS_IN_STUDY,
    seed: int | Unset = AS_IN_STUDY,
    level: float | Unset = AS_IN_STUDY,
    estimands: Sequence[str] | Unset | None = AS_IN_STUDY,
    common_random_numbers: Sequence[str] | Unset = AS_IN_STUDY,
    precision: Mapping[str, float] | Unset = AS_IN_STUDY,
    output: str | os.PathLike[str] | Unset | None = AS_IN_STUDY,
    workers: int | Unset | None = AS_IN_STUDY,
    timeout: float | Unset | None = AS_IN_STUDY,
    retry: bool | Unset = AS_IN_STUDY,
    audit: bool | Unset | None = AS_IN_STUDY,
    overrides: Iterable[str] = (),
    progress: bool = True,
    **settings: object,
) -> Results | None:
    """Run a simulation study, or resume one that is stored in ``output``.

    Parameters
    ----------
    study
        A scenario function, the name of a bundled study, or the path of a study file.
    estimators
        Functions or bundled names, in a list or by label. They replace the study's own.
    grid
        For each parameter of the scenario, the values to sweep. Every combination is a cell.
    parameters
        Values that every cell shares.
    replications
        Data sets in each cell, 1,000 unless the study says otherwise. With ``precision``, the most.
    seed
        With a cell's parameters and a replication's number, it settles the random numbers. The default is 1.
    level
        Of the confidence intervals. The default is 0.95.
    estimands
        Those to keep in the tables. None keeps all.
    common_random_numbers
        Cells that differ only in these parameters share their random numbers.
    precision
        For some measures, the Monte Carlo SE at which a cell may stop, as in ``{"bias": 0.002}``.
    output
        The folder for the results. Without one, nothing is written to disk.
    workers
        How many fits run at once. None uses every core. The rows are the same for any number.
    timeout
        The seconds that one fit may take. One that takes longer is a failure.
    retry
        Whether to fit the stored failures again.
    audit
        Whether to replay a few fits, as a check that they repeat. None audits what its time allowance permits.
    overrides
        Words as on the command line, such as ``"scenario.n=200,500"``.
    progress
        Whether to show progress on standard error.
    **settings
        Any other key of a study file: ``cells``, ``exclude``, ``prepare``, ``setup``, ``published``, ``backend``,
        ``shard``, ``blas_threads``, ``modules``, ``name`` and ``description``.

    Returns
    -------
    Results or None
        None from a shard that is not the last to finish.

    Examples
    --------
    >>> import simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> results = simstudy.run(normal, [average], grid={"n": [10, 40]}, replications=200, progress=False)
    >>> results.summary()[["n", "replications", "failures"]]
        n  replications  failures
    0  10           200         0
    1  40           200         0
    """
    named = {
        "replications": replications,
        "seed": seed,
        "level": level,
        "estimands": estimands,
        "common_random_numbers": common_random_numbers,
        "precision": precision,
        "output": output,
        "workers": workers,
        "timeout": timeout,
        "retry": retry,
        "audit": audit,
    }
    settings |= {key: value for key, value in named.items() if value is not AS_IN_STUDY}
    resolved = resolve(study, estimators, grid=grid, parameters=parameters, overrides=overrides, **settings)
    return run_study(resolved, resolved.settings.output, Progress(resolved.design.name, progress), from_python=True)


def run_study(study: Study, output: str | None, progress: Progress, from_python: bool = False) -> Results | None:
    publication = check_before_running(study)
    if output is None and study.settings.shard:
        raise InputError("A shard needs an output folder.")
    running = _Run(study, progress, from_python)
    if output is None:
        results: Results | None = running.in_memory()
    else:
        folder = Folder(output)
        with folder.reporting_disk_errors():
            folder.create()
            finished = running.in_folder(folder)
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


class _Run:
    def __init__(self, study: Study, progress: Progress, from_python: bool) -> None:
        self.study = study
        self.design = study.design
        self.progress = progress
        self.shard = study.settings.shard
        self.writer = "shard-{}-of-{}".format(*self.shard) if self.shard else WHOLE_RUN
        columns = column_names(self.design, SUMMARY_COLUMNS)
        versions = library_versions(study.dependencies.libraries())
        self.manifest = Manifest(self.design, columns, versions, shards=self.shard and self.shard[1])
        self.recorder = Recorder(Journal(), self.design, study.dependencies, versions)
        self.execution = Execution(study, progress, in_caller=from_python)
        self.refuted: list[Origin] | None = None  # by the audit of stored rows, once that has been made

    def in_memory(self) -> Results:
        counts = self._compute()
        self.recorder.warn_of(self.recorder.inputs_changed_meanwhile())
        return from_journal(self.recorder.journal, replace(self.manifest, status="complete"), counts)

    def in_folder(self, folder: Folder) -> bool:
        """True if the study is complete, as against only this shard."""
        with contextlib.ExitStack() as stack:
            with folder.guard():
                refuse_if_busy(folder, self.writer, self.manifest)
                main = stack.enter_context(contextlib.closing(Journal(folder.journal_path())))
                folder.absorb_shards(main)
                own_path = stack.enter_context(folder.claim(self.writer))
                stack.enter_context(self.execution)
                if self._is_already_done(folder, main):
                    self.progress.say("Every replication is already done.")
                    return True
                self._take_over(folder, main)
                if self.shard:
                    self.recorder.journal = stack.enter_context(contextlib.closing(Journal(own_path)))
                    self.recorder.journal.copy_from(main, self._is_this_shards())
                    main.close()
            try:
                counts = self._compute()
            finally:
                edited = self.recorder.inputs_changed_meanwhile()
                stack.callback(self.recorder.refute_rows_made_from, edited)
            self.recorder.warn_of(edited)
            if not self.shard:
                publish(folder, main, self.manifest, counts)
                return True
        return self._join_shards(folder)

    def _is_already_done(self, folder: Folder, journal: Journal) -> bool:
        """Also marks the stored rows whose inputs have changed, and mends what is damaged."""
        design = self.design
        before = folder.read_manifest() if folder.manifest.exists() else None
        for library, version in self.manifest.versions.items():
            if before and before.versions.get(library, version) != version:
                self.progress.say(f"{library} is now {version}. Stored rows were made with {before.versions[library]}.")
        has_estimates = before is not None and before.complete and folder.has_whole(folder.estimates)
        if before and journal.was_damaged:
            journal.register(before.design.recipes)
            if has_estimates and before.design.estimands is None:  # or the tables lack some estimands
                restore_from_tables(folder, before, journal)
        same = before is not None and before.complete and before.design.gives_same_rows(design)
        only_tables = same and has_estimates and not journal.recipes()
        if before and only_tables:
            restore_from_tables(folder, before, journal := Journal())
        self.recorder.journal = journal
        explain_changed_inputs(self.recorder.check_inputs(), self.progress)
        if not self.shard and not only_tables:
            # Failing everywhere is more often a missing library or file than a result, so it is tried again.
            journal.delete([segment for segment in _unproven(journal, design) if segment.timed_out == "[]"])
        if self.study.settings.retry:
            journal.retry_failures(design)
        if before is None or not same or not (has_estimates and self._has_every_row(journal, only_tables)):
            return False
        self._audit_stored_rows()
        if only_tables:
            repair_tables(folder, before, journal)
            return self._has_every_row(journal, only_tables)
        current = same_origins(before.origins, journal.origins_of(design)) and self._has_every_row(journal, False)
        return current and folder.has_whole(folder.summary)

    def _has_every_row(self, journal: Journal, only_tables: bool) -> bool:
        if only_tables:  # they lack an estimator that returns none of the estimands that were kept
            return not any(map(journal.staleness, journal.segments())) and not any(journal.to_retry.values())
        return Schedule(journal, self.design, share_of(self.design, None)).is_done()

    def _take_over(self, folder: Folder, journal: Journal) -> None:
        """Make the folder this design's, and say what that changes."""
        self.recorder.journal = journal
        refuse_only_copy(folder, journal)
        before = folder.read_manifest() if folder.manifest.exists() else None
        if before and before.complete and not (folder.has_whole(folder.estimates) and folder.has_whole(folder.summary)):
            self.progress.say(
                f"A parquet file in {folder.shown} is missing or damaged. It is made again from the fits."
            )
        if before and before.format_version == 1:
            folder.keep_format_1(journal)
            self.progress.say(
                "The stored rows are of format version 1, which did not record what they rest on, so they are "
                f"computed again. They are kept in {folder.shown}/{FORMAT_1_FOLDER}."
            )
        else:
            explain_changed_code(journal, self.design, self.progress)
        if before and journal.origins_of(self.design):
            earlier = {
                name: [version, *before.earlier_versions.get(name, ())] for name, version in before.versions.items()
            }
            self.manifest.earlier_versions = {
                name: earlier[name] for name in earlier.keys() & self.manifest.versions.keys()
            }
        journal.register(self.design.recipes)
        journal.commit()
        folder.begin(self.manifest.with_origins([]), dump_study(self.study.config))

    def _audit_stored_rows(self) -> None:
        if self.refuted is None:
            self.refuted = audit_stored_rows(self.recorder, self.execution)

    def _compute(self) -> dict[int, int]:
        """Fit what the journal lacks. Returns each cell's number of replications."""
        design = self.design
        recorder = self.recorder
        journal = self.recorder.journal
        if self.shard and self.study.settings.retry:
            journal.retry_failures(design)
        schedule = Schedule(journal, design, share_of(design, self.shard))
        try:
            with self.execution:
                self._audit_stored_rows()
                if not journal.origins_of(design):
                    self.manifest.earlier_versions = {}
                self.execution.run(schedule, recorder, journal.proven(design))
        except RunStopped:
            journal.delete(_unproven(journal, design))
            # The replays may have failed for the same reason, such as a server that is down. The next run decides.
            recorder.refute([journal.origins[origin.key] for origin in self.refuted or ()], "")
            raise
        except WrongRows as error:
            made = [origin for (label, _), origin in recorder.origins.items() if label in error.labels]
            recorder.refute(made, "the run that made them was stopped as unsound")
            raise
        finally:
            journal.commit()
        if schedule.imprecise:
            self.progress.say(
                f"{len(schedule.imprecise)} cell(s) reached {design.replications:,} replications short of the "
                f"precision asked for, among them {design.describe_cell(schedule.imprecise[0])}."
            )
        return schedule.replications

    def _is_this_shards(self) -> Callable[[Segment], bool]:
        design = self.design
        share = {design.cell_keys[cell]: wanted for cell, wanted in share_of(design, self.shard).items()}

        def is_mine(segment: Segment) -> bool:
            wanted = share.get(segment.cell, range(0))
            return (
                segment.scenario == design.scenario_key and segment.start < wanted.stop and segment.stop > wanted.start
            )

        return is_mine

    def _join_shards(self, folder: Folder) -> bool:
        """The last shard to finish writes the tables."""
        design = self.design
        with folder.guard():
            if WHOLE_RUN in folder.live_writers() or not folder.read_manifest().design.gives_same_rows(design):
                return False  # another run has taken the folder over in this instant
            with contextlib.closing(Journal(folder.journal_path())) as main:
                folder.absorb_shards(main)
                self.recorder.journal = main
                explain_changed_inputs(self.recorder.check_inputs(), self.progress)
                if missing := missing_shards(main, self.manifest):
                    self.progress.say(f"This shard is done. Still to finish: {', '.join(missing)}.")
                    return False
                before = folder.read_manifest()
                if not (before.complete and same_origins(before.origins, main.origins_of(design))):
                    schedule = Schedule(main, design, share_of(design, None))
                    assert schedule.is_done()
                    publish(folder, main, self.manifest, schedule.replications)
        return True


def _unproven(journal: Journal, design: Design) -> list[Segment]:
    """The current rows of this design's estimators that have never succeeded."""
    keys = {design.estimator_keys[label] for label in design.estimator_keys.keys() - journal.proven(design)}
    own = (s for s in journal.segments() if s.scenario == design.scenario_key and s.estimator in keys)
    return [segment for segment in own if not journal.staleness(segment)]
