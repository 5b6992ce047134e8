"""Runs spans of replications to their end."""

import contextlib
from collections.abc import Callable, Iterable

from simstudy.engine.backends import Backend, open_backend
from simstudy.engine.blocks import Block, BlockResult
from simstudy.engine.planner import Planner
from simstudy.engine.progress import Progress
from simstudy.engine.triage import Triage
from simstudy.study.model import Study


class Execution(contextlib.ExitStack):
    """Workers start when there is first work to do, and stay until the ``with`` block ends."""

    def __init__(self, study: Study, progress: Progress, proven: Iterable[str] = ()) -> None:
        super().__init__()
        self.study, self.progress = study, progress
        self.triage = Triage(study.design, proven, progress.say)
        self.started: tuple[Backend, Planner] | None = None
        self.callback(progress.close)

    def run(self, spans: list[Block], save: Callable[[BlockResult], None]) -> None:
        if not spans:
            return
        if self.started is None:
            backend = self.enter_context(open_backend(self.study))
            self.started = backend, Planner(backend.workers, self.study.program.prepare is not None)
        backend, planner = self.started
        planner.add(spans)
        self.triage.expect(spans)
        self.progress.expect(sum((span.stop - span.start) * len(span.estimators) for span in spans))
        while planner.waiting:
            with contextlib.closing(backend.map(planner.round(lambda: self.triage.unproven))) as results:
                for result in results:
                    save(result)
                    planner.finished(result)
                    self.progress.advance(sum(map(len, result.fits.values())), planner.seconds_left)
                    self.triage.examine(result)
