"""Runs a command, and kills it when this process's standard input closes, as it does when the parent ends in any way.

It is run as a script. R cannot do this for itself, since it reads no requests while a call hangs.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading

_SET_PARENT_DEATH_SIGNAL = 1  # Linux's PR_SET_PDEATHSIG
_SECONDS_TO_END = 0.5  # R ends by itself, and clears its temporary folder, if it was waiting for a request.


def _end_with_this_process() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _kill_when_input_ends() -> None:
    os.read(0, 1)
    threading.Event().wait(_SECONDS_TO_END)
    import psutil

    for child in psutil.Process().children(recursive=True):
        child.kill()


def main() -> None:
    # Ctrl-C is for the parent to handle. On Linux, the command ends even if this process is itself killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    on_linux = sys.platform == "linux"
    process = subprocess.Popen(
        sys.argv[1:], stdin=subprocess.DEVNULL, preexec_fn=_end_with_this_process if on_linux else None
    )
    threading.Thread(target=_kill_when_input_ends, daemon=True).start()
    code = process.wait()
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
