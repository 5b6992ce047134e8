"""Messages between a worker and its supervisor, on a pair of pipes.

faulthandler writes a crash's traceback to the worker's pipe too, so no file is needed, and a kill
leaves none behind. That text never has the zero byte with which a message begins.
"""

import pickle
import threading
from collections.abc import Callable
from typing import IO, Any

from simstudy.engine.fit_columns import Outcome

_START = b"\0"
_LENGTH_BYTES = 8


class WorkerDied(Exception):
    def __init__(self, outcome: Outcome, traceback: str) -> None:
        super().__init__(outcome, traceback)
        self.outcome = outcome
        self.traceback = traceback


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self.outgoing.write(_START + len(content).to_bytes(_LENGTH_BYTES) + content)
            self.outgoing.flush()

    def receive(self, on_text: Callable[[bytes], None] = lambda text: None) -> Any:
        """The next message. Raises EOFError once the other side is gone."""
        while (first := self.incoming.read(1)) != _START:
            if not first:
                raise EOFError
            on_text(first)
        length = int.from_bytes(self.incoming.read(_LENGTH_BYTES))
        content = self.incoming.read(length)
        if not content or len(content) < length:
            raise EOFError
        return pickle.loads(content)
