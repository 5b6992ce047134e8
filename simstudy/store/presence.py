"""Files by which a process shows that it is at work in a folder.

File locks will not do alone: on Lustre with ``localflock`` and on NFS with ``nolock``, each node has its own.
"""

import contextlib
import functools
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

_HEARTBEAT_SECONDS = 5.0
_SILENCE_SECONDS = 90.0  # NFS may show a file's old time for a minute
_WAIT_SECONDS = 0.05

# "silent": it may have been killed, or only suspended, and there is no telling from here.
State = Literal["alive", "silent", "gone"]


@contextlib.contextmanager
def announce(path: Path) -> Iterator[None]:
    """Make the file, which must not exist, and keep touching it."""
    ended = threading.Event()

    def keep_touching() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    file = path.open("x", encoding="utf-8")
    try:
        with file:
            json.dump({"machine": _machine(), "process": os.getpid()}, file)
        threading.Thread(target=keep_touching, daemon=True).start()
        yield
    finally:
        ended.set()
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Wait until this process is the one that has made the file. That is atomic on every file system."""
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(announce(path))
                break
            except FileExistsError:
                # Only if it is still the same file: its maker may just have ended, and another begun.
                with contextlib.suppress(FileNotFoundError):
                    before = path.stat()
                    if (
                        state_of(path) != "alive"
                        and os.path.samestat(before, now := path.stat())
                        and before.st_mtime_ns == now.st_mtime_ns
                    ):
                        path.unlink()
                time.sleep(_WAIT_SECONDS)
        yield


def state_of(path: Path) -> State:
    try:
        text = path.read_text(encoding="utf-8")
        touched = path.stat().st_mtime
    except FileNotFoundError:
        return "gone"
    with contextlib.suppress(ValueError):  # it is still being written
        owner = json.loads(text)
        if owner["machine"] == _machine() and not _is_running(owner["process"]):
            return "gone"
    clock = path.with_name("folder.guard")  # the file server's time, which may not be this machine's
    clock.touch()
    return "alive" if clock.stat().st_mtime - touched < _SILENCE_SECONDS else "silent"


def _is_running(process: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


@functools.cache
def _machine() -> str:
    """Equal for processes that see each other's numbers, which those of two containers do not."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}"
