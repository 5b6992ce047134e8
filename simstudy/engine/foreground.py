"""One replication in this process, where a debugger can reach it."""

import contextlib
import pdb
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from simstudy.engine import returns, shipping
from simstudy.engine.ambient import Ambient
from simstudy.engine.calls import CellCalls, Guards
from simstudy.engine.fits import Fits
from simstudy.study.model import Study


def replicate(
    study: Study, cell: int, position: int, labels: list[str], debug: bool
) -> tuple[Any, dict[str, float], Iterator[tuple[str, Fits]]]:
    """The data, the truths, and the fits, each of which is made when it is asked for."""
    contents = shipping.unpack(shipping.pack(study))  # a copy, whose generators may be seeded
    program = contents.program
    calls = CellCalls(program, program.cells[cell], Guards(Ambient(contents.generators), failures=()))
    with _own_global_state(), _debugging(debug):
        if program.prepare:
            calls.use(calls.prepare())
        draws = calls.draw(position, position + 1)

    def fit_each() -> Iterator[tuple[str, Fits]]:
        for label in labels:
            try:
                with _own_global_state(), _debugging(debug):
                    fits = calls.fit(program.estimators[label], draws)
            except (Exception, SystemExit) as error:
                fits = calls.new_fits(draws)
                returns.record_failure(fits, 0, error)
            yield label, fits

    return next(draws.copies()), {name: float(column[0]) for name, column in draws.truth.items()}, fit_each()


@contextlib.contextmanager
def _own_global_state() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextlib.contextmanager
def _debugging(debug: bool) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # Ctrl-C too, which is how a hang is caught
        if debug:
            print(returns.users_traceback(error), file=sys.stderr)
            pdb.post_mortem(error.__traceback__)
        raise
