"""Which replications a run still needs, for its shard and its precision targets."""

import itertools
from collections.abc import Iterator, Mapping

from simstudy.engine.blocks import Block
from simstudy.store.journal import Journal
from simstudy.study.design import Design

Share = dict[int, range]  # the replications of each cell


def share_of(design: Design, shard: tuple[int, int] | None) -> Share:
    """A shard takes a slice of every cell. With precision targets it takes whole cells, in turn."""
    number, count = shard or (1, 1)
    cells = range(len(design.cells))
    if design.precision:
        return dict.fromkeys(cells[number - 1 :: count], range(design.replications))
    return dict.fromkeys(cells, range(*(design.replications * k // count for k in (number - 1, number))))


def missing_spans(journal: Journal, design: Design, share: Mapping[int, range]) -> list[Block]:
    """What the journal lacks. Estimators that lack the same replications share the drawing of them."""
    spans = []
    for cell, wanted in share.items():
        gaps = {
            label: journal.missing(design, cell, label, wanted.start, wanted.stop)
            for label in design.estimator_keys
        }
        opening: dict[int, list[str]] = {}
        for label, ranges in gaps.items():
            for edge in itertools.chain(*ranges):
                opening.setdefault(edge, []).append(label)
        lacking: set[str] = set()
        for start, stop in itertools.pairwise(sorted(opening)):
            for label in opening[start]:
                lacking ^= {label}
            if lacking:
                spans.append(Block(cell, tuple(label for label in gaps if label in lacking), start, stop))
    return spans


class Schedule:
    """Iterating gives the spans to run next, until none is left. Their fits must be saved in between."""

    def __init__(self, journal: Journal, design: Design, share: Share) -> None:
        self.journal, self.design, self.share = journal, design, share
        self.replications = {cell: wanted.stop for cell, wanted in share.items()}

    def __iter__(self) -> Iterator[list[Block]]:
        if spans := missing_spans(self.journal, self.design, self.share):
            yield spans

    def is_done(self) -> bool:
        return next(iter(self), None) is None
