"""Finishing an archive's folder, and trying it as a reader would. This runs in a fresh process."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from simstudy.contract import InputError
from simstudy.sharing.project import Project
from simstudy.sharing.refitting import affordable_replications, refit
from simstudy.sharing.results_copy import copy_results
from simstudy.sharing.survey import Survey, survey
from simstudy.sharing.verifying import check_refits, check_summary
from simstudy.simulating.results import load
from simstudy.store.folder import Folder
from simstudy.store.recorder import Recorder
from simstudy.study.model import Study
from simstudy.study.yaml_text import dump_study

REPORT = "report.html"
_REPLICATIONS, _SECONDS = 10, 10.0


@dataclass(frozen=True)
class Trial:
    versions: dict[str, str]  # of the libraries that the refits used
    warnings: list[str]


def complete_and_try(source: Folder, project: Project, config: dict[str, Any], stage: Folder) -> Trial:
    """Add study.yaml, the results and the report to the copied files. Refuses a copy that gives other rows."""
    study, staged = _write_study(project, config, stage)
    manifest = copy_results(source, source.read_manifest(), project, stage, staged)
    count = affordable_replications(manifest, _SECONDS, _REPLICATIONS)
    tallies, recorder = refit(study, stage, manifest, count)
    _refuse_outside_files(project, staged, recorder)
    checks = [check_summary(stage, manifest), *check_refits(tallies)]
    faults = [f"{check.check}: {check.detail}" for check in checks if not check.agrees]
    with contextlib.chdir(stage.path):
        results = load(".")
        if faults and not results.caveats:
            raise InputError(f"A reader could not verify this archive, so it is not written. In a trial, {faults[0]}.")
        results.report(REPORT)
    return Trial(recorder.versions, [f"verify will fail. In a trial, {fault}." for fault in faults])


def _write_study(project: Project, config: dict[str, Any], stage: Folder) -> tuple[Study, Survey]:
    """A parameter's value settles a cell's random numbers, so a cell whose path has changed keeps its old stream."""
    working_folder = stage.path / project.places.working_folder
    stage.study.write_text(dump_study(config), encoding="utf-8")
    study, staged = survey(stage, working_folder)
    cells = zip(staged.streams, project.survey.streams, strict=True)
    if streams := {new: old for pair in cells for new, old in zip(*pair, strict=True) if new != old}:
        stage.study.write_text(dump_study(config | {"streams": streams}), encoding="utf-8")
        study, again = survey(stage, working_folder)
        staged = replace(staged, design=again.design)
    return study, staged


def _refuse_outside_files(project: Project, staged: Survey, recorder: Recorder) -> None:
    """The trial would pass with the author's own files, which a reader lacks."""
    used = {used for origin in recorder.origins.values() for used in origin.inputs if used.kind == "file"}
    with contextlib.chdir(staged.working_folder):
        paths = {Path(one.absolute(staged.home)) for one in used}
    for path in sorted({*paths, *staged.modules.values(), *staged.scripts} & (project.sources | project.data)):
        if not any(map(path.is_relative_to, project.named_by_variables().values())):
            raise InputError(
                f"A copy of the study still reads {path}, so it would not run elsewhere. Give that path as a "
                "parameter, or from the study's folder, and run the study again."
            )
