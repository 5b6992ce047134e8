"""Calls in a fresh process, whose modules show what a study imports and owe nothing to the caller's."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from simstudy.contract import InputError
from simstudy.startup import tune_own_process

Result = TypeVar("Result")
_START = "import sys; sys.path[:] = sys.argv[2:]; from simstudy.sharing.isolation import answer; answer(sys.argv[1])"


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Unlike multiprocessing, this does not run the caller's script again."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call.pickle")
        file.write_bytes(pickle.dumps((function, arguments)))
        search_path = [str(Path(entry).absolute()) for entry in sys.path]
        done = subprocess.run([sys.executable, "-c", _START, file, *search_path], capture_output=True)
        if done.returncode:
            raise InputError(f"The study cannot be loaded:\n{done.stderr.decode(errors='replace').strip()}")
        result: Result | InputError = pickle.loads(file.read_bytes())
    if isinstance(result, InputError):
        raise result
    return result


def answer(file: str) -> None:
    tune_own_process()
    function, arguments = pickle.loads(Path(file).read_bytes())
    try:
        result: Any = function(*arguments)
    except InputError as error:
        result = InputError(str(error))
    Path(file).write_bytes(pickle.dumps(result))
