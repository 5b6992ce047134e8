"""Random generators that code can draw from without being given them.

They are the global ones of NumPy, ``random`` and numba, and any that the user's code or values hold.
Left alone, each worker would have its own copy, and would repeat the others' draws.
"""

import contextlib
import ctypes
import pickle
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.typing import NDArray

from simstudy.engine.streams import Seeds
from simstudy.numba_internals import numba_generators
from simstudy.study.describing import Describer, global_generators
from simstudy.study.reach import Reach

RandomSource = np.random.BitGenerator | np.random.RandomState | random.Random
Held = list[tuple[int, RandomSource]]  # each generator, with the number that sets its stream apart from the others'

_FIRST_OF_NUMBA = 2**31
_TWISTER_BYTES = 625 * 4  # an MT19937's words, and its position in them


def generators_in(values: Iterable[object], arguments: Iterable[str] = ()) -> list[RandomSource]:
    """Those that the values hold or, if they are code, can reach."""
    describer = Describer("ignored")
    reach = Reach(describer)
    for value in values:
        describer.describe(value)
        reach.follow(arguments)
    if reach.attributes & {"set_state", "setstate"}:  # its draws from a global generator may leave no trace
        return [*describer.generators, *global_generators()]
    return describer.generators


def numbered(generators: list[RandomSource], after: list[RandomSource]) -> Held:
    """Numbers that go on from those of the generators in ``after``."""
    if not generators:
        return []
    order = list({id(generator): None for generator in (*global_generators(), *after, *generators)})
    return [(order.index(id(generator)), generator) for generator in generators]


class Seeder:
    """Seeds them all for one call. That takes about 20 µs, so the engine does it only for code that needs it."""

    def __init__(self) -> None:
        self._waiting_for_numba: Seeds | None = None

    def seed(self, words: Seeds, held: Held) -> None:
        for number, generator in (*enumerate(global_generators()), *held):
            key = _key(words, number)
            if isinstance(generator, np.random.RandomState):
                _seed_legacy(generator, key)
            elif isinstance(generator, random.Random):
                generator.seed(int.from_bytes(key.tobytes(), "little"))
            else:  # built again in place, which also resets what spawn() gives
                type(generator).__init__(generator, np.random.SeedSequence(key))
        self._waiting_for_numba = words
        self._seed_numba()

    def find_spec(self, *arguments: object) -> None:
        """Python calls this at every import, if it is on ``sys.meta_path``: a fit may be importing numba."""
        self._seed_numba()

    def _seed_numba(self) -> None:
        if self._waiting_for_numba is not None and (generators := numba_generators()):
            for number, generator in enumerate(generators):
                generator.seed(_key(self._waiting_for_numba, _FIRST_OF_NUMBA + number).tobytes())
            self._waiting_for_numba = None


class _GlobalLegacyGenerator:
    """NumPy takes 35 µs to give its global state, so it is asked only if the twister's memory has changed."""

    def __init__(self) -> None:
        self.known: tuple[bytes | None, object] = None, None  # the memory, and the state that went with it

    def state(self) -> object:
        bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
        memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if type(bits) is MT19937 else None
        if memory is None or memory != self.known[0]:
            state = global_generators()[0].get_state(legacy=False)
            # A spare normal number lies outside that memory, and can be drawn without changing it.
            self.known = None if state["has_gauss"] else memory, _comparable(state)
        return self.known[1]


_LEGACY = _GlobalLegacyGenerator()


def states(held: Held) -> list[object]:
    """Equal before and after a call that draws from none of them."""
    own = [_LEGACY.state(), random.getstate(), *(_state(generator) for _, generator in held)]
    return own + [generator.get_state() for generator in numba_generators()]


@contextlib.contextmanager
def restoring_states(held: list[RandomSource]) -> Iterator[None]:
    """Leaves the calling process's generators as they were."""
    generators: list[Any] = [*global_generators(), *held]  # NumPy's stubs lack BitGenerator.__setstate__.
    saved = [g.getstate() if isinstance(g, random.Random) else g.__getstate__() for g in generators]
    of_numba = [(generator, generator.get_state()) for generator in numba_generators()]
    try:
        yield
    finally:
        for generator, state in zip(generators, saved, strict=True):
            (generator.setstate if isinstance(generator, random.Random) else generator.__setstate__)(state)
        for generator, state in of_numba:
            generator.set_state(state)


def _key(words: Seeds, number: int) -> NDArray[np.uint32]:
    return np.append(words.view(np.uint32), np.uint32(number))


def _seed_legacy(generator: np.random.RandomState, key: NDArray[np.uint32]) -> None:
    try:
        generator.seed(key)
    except TypeError:  # it wraps a newer bit generator, which is seeded in its own turn
        generator.set_state({**generator.get_state(legacy=False), "has_gauss": 0})


def _state(generator: RandomSource) -> object:
    if isinstance(generator, np.random.RandomState):
        return _comparable(generator.get_state(legacy=False))
    if isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator.state), getattr(generator.seed_seq, "n_children_spawned", 0)


def _comparable(legacy_state: Any) -> bytes:
    if legacy_state["bit_generator"] == "MT19937":  # Pickling its array would take three times as long.
        legacy_state["state"]["key"] = legacy_state["state"]["key"].tobytes()
    return pickle.dumps(legacy_state)
