"""The inside of a worker process."""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from typing import NoReturn

import numpy as np

from simstudy.contract import Crash, InputError
from simstudy.engine.blocks import BlockRunner, Bundle, OutOfMemory
from simstudy.engine.calls import Guards
from simstudy.engine.channel import Channel, WorkerDied
from simstudy.engine.generators import Seeder
from simstudy.engine.processes import ProcessSettings, flush_output, kill_children
from simstudy.engine.recording import describe, users_traceback
from simstudy.engine.shipping import Shipment
from simstudy.engine.watchdog import FitTimeout, Watchdog, is_setting_up
from simstudy.engine.watching import Watcher
from simstudy.engine.workspace import Workspace


def main() -> NoReturn:
    """Receives a shipment, and then bundles of blocks until the supervisor closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    channel = _take_over_standard_streams()
    faulthandler.enable(channel.outgoing, all_threads=False)
    watcher = None
    try:
        shipment: Shipment = channel.receive()
        watcher = Watcher(shipment)
        with contextlib.closing(_load(shipment, watcher, channel)) as runner:
            channel.send("ready")
            while True:
                bundle: Bundle = channel.receive()
                channel.send(runner.run(bundle, channel.send))
    except (EOFError, BrokenPipeError, MemoryError, OutOfMemory):
        pass
    except (Crash, FitTimeout) as error:
        # Another program died or overran on a chunk. The supervisor finds the fit, as it does when this process dies.
        channel.send(WorkerDied(describe(error), users_traceback(error)))
    except InputError as error:
        channel.send(InputError(str(error)))
    except BaseException:
        channel.send(RuntimeError(f"A worker failed:\n{traceback.format_exc()}"))
    finally:
        flush_output()
        if watcher and watcher.started_processes:
            kill_children(os.getpid())
        os._exit(0)  # A normal exit would spend a tenth of a second unloading the libraries.


def _take_over_standard_streams() -> Channel:
    """The pipes move out of the way of whatever the user's code reads or prints, in any language."""
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def release_pipes() -> None:
        """A forked child would otherwise keep the pipes open, and hide this process's death."""
        for pipe in (channel.incoming, channel.outgoing):
            os.dup2(nothing, pipe.fileno())

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=release_pipes)
    return channel


def _load(shipment: Shipment, watcher: Watcher, channel: Channel) -> BlockRunner:
    sys.argv = shipment.arguments
    guards = Guards(Seeder(), watcher)
    workspace = Workspace(shipment)
    sys.meta_path.insert(0, guards.seeder)  # type: ignore[arg-type]
    shipment.snapshot.install()
    watcher.install()
    gc.disable()  # imports make many objects and no garbage
    try:
        with warnings.catch_warnings(action="ignore"):  # The caller has already shown these warnings.
            program = workspace.load()
        filters, numpy_errors = workspace.loads(shipment.warnings)
        np.seterr(**numpy_errors)
        warnings.resetwarnings()
        warnings.filters[:] = filters  # type: ignore[index]
        if program.setup:
            program.setup()
    except (Exception, SystemExit) as error:
        cause = describe(error).message
        raise InputError(f"A worker could not load the study: {cause}\n\n{users_traceback(error)}".rstrip()) from None
    workspace.refuse_missing()
    _collect_warnings(guards)
    guards.settings = ProcessSettings()
    guards.watchdog = Watchdog(shipment.timeout, channel) if shipment.timeout else None
    gc.freeze()
    gc.set_threshold(10_000)  # A chunk's results live until it ends, so collecting them sooner is wasted.
    gc.enable()
    return BlockRunner(program, guards, workspace)


def _collect_warnings(guards: Guards) -> None:
    def collect(message: Warning | str, category: type[Warning], *where: object, **more: object) -> None:
        if not is_setting_up(sys._getframe()):  # An import's warning would mark whichever fit came first.
            guards.warnings.append(describe(message if isinstance(message, Warning) else category(message)).message)

    warnings.simplefilter("always", append=True)
    warnings.showwarning = collect


def _follow_parent(parent: int) -> None:
    # An orphan gets a new parent on POSIX, and keeps its dead one's number on Windows.
    while os.getppid() == parent and (os.name == "posix" or _exists(parent)):
        time.sleep(0.5)
    kill_children(os.getpid())
    os._exit(1)


def _exists(pid: int) -> bool:
    import psutil

    return bool(psutil.pid_exists(pid))
