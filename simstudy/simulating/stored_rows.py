"""Whether the rows that a folder holds may be used again, and what to say when they may not."""

from collections import defaultdict
from dataclasses import replace

from simstudy.engine.agreement import row_of
from simstudy.engine.audit import CASES, Case, choose_cases, spread_over
from simstudy.engine.execution import Execution
from simstudy.engine.progress import Progress
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal, Segment
from simstudy.store.origins import Origin
from simstudy.store.recorder import Recorder
from simstudy.store.restoring import restore_from_tables
from simstudy.study.design import Design
from simstudy.study.model import Study

_REASONS_SHOWN = 20


def audit_stored_rows(recorder: Recorder, execution: Execution) -> list[Origin]:
    """Replay a few, and mark as stale all the rows of an estimator whose replay disagrees. Returns their origins."""
    journal, design = recorder.journal, recorder.design
    cases = {}
    seconds = 0.0
    if execution.audits:
        for label in design.estimator_keys:
            cells = range(len(design.cells))
            stored = [(cell, s) for cell in cells for s in journal.current(design, cell, label) if s.succeeded]
            if found := _cases(journal, design, label, stored):
                cases[label] = found
                seconds += sum(s.stop - s.start for _, s in stored) * min(case.seconds for case in found)
    if not cases:
        return []
    reasons: dict[str, str] = {}
    for finding in execution.audit_stored(cases, seconds / execution.backend.workers(), recorder):
        case = finding.case
        where = f"replication {case.position + 1} ({design.describe_cell(case.cell)})"
        if finding.of_scenario:
            reasons = dict.fromkeys(design.estimator_keys, f"the scenario now gives other data in {where}") | reasons
        else:
            reasons[case.label] = f"{where} now gives {finding.contrast}"
    refuted = []
    for label, reason in reasons.items():
        refuted += (origins := recorder.current_origins([label]))
        recorder.refute(origins, "a replay no longer agreed")
        execution.progress.say(f"Computing estimator {label} again: {reason}.")
    return refuted


def copy_archived_rows(study: Study, journal: Journal, progress: Progress) -> None:
    """Start a new folder with an archive's rows. They are checked as any stored rows, and the archive is only read."""
    archive = Folder(study.archive or "")
    manifest = archive.read_manifest()
    if study.settings.output:
        progress.say("Since output is given, the archive's rows are not reused.")
    elif manifest.design.estimands is not None:  # Such rows would later pass for whole fits.
        progress.say("The archive holds only some of each fit's estimands, so its rows are not reused.")
    elif lost := archive.lost_tables(manifest):
        progress.say(f"The archive's {lost[0]} is missing or damaged, so its rows are not reused.")
    else:
        restore_from_tables(archive, manifest, journal)
        progress.say("Reusing those of the archive's rows that still hold. With output=FOLDER, all are computed again.")
        known = {(recipe.name, recipe.target): recipe.code for recipe in manifest.design.recipes.values()}
        if any(known.get((new.name, new.target), new.code) != new.code for new in study.design.recipes.values()):
            progress.say("Code counts as changed also if it holds a full path in a constant, and its folder has moved.")


def explain_changed_inputs(reasons: list[tuple[str, str]], progress: Progress) -> None:
    labels = defaultdict(list)
    for label, reason in dict.fromkeys(reasons):
        labels[reason].append(label)
    for reason in list(labels)[:_REASONS_SHOWN]:
        progress.say(f"Computing estimator {', '.join(labels[reason][:10])} again: {reason}.")


def explain_changed_code(journal: Journal, design: Design, progress: Progress) -> None:
    stored = journal.recipes()
    latest = {recipe.name: recipe for recipe in stored.values()}
    kept = {stored[key].name for key in stored.keys() & design.recipes.keys()}
    reasons = []
    for key, recipe in design.recipes.items():
        if key not in stored and recipe.name in latest and recipe.name not in kept:
            reasons += [(recipe.name, change) for change in recipe.changes_since(latest[recipe.name])]
    for name, change in list(dict.fromkeys(reasons))[:_REASONS_SHOWN]:
        progress.say(f"Computing {name} again: {change}.")


def _cases(journal: Journal, design: Design, label: str, stored: list[tuple[int, Segment]]) -> list[Case]:
    if not stored:
        return []
    stored.sort(key=lambda pair: (pair[1].origin, pair[0], pair[1].start))
    origins = [journal.origins[key] for key in dict.fromkeys(segment.origin for _, segment in stored) if key]
    pieces = [(cell, journal.fits(segment)) for cell, segment in spread_over(stored, CASES)]
    cases = choose_cases(
        label, pieces, max((origin.prepare_seconds for origin in origins), default=0.0), design.estimands
    )
    # In place of the first, one whose data an earlier audit has summarised.
    for cell_key, position, summary in (entry for origin in origins for entry in origin.audited):
        for cell, segment in stored:
            if segment.cell == cell_key and segment.start <= position < segment.stop:
                row = row_of(journal.fits(segment), position - segment.start, design.estimands)
                known = replace(cases[0], cell=cell, position=position, row=row, data=summary)
                others = [case for case in cases if (case.cell, case.position) != (cell, position)]
                return [known, *others[-(CASES - 1) :]] if row.numbers else cases
    return cases
