"""The arguments by which Python callers name a study and change it."""

import contextlib
from collections.abc import Iterable, Mapping

from simstudy.contract import InputError
from simstudy.engine.snapshot import end_import_of_a_study
from simstudy.r.script import close_idle_sessions, forget_edited_scripts
from simstudy.startup import without_garbage_collection
from simstudy.study.build import build_study
from simstudy.study.config import compose_config
from simstudy.study.importing import reload_edited_modules
from simstudy.study.model import Study
from simstudy.study.overrides import apply_overrides, parse_overrides
from simstudy.study.targets import Importer


def resolve(
    study: object,
    estimators: object = None,
    *,
    grid: Mapping[str, object] | None = None,
    parameters: Mapping[str, object] | None = None,
    overrides: Iterable[str] = (),
    **settings: object,
) -> Study:
    """Compose the study's config, override it, and then check and expand each of its parts."""
    end_import_of_a_study()
    if not all(isinstance(section or {}, Mapping) for section in (grid, parameters)):
        raise InputError("grid and parameters must be dicts, keyed by parameter.")
    changes = {f"grid.{name}": values for name, values in (grid or {}).items()}
    changes |= {f"scenario.{name}": value for name, value in (parameters or {}).items()}
    changes |= settings if estimators is None else {**settings, "estimators": estimators}
    typed = parse_overrides([overrides] if isinstance(overrides, str) else overrides)
    if repeated := typed.keys() & changes.keys():
        raise InputError(f"'{min(repeated)}' is given twice.")
    changes |= typed
    with without_garbage_collection():  # This imports the study's libraries.
        reload_edited_modules()
        forget_edited_scripts()
        config = compose_config(study)
        for other in config.import_folders:
            Importer(other).use_folder()
        folder = changes.get("modules") or config.modules
        importer = Importer(str(folder) if folder else None)
        try:
            with contextlib.chdir(config.working_folder):
                apply_overrides(config, changes, importer)
                return build_study(config, importer)
        finally:
            close_idle_sessions()
