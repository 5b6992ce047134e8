"""The inside of a worker process."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from simstudy.engine.ambient import Ambient
from simstudy.engine.blocks import Block, BlockResult, BlockRunner
from simstudy.engine.calls import Guards
from simstudy.engine.returns import describe
from simstudy.engine.shipping import Shipment, unpack
from simstudy.engine.watchdog import Watchdog, is_setting_up

_runner: BlockRunner | None = None


def start(shipment: Shipment, last_words: str, folder: str | None) -> None:
    """``last_words`` is the file in which a crash or a hang leaves its traceback."""
    global _runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    log = Path(last_words).open("w", encoding="utf-8")  # noqa: SIM115 (open for the life of the process)
    faulthandler.enable(log, all_threads=False)
    sys.stdout = sys.stderr  # standard output is for tables
    if folder:
        os.chdir(folder)
        sys.path.insert(0, folder)
    contents = unpack(shipment)
    guards = Guards(Ambient(contents.generators), Watchdog(shipment.timeout, log) if shipment.timeout else None)
    np.seterr(**contents.numpy_errors)
    _collect_warnings(guards, contents.warning_filters)
    _runner = BlockRunner(contents.program, guards)
    gc.set_threshold(10_000)  # a chunk's results are alive until it ends, and need no looking at
    gc.freeze()  # loky collects garbage between tasks, and need not walk the libraries each time


def run(block: Block) -> BlockResult | None:
    """None if this process has not been started."""
    return _runner.run(block) if _runner else None


def _collect_warnings(guards: Guards, filters: list[Any]) -> None:
    def collect(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not is_setting_up(sys._getframe()):  # or it would mark whichever fit came first
            guards.warnings.append(describe(message if isinstance(message, Warning) else category(message)).message)

    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]
    warnings.simplefilter("always", append=True)
    warnings.showwarning = collect


def _follow_parent(parent: int) -> None:
    # An orphan gets a new parent on POSIX, and keeps its dead one's number on Windows.
    while os.getppid() == parent and psutil.pid_exists(parent):
        time.sleep(0.5)
    os._exit(1)
