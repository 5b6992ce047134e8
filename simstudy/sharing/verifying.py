"""The public ``verify``: whether a folder's files are whole, and its code still gives its rows."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Ge

from simstudy.contract import InputError
from simstudy.engine.agreement import RELATIVE_TOLERANCE, TOLERANCE_IN_SES
from simstudy.measures.options import Options
from simstudy.measures.summary import summarize_parts
from simstudy.sharing.isolation import in_fresh_process
from simstudy.sharing.refitting import Tally, affordable_replications, refit
from simstudy.sharing.survey import changed_code, changed_inputs, inputs_of, working_folder_of
from simstudy.simulating.requests import resolve
from simstudy.simulating.stored_groups import read_groups
from simstudy.store.contents import DATA, RESULTS, SOURCE, Entry, read_contents, sha256_of
from simstudy.store.folder import Folder
from simstudy.store.manifest import Manifest
from simstudy.study.signature import conform
from simstudy.tables import write_table

_USUAL_REPLICATIONS, _USUAL_SECONDS = 100, 60.0
_ROUNDING_OF_A_MEASURE = 1e-12
TOLERANCE = (
    f"Numbers agree if they differ by less than {RELATIVE_TOLERANCE:g} of their size or {TOLERANCE_IN_SES:g} "
    "standard errors."
)


class Check(NamedTuple):
    check: str
    agrees: bool
    detail: str


@dataclass(frozen=True)
class Verification:
    """What :func:`verify` found. It is true if everything agreed."""

    checks: pd.DataFrame  # with the columns of Check
    notes: list[str]  # differences that are no disagreement, such as a library's version

    @property
    def agrees(self) -> bool:
        return bool(self.checks["agrees"].all())

    def verdict(self) -> list[str]:
        failed = ", ".join(self.checks.loc[~self.checks["agrees"], "check"])
        return [*self.notes, TOLERANCE, f"NOT verified: {failed}." if failed else "Verified: everything agreed."]

    def write(self, form: str = "text") -> str:
        if form != "text":
            return write_table(self.checks, form, notes=self.verdict())
        lines = [
            f"{'agrees ' if row.agrees else 'DIFFERS'}  {row.check}: {row.detail}" for row in self.checks.itertuples()
        ]
        return "\n".join([*lines, "", *self.verdict(), ""])

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        return self.write()


def verify(
    path: str | os.PathLike[str], *, replications: int | None = None, workers: int | None = None
) -> Verification:
    """Refit some of a study's replications, and compare them with the stored rows.

    It also checks the source and data files, and computes the summary again from the rows. It changes no stored
    result. Unlike :func:`simstudy.load`, it runs the code that the study names.

    Parameters
    ----------
    path
        An unpacked archive, or any folder of finished results.
    replications
        How many to refit in all, spread over the cells. The default is 100, or fewer if they took over a minute.
    workers
        How many fits run at once. None uses every core.

    Returns
    -------
    Verification
        ``agrees`` is the verdict, and ``checks`` a table of what agreed and what did not.

    Examples
    --------
    >>> import simstudy
    >>> _ = simstudy.run("principal", replications=3, output="results/principal", progress=False)
    >>> simstudy.verify("results/principal", replications=2).agrees
    True
    """
    count = None if replications is None else conform(replications, Annotated[int, Ge(1)], "replications")
    workers = None if workers is None else conform(workers, Annotated[int, Ge(1)], "workers")
    folder = Folder(path)
    manifest = finished_manifest(folder)
    entries = read_contents(folder)
    checks = [] if entries is None else list(_check_files(folder, entries))
    notes: list[str] = []
    checks.append(check_summary(folder, manifest))
    if any(entry.kind == DATA and not (folder.path / entry.file).is_file() for entry in entries or ()):
        checks.append(Check("refits", False, "none can be made without the data"))
    else:
        count = count or affordable_replications(manifest, _USUAL_SECONDS, _USUAL_REPLICATIONS)
        try:
            # This process may hold older modules of the same names.
            of_code, notes = in_fresh_process(_check_code, folder, entries is not None, count, workers)
            checks += of_code
        except InputError as error:
            checks.append(Check("refits", False, f"none could be made: {error}"))
    return Verification(pd.DataFrame(checks), notes)


def finished_manifest(folder: Folder) -> Manifest:
    if folder.path.is_file():
        raise InputError(f"{folder.shown} is a file. Name a results folder, or unpack an archive and name its folder.")
    manifest = folder.read_manifest()
    if not manifest.complete:
        raise InputError(f"The run in {folder.shown} is not finished. Run the study again to finish it.")
    targets = (recipe.target for recipe in manifest.design.recipes.values())
    if target := next((target for target in targets if target.startswith("__main__.") or "<" in target), None):
        raise InputError(
            f"{target} was defined in a script or notebook, or inside a function, so nothing else can import it. "
            "Move the study's functions to the top level of a module, import them from there, and run it again."
        )
    return manifest


def check_summary(folder: Folder, manifest: Manifest) -> Check:
    """Every stored row goes into the summary, so this also shows an edit of a row that is not refitted."""
    if lost := folder.lost_tables(manifest):
        return Check("summary", False, f"{lost[0]} is missing or damaged")
    try:
        stored = pd.read_parquet(folder.summary)
        options = Options.read(manifest.design.level)
        again = summarize_parts(lambda: read_groups(folder, manifest, stored), options)
    except Exception as error:  # An edited table may have any shape.
        return Check("summary", False, f"it does not match the stored rows: {error}")
    # Notes also hold what the audit found. Another release may have other measures.
    shared = [name for name in stored if name in again and name != "notes"]
    if differing := [name for name in shared if not _same_column(stored[name], again[name])]:
        return Check("summary", False, f"the stored rows give another {', '.join(differing[:8])}")
    return Check("summary", True, f"{len(stored):,} row(s), computed again from all the stored rows")


def check_refits(tallies: dict[str, Tally]) -> Iterator[Check]:
    for label, tally in tallies.items():
        total = tally.agreed + tally.failed_alike + tally.differed
        if tally.differed:
            detail = f"{tally.differed} of {total} refits differ; {tally.first_difference}"
        elif total:
            detail = f"{tally.agreed} refits agree"
            if tally.failed_alike:
                detail += f", and {tally.failed_alike} fail as they did"
        else:
            detail = "no stored fit could be compared"
        yield Check(f"estimator {label}", total > 0 and not tally.differed, detail)
    if not any(tally.agreed or tally.differed for tally in tallies.values()):
        yield Check("refits", False, "no fit succeeded, so no number was compared")


def _check_files(folder: Folder, entries: list[Entry]) -> Iterator[Check]:
    for kind in (RESULTS, SOURCE, DATA):
        own = [entry for entry in entries if entry.kind == kind]
        faults = []
        for entry in own:
            file = folder.path / entry.file
            if not file.is_file():
                faults.append(f"{entry.file} is missing" + ("" if entry.packed else " (the author did not pack it)"))
            elif sha256_of(file) != entry.sha256:
                faults.append(f"{entry.file} has changed")
        if own:
            yield Check(f"{kind} files", not faults, "; ".join(faults) or f"{len(own)} match their digests")


def _check_code(folder: Folder, is_archive: bool, count: int, workers: int | None) -> tuple[list[Check], list[str]]:
    """The checks that run the study's code, and notes on what differs without being a fault."""
    manifest = folder.read_manifest()
    checks = []
    working_folder = working_folder_of(folder, manifest)
    with contextlib.chdir(working_folder):
        study = resolve(folder.study, audit=False, workers=workers)
        changed = changed_inputs(manifest, study.dependencies.home)
    notes = [f"Note: {used} is not as it was in the run." for used in changed if used.kind != "file"]
    if manifest.format_version == 1:
        notes.append("Note: format version 1 did not record the source and files, so only the rows are compared.")
    elif not is_archive:  # An archive has digests of whole files, which hold for any version of Python.
        changes = changed_code(study.design, manifest.design)
        checks.append(Check("source", not changes, "; ".join(changes) or "as in the run"))
        if any(used.kind == "file" for used, _ in inputs_of(manifest)):
            faults = [f"{used} is missing or has changed" for used in changed if used.kind == "file"]
            checks.append(Check("data files", not faults, "; ".join(faults) or "as in the run"))
    tallies, recorder = refit(replace(study, working_folder=str(working_folder)), folder, manifest, count)
    for library, version in manifest.versions.items():
        if recorder.versions.get(library, version) != version:
            notes.append(f"Note: {library} is {recorder.versions[library]} here, and was {version} in the run.")
    return [*checks, *check_refits(tallies)], notes


def _same_column(stored: pd.Series, again: pd.Series) -> bool:
    if len(stored) != len(again):
        return False
    if stored.dtype.kind == again.dtype.kind == "f":
        return bool(np.allclose(stored, again, RELATIVE_TOLERANCE, _ROUNDING_OF_A_MEASURE, equal_nan=True))
    return bool(stored.astype(object).fillna("").tolist() == again.astype(object).fillna("").tolist())
