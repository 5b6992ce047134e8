"""Fits in the calling process, on copies of its objects: for the audit, and where a debugger can reach them."""

import contextlib
import operator
import os
import pdb
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from simstudy.engine import recording, shipping
from simstudy.engine.blocks import BlockRunner
from simstudy.engine.calls import Guards
from simstudy.engine.copies import IMMUTABLE
from simstudy.engine.draws import Draws
from simstudy.engine.fit_columns import Fits
from simstudy.engine.generators import Seeder, generators_in, restoring_states
from simstudy.engine.processes import ProcessSettings
from simstudy.engine.shipping import Holder, Key, Shipment, variables_of
from simstudy.engine.workspace import Workspace
from simstudy.study.describing import is_handle
from simstudy.study.importing import importing_for_the_user
from simstudy.study.model import Study
from simstudy.study.ownership import is_own_class


class _CallersWorkspace(Workspace):
    """The caller's own modules, with a copy in place of each value that a fit could change."""

    def __init__(self, shipment: Shipment, holders: list[Holder], modules: dict[int, types.ModuleType]) -> None:
        super().__init__(shipment)
        self.holders = dict(enumerate(holders))
        for number, scope in enumerate(shipment.scopes):
            module = modules.get(id(holders[number])) or sys.modules.get(scope.attributes.get("__name__", ""))
            if module and vars(module) is holders[number]:
                self.modules[number] = module

    def _needs_callers_value(self, key: Key, present: object) -> bool:
        is_bookkeeping = isinstance(self.holders[key[0]], type) and key[1].startswith("_") and key[1].endswith("_")
        return _has_state(present) and not is_bookkeeping


@contextlib.contextmanager
def runner_in_caller(study: Study, show_warnings: bool = True) -> Iterator[BlockRunner]:
    """Afterwards the caller's variables, random states, environment and working folder are as they were."""
    shipment, holders = shipping.pack(study)
    fingerprints = study.dependencies.fingerprints()
    modules = {key: module for found in fingerprints for key, module in found.reach.modules.items()}
    guards = Guards(Seeder())
    with contextlib.ExitStack() as stack:
        stack.enter_context(restoring_states([g for found in fingerprints for g in found.describer.generators]))
        stack.enter_context(importing_for_the_user())
        stack.enter_context(warnings.catch_warnings(record=not show_warnings))
        stack.enter_context(np.errstate(**np.geterr()))
        stack.enter_context(contextlib.chdir(study.working_folder))
        for holder in holders:
            stack.callback(_restore, holder, dict(variables_of(holder)))
        stack.callback(_restore, os.environ, dict(os.environ))
        sys.meta_path.insert(0, guards.seeder)  # type: ignore[arg-type]
        stack.callback(sys.meta_path.remove, guards.seeder)  # type: ignore[arg-type]
        workspace = _CallersWorkspace(shipment, holders, modules)
        program = workspace.load()
        if program.setup:
            program.setup()
        guards.settings = ProcessSettings()
        yield stack.enter_context(contextlib.closing(BlockRunner(program, guards, workspace)))


def uncopied_variables(runner: BlockRunner) -> set[tuple[int, str]]:
    """Those that a fit could change for good, each as the id of its namespace and its name."""
    assert runner.workspace
    found = set()
    for (scope, name), captured in runner.workspace.shipment.variables.items():
        holder = runner.workspace.holders[scope]
        value = variables_of(holder).get(name)
        if captured.pickled is None and (isinstance(value, dict | list | set) or is_own_class(type(value))):
            found.add((id(holder), name))
    return found


def replicate(
    runner: BlockRunner, cell: int, position: int, labels: list[str], debug: bool
) -> tuple[Draws, Iterator[tuple[str, Fits]]]:
    """The data with its truths, and the fits, each of which is made when it is asked for."""
    program = runner.program
    runner.guards.failures = ()
    calls = runner.calls(cell)
    calls.keeps_truths = True
    with _debugging(debug):
        if program.prepare:
            prepared = calls.prepare()
            calls.use(prepared, generators_in([prepared]))
        draws = calls.draw(position, position + 1)

    def fit_each() -> Iterator[tuple[str, Fits]]:
        for label in labels:
            try:
                with _debugging(debug):
                    fits = calls.fit(program.estimators[label], draws)
            except (Exception, SystemExit) as error:
                fits = calls.new_fits(draws)
                recording.record_failure(fits, 0, error)
            yield label, fits

    return draws, fit_each()


def _has_state(value: object) -> bool:
    if isinstance(value, types.FunctionType):
        held = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values(), *vars(value).values()]
        return bool(value.__closure__) or any(map(_has_state, held))
    if isinstance(value, tuple):
        return any(map(_has_state, value))
    return not (type(value) in IMMUTABLE or isinstance(value, type | types.ModuleType) or is_handle(value))


def _restore(holder: Any, saved: dict[str, object]) -> None:
    """Put back the variables of a namespace, a class or the environment."""
    is_class = isinstance(holder, type)
    assign, delete = (type.__setattr__, delattr) if is_class else (operator.setitem, operator.delitem)
    # The environment gives a new string each time that it is read.
    is_same = operator.eq if holder is os.environ else operator.is_
    present = dict(vars(holder) if is_class else holder)
    for name in present.keys() - saved.keys():
        if is_class or not isinstance(present[name], types.ModuleType):  # A package keeps its imported submodules.
            delete(holder, name)
    for name, value in saved.items():
        if name not in present or not is_same(present[name], value):
            assign(holder, name, value)


@contextlib.contextmanager
def _debugging(debug: bool) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # Ctrl-C too, which is how a hang is caught
        if debug:
            print(recording.users_traceback(error), file=sys.stderr)
            pdb.post_mortem(error.__traceback__)
        raise
