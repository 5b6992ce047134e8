"""Which replications a run still needs, for its shard and its precision targets."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from simstudy.engine.blocks import Block
from simstudy.simulating.precision import imprecise_cells, looks
from simstudy.store.journal import Journal
from simstudy.study.design import Design


def share_of(design: Design, shard: tuple[int, int] | None) -> dict[int, range]:
    """Give each cell's replications. A shard takes a slice of every cell, or under precision or ranges whole cells."""
    number, count = shard or (1, 1)
    cells = range(len(design.cells))
    if design.precision or design.ranges:
        return {cell: range(design.replications_of(cell)) for cell in cells[number - 1 :: count]}
    return dict.fromkeys(cells, range(*(design.replications * k // count for k in (number - 1, number))))


def missing_spans(journal: Journal, design: Design, share: Mapping[int, range]) -> list[Block]:
    """What the journal lacks of these cells' replications, for all the estimators."""
    return [
        span
        for cell, wanted in share.items()
        for span in missing_in_cell(journal, design, cell, dict.fromkeys(design.estimator_keys, wanted))
    ]


def missing_in_cell(journal: Journal, design: Design, cell: int, wanted: Mapping[str, range]) -> Iterator[Block]:
    """``wanted`` is by label. Each missing data set is drawn once, for all the estimators that still need it."""
    # The estimators that begin or cease to lack replications at each position.
    changes: dict[int, set[str]] = defaultdict(set)
    for label, numbers in wanted.items():
        for edge in itertools.chain(*journal.missing(design, cell, label, numbers.start, numbers.stop)):
            changes[edge] ^= {label}
    lacking: set[str] = set()
    for start, stop in itertools.pairwise(sorted(changes)):
        lacking ^= changes[start]
        if labels := tuple(label for label in wanted if label in lacking):
            yield Block(cell, labels, start, stop)


class Schedule:
    """Iterating gives the spans to run next, until none is left. Their fits must be saved in between."""

    def __init__(self, journal: Journal, design: Design, shard: tuple[int, int] | None = None) -> None:
        self.journal, self.design = journal, design
        self.share = share_of(design, shard)
        self.replications = {cell: wanted.stop for cell, wanted in self.share.items()}
        self.imprecise: list[int] = []  # the cells that used all their replications and missed a target

    def __iter__(self) -> Iterator[list[Block]]:
        if not self.design.precision:
            yield from filter(None, [missing_spans(self.journal, self.design, self.share)])
            return
        self.imprecise = list(self.share)
        for look in looks(self.design.replications):
            if not self.imprecise:
                return
            if spans := missing_spans(self.journal, self.design, dict.fromkeys(self.imprecise, range(look))):
                yield spans
            self.replications |= dict.fromkeys(self.imprecise, look)
            self.imprecise = imprecise_cells(self.journal, self.design, self.imprecise, look)

    def is_done(self) -> bool:
        return next(iter(self), None) is None
