"""A scenario that ignores its stream gives the same data every time, and so Monte Carlo errors of 0."""

from collections import Counter

from simstudy.engine.blocks import Block, Delivery
from simstudy.study.model import Study

SAME_DATA = (
    "scenario gives the same data in every replication. It must draw from the generator that is its first "
    "argument, and not set a seed or make a generator of its own."
)
_FITS_BEFORE_STOPPING = 50


class ConstantData:
    """Follows a run's deliveries."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.cells: set[int] = set()  # those whose data never changes
        self.an_estimator_draws = any("rng" in estimator.supplied for estimator in study.program.estimators.values())
        self._first: dict[tuple[int, str, str], float] = {}  # estimate, by cell, estimator and estimand
        self._planned: Counter[str] = Counter()
        self._fitted: Counter[str] = Counter()
        self._succeeded: set[str] = set()

    def expect(self, blocks: list[Block]) -> None:
        for block in blocks:
            self._planned.update(dict.fromkeys(block.estimators, block.stop - block.start))

    def examine(self, delivery: Delivery) -> None:
        if delivery.same_data and self.study.design.replications > 1:
            self.cells.add(delivery.cell)
        if delivery.cell not in self.cells or self.an_estimator_draws:
            return
        self.an_estimator_draws = bool(delivery.drawing)
        for label, fits in delivery.fits.items():
            self._fitted[label] += len(fits)
            for estimand in fits.estimands():
                estimates = fits.columns.get((estimand, "estimate"))
                found = [] if estimates is None else estimates[fits.columns[estimand, "outcome"] == 0].tolist()
                if found:
                    self._succeeded.add(label)
                    first = self._first.setdefault((delivery.cell, label, estimand), found[0])
                    self.an_estimator_draws |= any(estimate != first for estimate in found)

    def makes_the_run_pointless(self) -> bool:
        """Whether nothing at all varies between replications."""
        if self.an_estimator_draws or len(self.cells) < len(self.study.design.cells) or not self._succeeded:
            return False
        return all(self._fitted[label] >= min(count, _FITS_BEFORE_STOPPING) for label, count in self._planned.items())
