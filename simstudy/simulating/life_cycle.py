"""The life cycle of a run's results: claim the folder, check its rows, fit what it lacks, and publish the tables."""

import contextlib
from dataclasses import replace

from simstudy.engine.execution import Execution, WrongRows
from simstudy.engine.monitors import RunStopped
from simstudy.engine.progress import Progress
from simstudy.measures.summary import SUMMARY_COLUMNS
from simstudy.simulating.publishing import publish
from simstudy.simulating.results import Results, from_journal, load, missing_shards, repair_tables
from simstudy.simulating.schedule import Schedule, share_of
from simstudy.simulating.stored_rows import (
    audit_stored_rows,
    copy_archived_rows,
    explain_changed_code,
    explain_changed_inputs,
)
from simstudy.store.access import WHOLE_RUN, refuse_if_busy, refuse_only_copy
from simstudy.store.contents import refuse_missing_data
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


class Run:
    """One run of a study, in memory or in a results folder.

    It makes every fit of the design. A subclass that makes only some replaces the public methods after ``in_folder``.
    """

    def __init__(self, study: Study, progress: Progress, from_python: bool) -> None:
        self.study = study
        self.design = study.design
        self.progress = progress
        self.shard = study.settings.shard
        self.writer = "shard-{}-of-{}".format(*self.shard) if self.shard else WHOLE_RUN
        columns = column_names(self.design, SUMMARY_COLUMNS)
        versions = library_versions(study.dependencies.libraries())
        for function in study.dependencies.external_functions():
            versions |= function.versions()
        self.manifest = Manifest(self.design, columns, versions, shards=self.shard and self.shard[1])
        if study.archive:
            refuse_missing_data(Folder(study.archive))
        with contextlib.chdir(study.working_folder):
            self.recorder = Recorder(Journal(), self.design, study.dependencies, versions)
        self.execution = Execution(study, progress, in_caller=from_python)
        self.refuted: list[Origin] | None = None  # by the audit of stored rows, once that has been made

    def in_memory(self) -> Results:
        if self.study.archive:
            self.progress.say("A run in memory does not reuse the archive's rows. simstudy.load opens them.")
        counts = self.fit_in_memory()
        return from_journal(self.recorder.journal, replace(self.manifest, status="complete"), counts)

    def fit_in_memory(self) -> dict[int, int]:
        """Make the fits but no tables. Returns each cell's number of replications."""
        with contextlib.chdir(self.study.working_folder):
            counts = self._compute()
            self.recorder.warn_of(self.recorder.inputs_changed_meanwhile())
        return counts

    def in_folder(self, output: str) -> Results | None:
        """Give the results, or None if other shards have yet to finish."""
        folder = Folder(output)
        with folder.reporting_disk_errors(), contextlib.chdir(self.study.working_folder):
            folder.create()
            complete = self._fill(folder)
        return load(output) if complete else None

    def schedule(self, journal: Journal) -> Schedule:
        return Schedule(journal, self.design, self.shard)

    def may_have_written(self, tables: Design) -> bool:
        """Whether tables of that design can be this run's, as far as it can tell without their rows."""
        return tables.gives_same_rows(self.design)

    def has_every_row(self, journal: Journal, tables: Design, only_tables: bool) -> bool:
        """``only_tables`` says that the journal was restored from them."""
        if only_tables:  # they lack an estimator that returns none of the estimands that were kept
            return not any(map(journal.staleness, journal.segments())) and not any(journal.to_retry.values())
        return Schedule(journal, self.design).is_done()

    def exempt_from_stopping(self, journal: Journal) -> set[str]:
        """The estimators that may fail every time without stopping the run."""
        return journal.proven(self.design)

    def write_tables(self, folder: Folder, journal: Journal, counts: dict[int, int]) -> None:
        publish(folder, journal, self.manifest, counts)

    def _fill(self, folder: Folder) -> bool:
        """True if the study is complete, as against only this shard."""
        with contextlib.ExitStack() as stack:
            with folder.guard():
                refuse_if_busy(folder, self.writer, self.manifest)
                main = stack.enter_context(contextlib.closing(Journal(folder.journal_path())))
                folder.absorb_shards(main)
                if self.study.archive and not folder.manifest.exists():
                    copy_archived_rows(self.study, main, self.progress)
                own_path = stack.enter_context(folder.claim(self.writer))
                stack.enter_context(self.execution)
                if self._is_already_done(folder, main):
                    self.progress.say("Every replication is already done.")
                    self._keep_labels(folder)
                    return True
                self._take_over(folder, main)
                if self.shard:
                    self.recorder.journal = stack.enter_context(contextlib.closing(Journal(own_path)))
                    self._copy_this_shards_rows(main)
                    main.close()
            try:
                counts = self._compute()
            finally:
                edited = self.recorder.inputs_changed_meanwhile()
                stack.callback(self.recorder.refute_rows_made_from, edited)
            self.recorder.warn_of(edited)
            if not self.shard:
                self.write_tables(folder, main, counts)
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
        same = before is not None and before.complete and self.may_have_written(before.design)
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
        if (
            before is None
            or not same
            or not (has_estimates and self.has_every_row(journal, before.design, only_tables))
        ):
            return False
        self._audit_stored_rows()
        if only_tables:
            repair_tables(folder, before, journal)
            return self.has_every_row(journal, before.design, only_tables)
        current = same_origins(before.origins, journal.origins_of(before.design))
        return current and self.has_every_row(journal, before.design, only_tables) and not folder.lost_tables(before)

    def _keep_labels(self, folder: Folder) -> None:
        """They change no row, so finished results take new ones as they are."""
        stored = folder.read_manifest()
        if stored.design.labels != self.design.labels:
            folder.write_text(folder.study, dump_study(self.study.config))
            design = replace(stored.design, labels=self.design.labels)
            folder.write_text(folder.manifest, replace(stored, design=design).to_text())

    def _take_over(self, folder: Folder, journal: Journal) -> None:
        """Make the folder this design's, and say what that changes."""
        self.recorder.journal = journal
        refuse_only_copy(folder, journal)
        before = folder.read_manifest() if folder.manifest.exists() else None
        if before and before.complete and folder.lost_tables(before):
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
            for name in before.versions.keys() & self.manifest.versions.keys():
                self.manifest.earlier_versions[name] = [before.versions[name], *before.earlier_versions.get(name, ())]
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
        schedule = self.schedule(journal)
        try:
            with self.execution:
                self._audit_stored_rows()
                if not journal.origins_of(design):
                    self.manifest.earlier_versions = {}
                self.execution.run(schedule, recorder, self.exempt_from_stopping(journal))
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

    def _copy_this_shards_rows(self, main: Journal) -> None:
        design = self.design
        share = {design.cell_keys[cell]: wanted for cell, wanted in share_of(design, self.shard).items()}

        def is_mine(segment: Segment) -> bool:
            wanted = share.get(segment.cell, range(0))
            overlaps = segment.start < wanted.stop and segment.stop > wanted.start
            return overlaps and segment.scenario == design.scenario_key

        self.recorder.journal.copy_from(main, is_mine)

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
                    schedule = Schedule(main, design)
                    assert schedule.is_done()
                    publish(folder, main, self.manifest, schedule.replications)
        return True


def _unproven(journal: Journal, design: Design) -> list[Segment]:
    """The current rows of this design's estimators that have never succeeded."""
    keys = {design.estimator_keys[label] for label in design.estimator_keys.keys() - journal.proven(design)}
    own = (s for s in journal.segments() if s.scenario == design.scenario_key and s.estimator in keys)
    return [segment for segment in own if not journal.staleness(segment)]
