"""manifest.json: what a results folder holds, and what made it."""

import json
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from simstudy.contract import InputError
from simstudy.store.origins import Origin
from simstudy.store.rows import Incident
from simstudy.study.design import Design

FORMAT_VERSION = 2


@dataclass
class Manifest:
    design: Design
    columns: dict[str, str]  # the column that holds each parameter
    versions: dict[str, str]
    status: str = "incomplete"
    shards: int | None = None
    fits: dict[str, int] = field(default_factory=dict)  # by estimator
    seconds: dict[str, float] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    earlier_versions: dict[str, list[str]] = field(default_factory=dict)  # the others that made some of the rows
    origins: list[Origin] = field(default_factory=list)
    vectors: list[str] = field(default_factory=list)  # the estimands whose elements are rows named "name[label]"
    extras: dict[str, dict[str, str]] = field(default_factory=dict)  # by name: its "kind" and its "column"
    format_version: int = FORMAT_VERSION  # as it was read

    @property
    def complete(self) -> bool:
        return self.status == "complete"

    def with_origins(self, origins: list[Origin]) -> "Manifest":
        """Also with every library version that went into them."""
        versions: dict[str, str] = {}
        earlier = {library: set(known) for library, known in self.earlier_versions.items()}
        for origin in origins:
            versions |= origin.versions
            for library, version in origin.versions.items():
                earlier.setdefault(library, set()).add(version)
        versions |= self.versions
        others = {library: sorted(known - {versions.get(library)}) for library, known in earlier.items()}
        others = {library: known for library, known in others.items() if known}
        return replace(self, origins=origins, versions=versions, earlier_versions=others)

    def to_text(self) -> str:
        """JSON with a line for each top-level key, and the long design last."""
        content = {
            "format_version": FORMAT_VERSION,
            **{key: value for key, value in vars(self).items() if key != "format_version"},
            "origins": [{**origin.to_json(), "audited": []} for origin in self.origins],
            "incidents": list(map(vars, self.incidents)),
        }
        content["design"] = content.pop("design").to_json()
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"


def read_manifest(path: Path) -> Manifest:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer simstudy.")
        content["incidents"] = [Incident(**incident) for incident in content["incidents"]]
        content["origins"] = [Origin.from_json(origin) for origin in content.get("origins", ())]
        return Manifest(**{**content, "design": Design.from_json(content["design"])})
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a simstudy manifest.") from None


def library_versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of Python, simstudy, NumPy and the libraries that a study's code uses."""
    versions = {"python": platform.python_version()}
    for package in sorted({"simstudy", "numpy", *packages} - sys.stdlib_module_names):
        if version := getattr(sys.modules.get(package), "__version__", None) or _installed_version(package):
            versions[package] = str(version)
    return versions


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # the two names differ, as for scikit-learn; this is slower
        return next(map(metadata.version, metadata.packages_distributions().get(package, ())), None)
