"""The installed packs, which offer scenarios, estimators and studies by name. Finding one imports none of it."""

import functools
import importlib.util
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from simstudy.contract import InputError


@dataclass(frozen=True)
class Pack:
    """One entry point of the group ``simstudy.packs``."""

    name: str  # of the package that holds its code
    folder: Path  # holds its config groups

    def files(self, group: str) -> list[Path]:
        return sorted((self.folder / group).glob("*.yaml"))

    def holds(self, module: str) -> bool:
        return f"{module}.".startswith(f"{self.name}.")


@functools.cache
def installed_packs() -> tuple[Pack, ...]:
    """The packs, in the order of their names."""
    entries = sorted(metadata.entry_points(group="simstudy.packs"), key=lambda entry: entry.name)
    # Without its own entry point, simstudy would not notice that its methods had changed.
    if not any(entry.name.startswith("simstudy.") for entry in entries):
        raise InputError("This installation of simstudy does not list its own packs. Install simstudy again.")
    packs = []
    for entry in entries:
        if folder := _package_folder(entry.value):
            packs.append(Pack(entry.name, folder))
        else:
            warnings.warn(f"The pack {entry.name} is left out: there is no package {entry.value}.", stacklevel=2)
    return tuple(packs)


def packs_holding(modules: Iterable[str]) -> list[Pack]:
    """The packs that any of these modules belongs to."""
    names = list(modules)
    return [pack for pack in installed_packs() if any(map(pack.holds, names))]


def offered_names(group: str) -> list[str]:
    """The options of a config group, from all packs."""
    return sorted({path.stem for pack in installed_packs() for path in pack.files(group)})


def find_file(relative: str, home: Path | None = None) -> Path | None:
    """A file such as ``scenario/normal.yaml``, from the folder ``home`` or else from the one pack that has it."""
    if home and (home / relative).is_file():
        return home / relative
    packs = [pack for pack in installed_packs() if (pack.folder / relative).is_file()]
    if len(packs) > 1:
        raise InputError(
            f"The packs {' and '.join(pack.name for pack in packs)} each offer {relative.removesuffix('.yaml')}. "
            "Name a function as module.function and a study by its file, or uninstall one of the packs."
        )
    return packs[0].folder / relative if packs else None


def _package_folder(name: str) -> Path | None:
    parent, _, child = name.rpartition(".")
    if parent and not hasattr(sys.modules.get(parent), "__path__"):  # find_spec would import the parent
        folder = _package_folder(parent)
        return folder / child if folder and (folder / child).is_dir() else None
    spec = importlib.util.find_spec(name)
    return Path(next(iter(spec.submodule_search_locations))) if spec and spec.submodule_search_locations else None
