"""The time limit on a call, inside a worker process.

A call that overruns is interrupted by an exception. If it has started other processes, or is stuck
in compiled code where no exception can reach it, the worker is ended with them. Time spent importing,
compiling or suspended does not count.
"""

import _thread
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from simstudy.engine.channel import Channel
from simstudy.engine.processes import kill_children

TIMEOUT_HEADING = b"Timeout"  # faulthandler's first word
_GRACE_SECONDS = 1.0  # between the exception and the traceback on which the supervisor acts
_HEARTBEAT_SECONDS = 0.25
_LONGEST_NORMAL_GAP = 0.15  # between two looks at the clock
_SET_UP = {"_find_and_load", "_compile_for_args", "backend_compile"}  # importlib, numba, JAX
_SIGNAL = getattr(signal, "SIGUSR1", signal.SIGTERM)

Result = TypeVar("Result")


class FitTimeout(BaseException):
    """Not an Exception, so that a user's ``except Exception`` lets it through."""

    def __init__(self, limit: float, what: str = "the fit") -> None:
        super().__init__(f"{what} took more than {limit:g} s")
        self.limit = limit


def is_setting_up(frame: FrameType | None) -> bool:
    """Whether this frame runs on behalf of an import or a compiler."""
    while frame and frame.f_code.co_name not in _SET_UP:
        frame = frame.f_back
    return frame is not None


class Watchdog:
    """Make it on the main thread, which is the one that it watches."""

    def __init__(self, limit: float, channel: Channel) -> None:
        self.limit, self.channel = limit, channel
        self.deadline: float | None = None
        self.overdue = False
        self.clocks = 0.0, 0.0  # wall and processor, at the last look
        self.lock = threading.Lock()
        signal.signal(_SIGNAL, self._interrupt)
        threading.Thread(target=self._watch, args=(threading.get_ident(),), daemon=True).start()

    def call(self, function: Callable[..., Result], /, *args: object, **keywords: object) -> Result:
        try:
            with self.lock:
                self.overdue = False
                self.clocks = time.monotonic(), time.process_time()
                self._set_deadline(self.clocks[0] + self.limit)
            return function(*args, **keywords)
        finally:
            self.overdue = False  # The signal handler must not interrupt what follows.
            with self.lock:
                late = self._is_late(setting_up=False)
                self.deadline = None
                self.overdue = False
                faulthandler.cancel_dump_traceback_later()
            # The function may have swallowed the exception, or have been out of its reach.
            if late and not isinstance(sys.exception(), FitTimeout):
                raise FitTimeout(self.limit)

    def _set_deadline(self, deadline: float) -> None:
        self.deadline = deadline
        remaining = max(deadline - time.monotonic(), 0.0) + _GRACE_SECONDS
        faulthandler.dump_traceback_later(remaining, file=self.channel.outgoing)

    def _is_late(self, setting_up: bool) -> bool:
        """First moves the deadline by the time since the last look that does not count."""
        if self.deadline is None:
            return False
        before = self.clocks
        self.clocks = (time.monotonic(), time.process_time())
        passed, computing = self.clocks[0] - before[0], self.clocks[1] - before[1]
        # A long gap in which nothing was computed: the process was suspended.
        if setting_up or passed - computing > _LONGEST_NORMAL_GAP:
            self._set_deadline(self.deadline + (passed if setting_up else passed - computing))
        return self.clocks[0] > self.deadline

    def _watch(self, watched: int) -> None:
        tick = min(max(self.limit / 20, 0.002), 0.05)
        last_heartbeat = 0.0
        while True:
            time.sleep(tick)
            with self.lock:
                if self.deadline is None:
                    continue
                if self._is_late(is_setting_up(sys._current_frames()[watched])):
                    self._end_call(watched)
                elif time.monotonic() > last_heartbeat + _HEARTBEAT_SECONDS:
                    # faulthandler's timer knows nothing of a suspension. This takes back what it may have said.
                    last_heartbeat = time.monotonic()
                    self.channel.send(None)

    def _end_call(self, watched: int) -> None:
        if not self.overdue and kill_children(os.getpid()):  # The next fit might need a killed child, so exit.
            self.channel.outgoing.write(TIMEOUT_HEADING + b"\n")
            self.channel.outgoing.flush()
            faulthandler.dump_traceback(self.channel.outgoing)
            os._exit(1)
        self.overdue = True
        if hasattr(signal, "pthread_kill"):  # which also ends a sleep or a blocking read
            signal.pthread_kill(watched, _SIGNAL)
        else:
            _thread.interrupt_main(_SIGNAL)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        in_own_code = frame is not None and frame.f_code is Watchdog.call.__code__
        if self.overdue and not in_own_code and not is_setting_up(frame):
            raise FitTimeout(self.limit)
