"""The time limit on a fit, inside a worker process.

A fit that overruns is interrupted by an exception. One that is stuck in compiled code, where no
exception can reach it, ends its process. Time spent importing or compiling does not count.
"""

import _thread
import faulthandler
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import IO, Any

GRACE_SECONDS = 2.0  # between the exception and the end of the process
_SET_UP = {"_find_and_load", "_compile_for_args", "backend_compile"}  # importlib, numba, JAX
_SIGNAL = getattr(signal, "SIGUSR1", signal.SIGTERM)


class FitTimeout(BaseException):
    """Not an Exception, so that a user's ``except Exception`` lets it through."""

    def __init__(self, limit: float) -> None:
        super().__init__(f"the fit took more than {limit:g} s")


def is_setting_up(frame: FrameType | None) -> bool:
    """Whether this frame runs on behalf of an import or a compiler."""
    while frame and frame.f_code.co_name not in _SET_UP:
        frame = frame.f_back
    return frame is not None


class Watchdog:
    """Make it on the main thread, which is the one that it watches."""

    def __init__(self, limit: float, last_words: IO[Any]) -> None:
        self.limit, self.last_words = limit, last_words
        self.deadline: float | None = None
        self.lock = threading.Lock()
        signal.signal(_SIGNAL, self._interrupt)
        threading.Thread(target=self._watch, args=(threading.get_ident(),), daemon=True).start()

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        try:
            with self.lock:
                self._set_deadline(time.monotonic() + self.limit)
            return function(*args, **keywords)
        finally:
            deadline, self.deadline = self.deadline, None
            with self.lock:
                self.deadline = None
                faulthandler.cancel_dump_traceback_later()
            # The function may have swallowed the exception, or have been out of its reach.
            if deadline and time.monotonic() > deadline and not isinstance(sys.exception(), FitTimeout):
                raise FitTimeout(self.limit)

    def _set_deadline(self, deadline: float) -> None:
        self.deadline = deadline
        remaining = max(deadline - time.monotonic(), 0.0) + GRACE_SECONDS
        faulthandler.dump_traceback_later(remaining, exit=True, file=self.last_words)

    def _watch(self, watched: int) -> None:
        tick = min(max(self.limit / 20, 0.002), 0.05)
        while True:
            before = time.monotonic()
            time.sleep(tick)
            with self.lock:
                if (deadline := self.deadline) is None:
                    continue
                if is_setting_up(sys._current_frames()[watched]):
                    self._set_deadline(deadline + time.monotonic() - before)
                elif time.monotonic() > deadline:
                    if hasattr(signal, "pthread_kill"):  # which also ends a sleep or a blocking read
                        signal.pthread_kill(watched, _SIGNAL)
                    else:
                        _thread.interrupt_main(_SIGNAL)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline and not is_setting_up(frame):
            raise FitTimeout(self.limit)
