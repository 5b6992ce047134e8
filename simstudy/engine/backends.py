"""Where blocks run. This is the only module that touches joblib."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator

import joblib

from simstudy.engine import shipping
from simstudy.engine.blocks import Block, BlockResult, BlockRunner
from simstudy.engine.calls import Guards
from simstudy.engine.crew import Crew
from simstudy.study.model import Study


class Backend:
    def __init__(self, run_block: Callable[[Block], BlockResult], count: Callable[[], int], name: str) -> None:
        """``count`` gives the number of workers, which on a cluster can change."""
        self.run_block, self.count, self.name = run_block, count, name
        self.workers = count()

    def map(self, blocks: Iterable[Block]) -> Generator[BlockResult, None, None]:
        """Results as they finish. Blocks are drawn from ``blocks`` only as workers come free."""
        self.workers = self.count()
        # A lone worker still gets a thread of its own, which leaves this one free to save results.
        with joblib.parallel_config(backend=self.name):
            parallel = joblib.Parallel(
                n_jobs=max(self.workers, 2), return_as="generator_unordered", batch_size=1, pre_dispatch=self.workers
            )
        results = parallel(joblib.delayed(self.run_block)(block) for block in blocks)
        try:
            for result in results:  # noqa: UP028 (yield from would close it before the warning is silenced)
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were cancelled
                results.close()


@contextlib.contextmanager
def open_backend(study: Study) -> Iterator[Backend]:
    if study.settings.backend.name == "dask":
        from simstudy.engine.cluster import open_cluster

        with open_cluster(study) as (run_block, count):
            yield Backend(run_block, count, "dask")
        return
    workers = study.settings.workers or joblib.cpu_count()
    if study.program.runs_on_threads:
        crew = Crew(lambda: BlockRunner(study.program, Guards()), workers)
    else:
        from simstudy.engine.supervisor import Supervisor

        shipment = shipping.pack(study)
        crew = Crew(lambda: Supervisor(shipment), workers)
    with contextlib.closing(crew):
        yield Backend(crew.run, lambda: workers, "threading")
