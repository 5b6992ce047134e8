"""The data sets and truths of one chunk."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from simstudy.contract import one_data_set, one_result, stack_data_sets
from simstudy.engine import recording, returns
from simstudy.engine.copies import private_copy
from simstudy.engine.fit_columns import Fits, Outcome
from simstudy.engine.streams import is_unused


@dataclass
class Draws:
    """The data sets of a chunk: a block, or a list with None where the scenario failed."""

    start: int
    stop: int
    block: object = None
    data_sets: Sequence[object] | None = None
    truths: list[returns.Truths] = field(default_factory=list)  # of each replication, or one for a block
    stated_truths: list[Mapping[str, object]] = field(default_factory=list)  # as the scenario gave them, if wanted
    failures: dict[int, BaseException | Outcome] = field(default_factory=dict)
    warnings: dict[int, str] = field(default_factory=dict)
    first_rng: np.random.Generator | None = None
    seconds: float = 0.0  # spent inside the scenario
    is_spent: bool = False
    is_external: bool = False  # Another program drew them, from a generator of its own.
    stream_end: bytes | None = None  # where its last call left that, if it moved it

    @property
    def ignored_stream(self) -> bool:
        """Whether the first replication left its generator untouched, or may have."""
        untouched = self.is_external or (self.first_rng is not None and is_unused(self.first_rng))
        return untouched and 0 not in self.failures

    @functools.cached_property
    def recorded_truths(self) -> Fits:
        fits = Fits(self.start, self.stop)
        if self.data_sets is None:
            recording.record_block_truths(fits, self.truths[0])
        else:
            recording.record_truths(fits, self.truths)
        for column in fits.columns.values():
            column.flags.writeable = False  # Every estimator's fits share it.
        return fits

    def each_truth(self) -> list[returns.Truths]:
        if self.data_sets is not None:
            return self.truths
        if not isinstance(self.truths[0], returns.WithVectors):  # Only the scalars' names are needed.
            return self.truths * (self.stop - self.start)
        return [returns.truths_at(self.truths[0], position) for position in range(self.stop - self.start)]

    def truths_of_block(self) -> returns.Truths:
        return self.truths[0] if self.data_sets is None else returns.as_block(self.truths)

    def stated_truth(self, position: int) -> dict[str, object]:
        """A copy of what the scenario gave as the truth of one replication."""
        if self.data_sets is not None:
            return dict(private_copy(self.stated_truths[position]))
        count = self.stop - self.start
        return {name: private_copy(one_result(v, position, count, name)) for name, v in self.stated_truths[0].items()}

    @functools.cached_property
    def each_data_set(self) -> Sequence[object]:
        if self.data_sets is not None:
            return self.data_sets
        return [one_data_set(self.block, position) for position in range(self.stop - self.start)]

    def copies(self) -> Iterator[object]:
        return map(private_copy, self.each_data_set)

    def spend(self) -> Iterable[object]:
        """Give the data sets themselves, after which they may have changed. A block's arrays are the scenario's."""
        self.is_spent = self.data_sets is not None
        return self.copies() if self.data_sets is None else self.data_sets

    def as_block(self) -> object:
        """Read-only. An estimator that writes to it fails, and is then given copies one at a time."""
        if self.data_sets is None:
            return private_copy(self.block, share_arrays=True)
        block = stack_data_sets(list(self.data_sets))
        columns = block.values() if isinstance(block, dict) else [block]
        return private_copy(block) if any(column.dtype.hasobject for column in columns) else block
