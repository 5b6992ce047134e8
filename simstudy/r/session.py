"""One R process, and the exchange of messages with it."""

import collections
import contextlib
import hmac
import os
import secrets
import shutil
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simstudy.contract import Crash, InputError
from simstudy.r import wire
from simstudy.r.encoding import Arguments, encode

_HERE = Path(__file__).parent
_LENGTH = struct.Struct("=d")
_SECONDS_BETWEEN_LOOKS = 0.2
# R's heap starts so small that collecting garbage is a third of the time to load a large package.
_HEAP = {"R_NSIZE": "3M", "R_VSIZE": "128M"}
_OUTPUT_KEPT = 40  # lines, for the message after a crash


def find_rscript() -> str:
    named = os.environ.get("SIMSTUDY_RSCRIPT")
    if found := shutil.which(named or "Rscript"):
        return found
    if named:
        raise InputError(f"SIMSTUDY_RSCRIPT names {named}, which is no program.")
    raise InputError("This needs R 4.1 or newer, and there is no Rscript on the PATH. SIMSTUDY_RSCRIPT can name one.")


class Session:
    """It talks over a socket on this machine, which only the process that knows a random token can join."""

    def __init__(self) -> None:
        token = secrets.token_hex(16)
        self._output: collections.deque[str] = collections.deque(maxlen=_OUTPUT_KEPT)
        self._socket: socket.socket | None = None
        command = [sys.executable, "-P", str(_HERE / "guard.py"), find_rscript(), str(_HERE / "bridge.R")]
        with socket.create_server(("127.0.0.1", 0)) as server:
            given = {"SIMSTUDY_R_PORT": str(server.getsockname()[1]), "SIMSTUDY_R_TOKEN": token}
            environment = _HEAP | os.environ | given
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
            )
            self._printer = threading.Thread(target=self._pass_output_on, daemon=True)
            self._printer.start()
            try:
                self._socket = self._accept(server, token)
            except BaseException:
                self.close()
                raise

    @property
    def is_alive(self) -> bool:
        return self._socket is not None and self._process.poll() is None

    def ask(self, request: Mapping[str, Any], attachment: wire.Encoded | None = None) -> dict[str, Any]:
        """Send a request, and with it perhaps one more serialised value. After any exception R is gone."""
        try:
            message = _framed([wire.HEADER, *encode(Arguments(request))])
        except ValueError as error:
            raise InputError(f"An argument cannot be sent to R: {error}.") from None
        message += _framed(attachment) if attachment else []
        assert self._socket
        try:
            for piece in _in_few_pieces(message):
                self._socket.sendall(piece)
            reply = wire.read(self._receive(int(_LENGTH.unpack(self._receive(_LENGTH.size))[0])))
        except (ConnectionError, EOFError):
            raise self._crash() from None
        except BaseException:
            self.close()
            raise
        return dict(reply)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        self._printer.join(_SECONDS_BETWEEN_LOOKS)  # A process that R has started may still hold the pipe.

    def _accept(self, server: socket.socket, token: str) -> socket.socket:
        server.settimeout(_SECONDS_BETWEEN_LOOKS)
        while self._process.poll() is None:
            with contextlib.suppress(TimeoutError):
                connection, _ = server.accept()
                with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
                    stack.enter_context(connection)
                    connection.settimeout(10 * _SECONDS_BETWEEN_LOOKS)
                    if hmac.compare_digest(connection.recv(len(token)), token.encode()):
                        stack.pop_all()
                        connection.settimeout(None)
                        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        return connection
        self._printer.join(_SECONDS_BETWEEN_LOOKS)
        raise InputError(f"R did not start. simstudy needs R 4.1 or newer. {' '.join(self._output)}".strip())

    def _receive(self, size: int) -> bytearray:
        assert self._socket
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return content

    def _crash(self) -> Crash:
        self.close()
        code = self._process.returncode
        lines = [line for line in self._output if line]
        start = max(
            (k for k, line in enumerate(lines) if "*** caught" in line or line.startswith("Error")), default=None
        )
        if start is not None:
            return Crash(f"R died: {lines[start].strip('* ')}", "\n".join(lines[start:]))
        return Crash(f"R died: {f'signal {code - 128}' if code > 128 else f'it quit with status {code}'}")

    def _pass_output_on(self) -> None:
        """Standard output is for tables, so what R prints goes beside the progress."""
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                text = line.decode(errors="replace")
                self._output.append(text.strip())
                with contextlib.suppress(OSError, ValueError):
                    sys.stderr.write(text)


def _framed(pieces: wire.Encoded) -> wire.Encoded:
    return [_LENGTH.pack(sum(len(piece) if type(piece) is bytes else piece.nbytes for piece in pieces)), *pieces]


def _in_few_pieces(pieces: wire.Encoded) -> wire.Encoded:
    """Many small pieces are joined. A few large ones are not worth copying."""
    return pieces if len(pieces) < 200 and any(len(piece) > 100_000 for piece in pieces) else [wire.joined(pieces)]
