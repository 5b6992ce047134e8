"""Random state that code can reach without being given it.

That is the global state of ``numpy.random`` and ``random``, and any generator that the user's code
keeps in a module, a closure or a default. Left alone, each worker would have its own copy.
"""

import pickle
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.engine.streams import Seeds


def global_generators() -> tuple[Any, Any]:
    """The objects behind the functions of ``numpy.random`` and ``random``."""
    return np.random.normal.__self__, random.gauss.__self__  # type: ignore[attr-defined]


class Ambient:
    def __init__(self, kept: Sequence[Any] = ()) -> None:
        self.generators = [*global_generators(), *kept]

    def seed(self, words: Seeds) -> None:
        """About 20 µs, which is why the engine seeds only for code that it sees drawing."""
        for position, generator in enumerate(self.generators):
            key = np.append(words.view(np.uint32), np.uint32(position))
            if isinstance(generator, np.random.RandomState):
                _seed_legacy(generator, key)
            elif isinstance(generator, random.Random):
                generator.seed(int.from_bytes(key.tobytes(), "little"))
            else:  # built again in place, which also resets what spawn() gives
                generator.__init__(np.random.SeedSequence(key))

    def state(self) -> list[Any]:
        return [_state(generator) for generator in self.generators]


def _seed_legacy(generator: np.random.RandomState, key: Any) -> None:
    try:
        generator.seed(key)
    except TypeError:  # it wraps a newer bit generator, which is seeded in its own turn
        generator.set_state({**generator.get_state(legacy=False), "has_gauss": 0})


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator.state), getattr(generator.seed_seq, "n_children_spawned", 0)
