"""A dask cluster. Each of its threads supervises a worker process, as the threads of a local run do."""

import contextlib
import functools
import multiprocessing
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from simstudy import __version__
from simstudy.contract import InputError
from simstudy.engine import shipping
from simstudy.engine.blocks import Block, BlockResult
from simstudy.engine.crew import Crew
from simstudy.engine.supervisor import Supervisor
from simstudy.study.fingerprint import is_own_module
from simstudy.study.model import Study

try:
    import distributed
except ImportError:
    raise InputError("backend=dask needs the dask extra: pip install '.[dask]' in simstudy's folder.") from None

_CONNECT_SECONDS = 10
_LARGEST_FILE = 1 << 30


class _Outpost(distributed.WorkerPlugin):
    """Carries the study to each worker once, also to those that join later."""

    def __init__(self, shipment: shipping.Shipment) -> None:
        self.shipment = shipment

    def setup(self, worker: Any) -> None:
        multiprocessing.current_process().daemon = False  # a daemon may not start processes
        self.crew = Crew(lambda: Supervisor(self.shipment), worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        self.crew.close()


@contextlib.contextmanager
def open_cluster(study: Study) -> Iterator[tuple[Callable[[Block], BlockResult], Callable[[], int]]]:
    """Gives the function that runs a block there, and one that counts the workers."""
    address, name = study.settings.backend.address, f"simstudy-{uuid.uuid4().hex}"
    shipment = _pack_with_files(study)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError):
        raise InputError(f"No dask scheduler answers at {address}.") from None

    def count() -> int:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
            client.wait_for_workers(1)
        return study.settings.workers or max(1, sum(client.nthreads().values()))

    with client:
        count()
        _refuse_other_versions(client)
        client.register_plugin(_Outpost(shipment), name=name)
        try:
            yield functools.partial(_run_block, name), count
        except (CancelledError, ConnectionError, distributed.comm.CommClosedError, distributed.KilledWorker) as error:
            raise InputError(f"The cluster failed: {error}. Finished work is kept; the same command resumes.") from None
        finally:
            with contextlib.suppress(OSError):  # the scheduler may be gone
                client.unregister_worker_plugin(name)


def _run_block(name: str, block: Block) -> BlockResult:
    try:
        outpost: Any = distributed.get_worker().plugins[name]
    except ValueError:  # where the cluster has one thread, joblib makes the call on the client
        return cast(BlockResult, distributed.get_client().submit(_run_block, name, block, pure=False).result())
    return cast(BlockResult, outpost.crew.run(block))


def _versions() -> str:
    return "Python {}.{}, ".format(*sys.version_info) + f"simstudy {__version__}, NumPy {np.__version__}"


def _refuse_other_versions(client: Any) -> None:
    """The study travels as bytecode, and NumPy may change its streams between versions."""
    try:
        found = client.run(_versions)
    except ImportError:
        raise InputError("simstudy is not installed on the dask workers.") from None
    for worker, versions in found.items():
        if versions != _versions():
            raise InputError(f"The worker at {worker} has {versions}. This machine has {_versions()}.")


def _pack_with_files(study: Study) -> shipping.Shipment:
    """With the user's modules, for imports inside functions, and the files that parameters name."""
    files, moved = {}, {}
    for name, module in list(sys.modules.items()):
        source = Path(vars(module).get("__file__") or "") if is_own_module(module) else Path()
        if source.suffix == ".py" and source.is_file() and not name.startswith("__"):
            place = name.replace(".", "/") + ("/__init__.py" if source.stem == "__init__" else ".py")
            files[place] = source.read_bytes()
    for position, name in enumerate(study.files):
        path = Path(name).expanduser()
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{name} is over the limit of 1 GB for files that are sent to dask workers.")
        if path.is_absolute():
            moved[name] = f"sent/{position}/{path.name}"
        files[moved.get(name, name)] = path.read_bytes()
    program = replace(
        study.program,
        cells=[replace(cell, parameters=_relocate(cell.parameters, moved)) for cell in study.program.cells],
        estimators={k: replace(e, options=_relocate(e.options, moved)) for k, e in study.program.estimators.items()},
    )
    return replace(shipping.pack(replace(study, program=program)), files=files)


def _relocate(value: Any, moved: dict[str, str]) -> Any:
    if isinstance(value, str | os.PathLike) and os.fspath(value) in moved:
        return type(value)(moved[os.fspath(value)])  # type: ignore[call-arg]
    if type(value) is dict:
        return {key: _relocate(item, moved) for key, item in value.items()}
    return type(value)(_relocate(item, moved) for item in value) if type(value) in (list, tuple) else value
