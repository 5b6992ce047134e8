"""The public ``archive``: a finished study as one file that a reader can check and rerun."""

import os
import re
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from simstudy.contract import InputError
from simstudy.sharing.isolation import in_fresh_process
from simstudy.sharing.privacy import Scrubber, private_paths, user_name
from simstudy.sharing.project import Project
from simstudy.sharing.readme import readme
from simstudy.sharing.requirements import WHEEL, requirements, write_wheel
from simstudy.sharing.survey import survey_unchanged
from simstudy.sharing.trial import REPORT, complete_and_try
from simstudy.sharing.verifying import finished_manifest
from simstudy.sharing.zipping import write_zip
from simstudy.simulating.results import load
from simstudy.store.contents import DATA, GUIDE, RESULTS, SOURCE, Entry, sha256_of, write_contents
from simstudy.store.folder import RESULT_FILES, Folder
from simstudy.store.manifest import Manifest
from simstudy.study.config import ARCHIVE_FILE
from simstudy.study.yaml_text import dump_study
from simstudy.tables import write_table

_README, _REQUIREMENTS = "README.md", "requirements.txt"


@dataclass(frozen=True)
class Archive:
    """What :func:`archive` wrote. It can stand for its path."""

    path: Path
    files: pd.DataFrame  # with the columns of Entry

    def write(self, form: str = "text") -> str:
        if form in ("csv", "json"):
            return write_table(self.files, form)
        withheld = self.files[~self.files["packed"]]
        notes = [f"Not packed: {row.file} (SHA-256 {row.sha256})" for row in withheld.itertuples()]
        notes += ["A reader needs the data to verify the study. --data packs it."] if notes else []
        packed = self.files.loc[self.files["packed"], ["file", "kind", "bytes", "note"]]
        return write_table(packed if packed["note"].any() else packed.drop(columns="note"), form, "Packed:", notes)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return self.write()


def archive(
    path: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, *, data: bool = False
) -> Archive:
    """Pack a finished study for a reader: its results, source, pinned versions, report and a README.

    It refuses if the source or the data has changed since the run, or if the packed copy does not give the same
    rows in a few trial fits. Absolute paths, the user's name and the values of environment variables are left out.

    Parameters
    ----------
    path
        A results folder.
    output
        The zip file, which must not exist yet. The default is the study's name, with ``.zip``.
    data
        Whether to pack the data files that the study reads. Otherwise they are only listed, by digest.

    Returns
    -------
    Archive
        Its ``path``, and a table of its ``files``.

    Examples
    --------
    >>> import simstudy
    >>> _ = simstudy.run("principal", ["pi_weighting"], grid={"nace": [0], "pi_deviation": [0]}, replications=3,
    ...                  output="results/principal", progress=False)
    >>> "README.md" in simstudy.archive("results/principal", "study.zip").files["file"].tolist()
    True
    """
    folder = Folder(path)
    manifest = finished_manifest(folder)
    if manifest.format_version == 1:
        raise InputError(
            f"{folder.shown} has format version 1, which did not record the source and files that made its rows. "
            "Run the study again, and archive the new results."
        )
    target = Path(output or re.sub(r"[^\w.-]", "_", manifest.design.name) + ".zip").expanduser()
    _check_target(target)
    load(folder.path)  # which mends a damaged table
    project = Project(in_fresh_process(survey_unchanged, folder), manifest)
    try:
        with tempfile.TemporaryDirectory() as temporary:
            stage = Folder(Path(temporary).resolve())
            entries = _fill(stage, folder, manifest, project, data)
            folders = {project.places.of(one).as_posix() for one in project.folders}
            folders |= {Path(entry.file).parent.as_posix() for entry in entries if not entry.packed}
            names = [*(entry.file for entry in entries if entry.packed), *sorted(folders)]
            target.parent.mkdir(parents=True, exist_ok=True)
            write_zip(target, {name: stage.path / name for name in names})
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error}.") from None
    return Archive(target, pd.DataFrame(map(vars, entries)))


def _check_target(target: Path) -> None:
    if target.suffix.lower() != ".zip":
        raise InputError(f"output must name a .zip file, not {target}.")
    if os.path.lexists(target):
        raise InputError(f"{target} exists already. Remove it, or choose another output.")


def _fill(stage: Folder, folder: Folder, manifest: Manifest, project: Project, data: bool) -> list[Entry]:
    """Put all of the archive's files in a folder, and list them. The data is there in any case, for the trial."""

    def entry(file: str, kind: str, note: str = "") -> Entry:
        path = stage.path / file
        return Entry(file, kind, path.stat().st_size, sha256_of(path), data or kind != DATA, note)

    entries = [entry(place.as_posix(), *about) for place, about in project.copy_to(stage.path).items()]
    config = project.config()
    scrub = Scrubber(project.places, ())
    config["name"] = re.sub("[<>]", "", scrub(config["name"]))
    if "description" in config:
        config["description"] = scrub(config["description"])
    _refuse_private_text("study.yaml", dump_study(config))
    for one in entries:
        if user_name().search(one.file):
            raise InputError(f"The path {one.file} holds your user name. Rename it, and run the study again.")
        if one.kind == SOURCE:
            _refuse_private_text(one.file, (stage.path / one.file).read_text(encoding="utf-8", errors="replace"))

    trial = in_fresh_process(complete_and_try, folder, project, config, stage)
    for text in trial.warnings:
        warnings.warn(text, stacklevel=3)
    for one in entries:
        if sha256_of(stage.path / one.file) != one.sha256:
            raise InputError(f"The study's fits change {one.file}, which they also read. A reader could not verify it.")
    updated = {name: was for name, was in manifest.versions.items() if trial.versions.get(name, was) != was}
    pins = requirements({*project.survey.libraries, *manifest.versions}, updated)
    (stage.path / _REQUIREMENTS).write_text(pins, encoding="utf-8")
    write_wheel(stage.path / WHEEL)
    page = readme(stage.read_manifest(), entries, project.advice_on_variables())
    (stage.path / _README).write_text(page, encoding="utf-8")
    guides = [entry(name, GUIDE) for name in (_README, REPORT, _REQUIREMENTS, WHEEL)]
    entries = [*guides, *(entry(name, RESULTS) for name in RESULT_FILES), *entries]
    write_contents(stage, entries)
    return [*entries, entry(ARCHIVE_FILE, GUIDE)]


def _refuse_private_text(file: str, text: str) -> None:
    """The author's own words are theirs to change."""
    for number, line in enumerate(text.splitlines(), start=1):
        if path := next(private_paths(line), None):
            raise InputError(
                f"{file}, line {number}, holds the absolute path {path}, which leads to no file that a fit reads. "
                "Remove it, or make it relative. An edit of a comment or of unused code needs no new run."
            )
    if found := user_name().search(text):
        warnings.warn(f"{file} holds your user name, {found[0]}, and is packed as it is.", stacklevel=4)
