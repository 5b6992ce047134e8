"""Fresh replications at an estimator's worst point. The search favours errors that look bad, and these do not."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simstudy.contract import InputError
from simstudy.engine.execution import Execution
from simstudy.engine.progress import Progress
from simstudy.measures.options import Options
from simstudy.simulating.schedule import Schedule
from simstudy.store.journal import Journal
from simstudy.store.recorder import Recorder
from simstudy.study.design import Design
from simstudy.study.model import Study
from simstudy.study.recipes import Recipes
from simstudy.study.settings import BackendSettings
from simstudy.study.values import digest, label
from simstudy.tables import cell_key


def refuse_changed_code(study: Study, of_run: Design) -> None:
    if changed := {"scenario or seed", "estimators"}.intersection(study.design.differences(of_run)):
        raise InputError(f"The {' and '.join(sorted(changed))} changed since the run. Run the study again first.")


def run_afresh(
    study: Study,
    point: Mapping[str, Any],
    scattered: Mapping[str, float],
    estimator: str,
    options: Options,
    replications: int,
) -> tuple[Journal, Design]:
    """One cell, on random numbers that the study did not use. ``point`` has a summary's values of the grid."""
    design, program = study.design, study.program
    # A summary has only labels for some values, so the objects themselves come from a cell of the study.
    nearest = next(
        position
        for position, cell in enumerate(design.cells)
        if all(cell_key(label((design.fixed | cell)[name])) == cell_key(value) for name, value in point.items())
    )
    key, cell = Recipes(study.settings).cell(
        program.cells[nearest].parameters | dict(scattered), study.defaults, program.prepare
    )
    cell = replace(cell, stream=digest([cell.stream, "confirm"]))
    labels = [
        name for name in design.estimator_keys if options.failures == "common" or name in (estimator, options.reference)
    ]
    alone = replace(
        study,
        program=replace(program, cells=[cell], estimators={name: program.estimators[name] for name in labels}),
        design=replace(
            design,
            cells=[design.cells[nearest] | dict(scattered)],
            cell_keys=[key],
            estimator_keys={name: design.estimator_keys[name] for name in labels},
            replications=replications,
            precision={},
            ranges={},
            repeats={},
        ),
        settings=replace(study.settings, shard=None, audit=False, backend=BackendSettings()),
        dependencies=replace(study.dependencies, cell_inputs=study.dependencies.cell_inputs[nearest : nearest + 1]),
    )
    journal = Journal()
    with Execution(alone, Progress("confirm", False), in_caller=False) as execution:
        execution.run(Schedule(journal, alone.design), Recorder(journal, alone.design, alone.dependencies, {}))
    return journal, alone.design
