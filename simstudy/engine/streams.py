"""A random stream for each replication, which depends on its key and its number alone.

Philox, a counter-based generator, turns (key, replication) into 256 bits in constant time.
They seed an SFC64, which draws faster.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray

Seeds = NDArray[np.uint64]

_UNUSED_COUNT = SFC64(0).state["state"]["state"][-1]


def seeds(stream: str, purpose: str, start: int, stop: int) -> Seeds:
    """A row of four words for each replication from ``start`` to ``stop`` − 1."""
    digest = hashlib.sha256(f"{stream}/{purpose}".encode()).digest()
    key: Any = _Seed(np.frombuffer(digest, "<u8").astype(np.uint64))
    return np.random.Philox(key, counter=start).random_raw(4 * (stop - start)).reshape(-1, 4)


def generator(words: Seeds) -> np.random.Generator:
    return next(generators(words[None]))


def generators(rows: Seeds) -> Iterator[np.random.Generator]:
    return map(Generator, map(SFC64, map(_Seed, rows)))  # type: ignore[arg-type]


def is_unused(rng: np.random.Generator) -> bool:
    """Whether nothing has been drawn or spawned from what :func:`generator` gave."""
    seed = rng.bit_generator.seed_seq
    assert isinstance(seed, _Seed)
    # The last word of an SFC64's state counts its draws.
    return seed.parent is None and bool(rng.bit_generator.state["state"]["state"][-1] == _UNUSED_COUNT)


class _Seed(ISpawnableSeedSequence):
    """Words that are already well mixed. NumPy's SeedSequence would take 10 µs to mix them again."""

    parent: np.random.SeedSequence | None = None

    def __init__(self, words: Seeds) -> None:
        self.words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        if dtype is np.uint64 and n_words <= len(self.words):
            return self.words[:n_words]
        return np.random.SeedSequence(self.words.tolist()).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        self.parent = self.parent or np.random.SeedSequence(self.words.tolist())
        return self.parent.spawn(n_children)
