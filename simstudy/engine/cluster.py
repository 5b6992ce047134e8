"""A dask cluster. Each of its threads supervises a worker process, as the threads of a local run do."""

import contextlib
import os
import pickle
import queue
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simstudy import __version__
from simstudy.contract import InputError
from simstudy.engine import shipping
from simstudy.engine.backends import Backend, ProcessBackend, Replays
from simstudy.engine.blocks import BlockResult, Bundle, Deliver, Delivery
from simstudy.study.inputs import Input
from simstudy.study.model import Study
from simstudy.study.recipes import texts_in

try:
    import distributed
except ImportError:
    raise InputError("backend=dask needs the dask extra: pip install '.[dask]' in simstudy's folder.") from None

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
_LARGEST_FILE = 1 << 30
# More bundles are submitted than there are threads. Workers that join find some waiting, and an adaptive cluster grows.
_FEWEST_SLOTS = 64


class DaskBackend(Backend):
    def __init__(self, study: Study, client: distributed.Client) -> None:
        self.client = client
        self.limit = study.settings.workers
        self.name = f"simstudy-{uuid.uuid4().hex}"
        self.futures: set[distributed.Future] = set()
        self.mailboxes: dict[str, queue.SimpleQueue[Delivery]] = {}  # by task, for slow fits that are sent ahead
        self.counted = -float("inf"), 0
        self.closed = False
        if not self._threads():
            print(f"Waiting for a worker to join {study.settings.backend.address}.", file=sys.stderr)
        try:
            client.run(_refuse_other_versions, _versions())
        except ImportError:
            raise InputError("simstudy is not installed on the dask workers.") from None
        client.subscribe_topic(self.name, self._on_delivery)
        client.register_plugin(_StudyPlugin(_pack_with_files(study)), name=self.name)

    def workers(self) -> int:
        return self.limit or max(self._threads(), 1)

    def slots(self) -> int:
        return self.limit or max(2 * self._threads(), _FEWEST_SLOTS)

    def run(self, bundle: Bundle, deliver: Deliver) -> list[BlockResult]:
        task = f"bundle-{uuid.uuid4().hex}"
        delivered = set()
        mailbox = self.mailboxes.setdefault(task, queue.SimpleQueue())

        def deliver_once(delivery: Delivery) -> None:
            spans = tuple((delivery.cell, label, fits.start, fits.stop) for label, fits in delivery.fits.items())
            if spans not in delivered:
                delivered.add(spans)
                deliver(delivery)

        def read_mail() -> None:
            while not mailbox.empty():
                deliver_once(mailbox.get())

        future = self.client.submit(_run_bundle, self.name, task, bundle, _versions(), pure=False, key=task)
        sent_ahead, results = self._wait_for(future, meanwhile=read_mail)
        del self.mailboxes[task]
        for delivery in sent_ahead:  # An event may be late, or lost.
            deliver_once(delivery)
        return results

    def replay(self, replays: Replays) -> list[BlockResult]:
        return self._wait_for(self.client.submit(_replay, self.name, replays, pure=False, priority=1))

    def close(self) -> None:
        self.closed = True
        with contextlib.suppress(OSError, CancelledError, RuntimeError):  # the scheduler may be gone
            self.client.cancel(list(self.futures))
            self.client.unsubscribe_topic(self.name)
            self.client.unregister_worker_plugin(self.name)

    def _wait_for(self, future: distributed.Future, meanwhile: Callable[[], None] = lambda: None) -> Any:
        """Give a task's result, unless the run ends first."""
        self.futures.add(future)
        try:
            while not self.closed:
                with contextlib.suppress(TimeoutError):
                    distributed.wait(future, timeout=_POLL_SECONDS)
                if future.done():
                    return future.result()
                meanwhile()
            raise RuntimeError("The run has ended.")
        finally:
            self.futures.discard(future)

    def _on_delivery(self, event: tuple[float, tuple[str, bytes]]) -> None:
        task, pickled = event[1]
        if mailbox := self.mailboxes.get(task):
            mailbox.put(pickle.loads(pickled))

    def _threads(self) -> int:
        if time.monotonic() > self.counted[0] + _POLL_SECONDS:
            self.counted = time.monotonic(), sum(self.client.nthreads().values())
        return self.counted[1]


@contextlib.contextmanager
def open_cluster(study: Study) -> Iterator[DaskBackend]:
    address = study.settings.backend.address
    client = study.settings.backend.client
    with contextlib.ExitStack() as stack:
        try:
            client = client or stack.enter_context(distributed.Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError):
            raise InputError(f"No dask scheduler answers at {address}.") from None
        try:
            yield stack.enter_context(contextlib.closing(DaskBackend(study, client)))
        except (CancelledError, ConnectionError, distributed.comm.CommClosedError, distributed.KilledWorker) as error:
            raise InputError(f"The cluster failed: {error}. Finished work is kept; the same command resumes.") from None


class _StudyPlugin(distributed.WorkerPlugin):
    """Carries the study to each worker once, also to those that join later."""

    def __init__(self, shipment: shipping.Shipment) -> None:
        self.shipment = shipment

    def setup(self, worker: distributed.Worker) -> None:
        # dask clears its own folder, even after a kill.
        self.scratch = tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True)
        shipment = replace(self.shipment, folder=self._working_folder(), files={})
        self.backend = ProcessBackend(shipment, worker.state.nthreads)

    def teardown(self, worker: distributed.Worker) -> None:
        self.backend.close()
        self.scratch.cleanup()

    def _working_folder(self) -> str:
        """The caller's, if this machine shares it. Otherwise one that holds the files that were sent."""
        files = self.shipment.files
        callers = Path(self.shipment.folder)
        if callers.is_dir() and all(_holds(callers / name, content) for name, content in files.items()):
            return str(callers)
        # Deep enough that a path which starts with ../ stays inside the scratch folder.
        depth = 1 + max((Path(name).parts.count("..") for name in files), default=0)
        folder = Path(self.scratch.name, *["up"] * depth)
        folder.mkdir(parents=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return str(folder)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _run_bundle(name: str, task: str, bundle: Bundle, versions: str) -> tuple[list[Delivery], list[BlockResult]]:
    _refuse_other_versions(versions)
    worker = distributed.get_worker()
    sent_ahead = []

    def send_ahead(delivery: Delivery) -> None:
        sent_ahead.append(delivery)
        worker.log_event(name, [task, pickle.dumps(delivery)])

    return sent_ahead, _workers_backend(name).run(bundle, send_ahead)


def _replay(name: str, replays: Replays) -> list[BlockResult]:
    return _workers_backend(name).replay(replays)


def _workers_backend(name: str) -> ProcessBackend:
    plugin = distributed.get_worker().plugins[name]
    assert isinstance(plugin, _StudyPlugin)
    return plugin.backend


def _versions() -> str:
    return "Python {}.{}, ".format(*sys.version_info) + f"simstudy {__version__}, NumPy {np.__version__}"


def _refuse_other_versions(callers: str) -> None:
    """Functions may travel as bytecode, and NumPy may change its streams between versions."""
    if _versions() != callers:
        raise InputError(f"A dask worker has {_versions()}. This machine has {callers}.")


def _pack_with_files(study: Study) -> shipping.Shipment:
    """With the files that parameters and options name, and those that the code names by a relative path."""
    dependencies, program = study.dependencies, study.program
    given = {text for cell in program.cells for text in texts_in(cell.parameters.values())}
    given |= {text for estimator in program.estimators.values() for text in texts_in(estimator.options.values())}
    named = set().union(*dependencies.inputs.values(), *dependencies.cell_inputs)
    named |= {Input("file", name) for function in dependencies.external_functions() for name in function.files()}
    files, moved = {}, {}
    for position, name in enumerate(sorted(used.name for used in named if used.kind == "file")):
        path = Path(name).expanduser()
        if path.is_absolute() and name not in given:
            continue
        if path.stat().st_size > _LARGEST_FILE:
            if name not in given:
                continue
            raise InputError(f"{name} is over the limit of 1 GB for files that are sent to dask workers.")
        if path.is_absolute():
            moved[name] = f"sent/{position}/{path.name}"
        files[moved.get(name, name)] = path.read_bytes()
    program = replace(
        program,
        cells=[replace(cell, parameters=_relocate(cell.parameters, moved)) for cell in program.cells],
        estimators={k: replace(e, options=_relocate(e.options, moved)) for k, e in program.estimators.items()},
    )
    return replace(shipping.pack(replace(study, program=program))[0], files=files)


def _relocate(value: Any, moved: dict[str, str]) -> Any:
    if isinstance(value, str | os.PathLike) and os.fspath(value) in moved:
        return type(value)(moved[os.fspath(value)])  # type: ignore[call-arg]
    if type(value) is dict:
        return {key: _relocate(item, moved) for key, item in value.items()}
    return type(value)(_relocate(item, moved) for item in value) if type(value) in (list, tuple) else value
