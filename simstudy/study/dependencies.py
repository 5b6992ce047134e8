"""What a study's code is known to need before it runs. Workers add what they see it use."""

import functools
import inspect
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from simstudy.study.fingerprint import Fingerprint, module_file
from simstudy.study.functions import Function
from simstudy.study.inputs import Input, matching, named_by_value, named_in_code
from simstudy.study.ownership import own_modules
from simstudy.study.packs import packs_holding
from simstudy.study.syntax import Sources

SCENARIO = ""  # in place of an estimator's label: the scenario, with its prepare and set-up functions


@dataclass
class Dependencies:
    """Both mappings are keyed by an estimator's label, or by SCENARIO."""

    code: dict[str, list[Fingerprint]]
    sources: Sources
    home: str  # the folder of the user's first file
    inputs: dict[str, set[Input]] = field(default_factory=dict)
    cell_inputs: list[frozenset[Input]] = field(default_factory=list)  # those that each cell's parameters name
    module_files: dict[str, str] = field(default_factory=dict)  # of the user's loaded modules, by name

    def fingerprints(self) -> list[Fingerprint]:
        return list({id(found): found for group in self.code.values() for found in group}.values())

    def libraries(self) -> set[str]:
        modules = {name for found in self.fingerprints() for name in found.describer.library_modules}
        for pack in packs_holding(modules):  # On threads, no worker reports the libraries that a pack uses.
            loaded = [module for name, module in list(sys.modules.items()) if pack.holds(name)]
            modules |= {item.__name__ for module in loaded for item in vars(module).values() if inspect.ismodule(item)}
        return {name.partition(".")[0] for name in modules} - {""}

    def external_functions(self) -> list[Function]:
        return [function for found in self.fingerprints() for function in found.describer.external]

    def import_folder(self) -> str | None:
        """The folder from which the first of the user's modules was imported."""
        for namespace in (space for found in self.fingerprints() for space in found.reach.namespaces.values()):
            if file := module_file(namespace):
                parents = Path(file).resolve().parents
                depth = namespace["__name__"].count(".") + (Path(file).stem == "__init__")
                return str(parents[min(depth, len(parents) - 1)])
        return None


def find_dependencies(
    code: dict[str, list[Fingerprint]],
    sources: Sources,
    option_texts: dict[str, list[str]],
    cell_texts: Iterable[Iterable[str]],
) -> Dependencies:
    namespaces = [space for group in code.values() for found in group for space in found.reach.namespaces.values()]
    files = [Path(space["__file__"]).absolute() for space in namespaces if isinstance(space.get("__file__"), str)]
    found = Dependencies(code, sources, str(files[0].parent) if files else "")
    for name, module in own_modules().items():
        if file := module_file(vars(module)):
            found.module_files[name] = file
            sources.text(file)
    for file in sorted({file for fingerprint in found.fingerprints() for file in fingerprint.edited}):
        message = f"{Path(file).name} was edited after it was imported. This run uses the functions that are in memory."
        warnings.warn(message, stacklevel=2)
    named_by = functools.cache(lambda text: named_by_value(text, found.home))
    found.cell_inputs = [frozenset().union(*map(named_by, texts)) for texts in cell_texts]
    by_cell = set().union(*found.cell_inputs)
    for owner, fingerprints in code.items():
        by_code = _named_by_code(fingerprints, found) - by_cell
        found.inputs[owner] = by_code.union(*map(named_by, option_texts.get(owner, [])))
    return found


def _named_by_code(fingerprints: list[Fingerprint], found: Dependencies) -> set[Input]:
    reaches = [fingerprint.reach for fingerprint in fingerprints]
    named = named_in_code({text for reach in reaches for text in reach.texts}, found.home)
    named |= matching({pattern for fingerprint in fingerprints for pattern in fingerprint.file_patterns}, found.home)
    # The user's modules and script count by their definitions, and not as files.
    code_files = {Path(file).resolve() for file in found.sources.texts if Path(file).suffix == ".py"}
    named = {file for file in named if file.path(found.home).resolve() not in code_files}
    for reach in reaches:
        named |= {Input("variable", name) for name in reach.environment}
        for module in reach.modules.values():
            if (file := vars(module).get("__file__")) and not file.endswith(".py"):  # a compiled extension
                named.add(Input("file", file))
    return named
