"""The one way in: a study's name, file or scenario, plus overrides, gives a Study."""

import os
from collections.abc import Mapping
from typing import Any

from simstudy.study.build import build_study
from simstudy.study.config import load_study
from simstudy.study.importing import reload_edited_modules
from simstudy.study.model import Study
from simstudy.study.overrides import apply_overrides
from simstudy.study.targets import Importer


def make_study(source: Any, overrides: Mapping[str, Any]) -> Study:
    reload_edited_modules()
    if isinstance(source, str | os.PathLike):
        config = load_study(os.fspath(source))
    else:
        config = {"scenario": source, "name": getattr(source, "__name__", "study").strip("<>")}
    importer = Importer(overrides.get("modules") or config.get("modules"))
    apply_overrides(config, overrides, importer)
    return build_study(config, importer)
