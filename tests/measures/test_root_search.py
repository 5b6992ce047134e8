"""The search, on curves whose roots are known. Their noise is drawn directly, so many seeds are quick."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, ndtr, ndtri

from simstudy.measures.root_search import Reading, RootSearch, Verdict, lattice


@dataclass(frozen=True)
class Shape:
    curve: Any
    between: tuple
    target: float
    noise: str = "proportion"  # or "events", which the search does not know for a proportion; "normal"; "rmse"; "none"
    replications: int = 1000
    shared: bool = False
    first_root_below: float | None = None

    @cached_property
    def candidates(self):
        return lattice(*self.between, whole=isinstance(self.between[0], int))

    @cached_property
    def root(self):
        return optimize.brentq(
            lambda x: self.curve(x) - self.target, self.between[0], self.first_root_below or self.between[1]
        )

    def read(self, x, normals):
        """From one standard normal number for each replication."""
        true, count = self.curve(x), len(normals)
        if self.noise == "none":
            return Reading(true, 0.0, count)
        if self.noise == "rmse":
            squares = (true * normals) ** 2
            return Reading(squares.mean() ** 0.5, squares.std() / (4 * squares.mean() * count) ** 0.5, count)
        values = true + normals if self.noise == "normal" else normals < ndtri(true)
        return Reading(values.mean(), values.std() / count**0.5, count)

    def solve(self, seed, level=0.95):
        is_proportion = self.noise == "proportion"
        search = RootSearch(self.candidates, self.target, self.replications, level, is_proportion, self.shared)
        rng, drawn = np.random.default_rng(seed), defaultdict(lambda: np.empty(0))
        steps, readings = search.steps(), None
        try:
            while True:
                wanted, readings = steps.send(readings), {}
                for position, count in wanted.items():
                    key = None if self.shared else position
                    drawn[key] = np.append(drawn[key], rng.standard_normal(max(count - len(drawn[key]), 0)))
                    readings[position] = self.read(self.candidates[position], drawn[key][:count])
        except StopIteration as end:
            return end.value


def z_power(shift):
    return ndtr(shift - 1.96) + ndtr(-shift - 1.96)


def by_n(effect):
    return lambda n: z_power(effect * n**0.5)


def by_effect(effect):
    return z_power(effect * 20**0.5)


SHAPES = {
    "sample size": Shape(by_n(0.5), (5, 200), 0.8),
    "effect": Shape(by_effect, (0.0, 2.0), 0.8),
    "few replications": Shape(by_effect, (0.1, 2.0), 0.8, replications=150),
    "very few replications": Shape(by_effect, (0.1, 2.0), 0.8, replications=30),
    "power of 0.99": Shape(by_n(0.3), (10, 1000), 0.99),
    "power of 0.99, few replications": Shape(by_effect, (0.0, 2.0), 0.99, replications=100),
    "falling coverage": Shape(lambda bias: 1 - z_power(bias), (0.0, 5.0), 0.9),
    "steep": Shape(lambda x: expit(100 * (x - 0.37)), (0.0, 1.0), 0.8),
    "shallow": Shape(lambda x: 0.77 + 0.05 * x, (0.0, 1.0), 0.8),
    "levels off past the target": Shape(lambda n: 0.83 * by_n(0.5)(n), (5, 2000), 0.8),
    "size": Shape(lambda c: 2 * ndtr(-c), (1.0, 4.0), 0.05),
    "size on shared data": Shape(lambda c: 2 * ndtr(-c), (1.0, 4.0), 0.05, shared=True),
    "rare extra": Shape(lambda c: 2 * ndtr(-c), (1.0, 4.0), 0.02, "events", 300),
    "rmse": Shape(lambda n: n**-0.5, (10, 100_000), 0.03, "rmse"),
    "rmse, few replications": Shape(lambda n: n**-0.5, (10, 1000), 0.1, "rmse", 50),
    "linear bias": Shape(lambda x: 0.5 * x - 0.1, (-1.0, 1.0), 0.0, "normal"),
    "linear bias on shared data": Shape(lambda x: 0.5 * x, (0.01, 1.0), 0.1, "normal", shared=True),
    "near the upper end": Shape(by_n(0.5), (5, 32), 0.8),
    "near the lower end": Shape(by_effect, (0.625, 3.0), 0.8),
    "near an end, few replications": Shape(by_effect, (0.1, 0.64), 0.8, replications=150),
    "very wide": Shape(by_n(0.02), (10, 100_000), 0.8),
    "very wide, root at its foot": Shape(by_n(0.8), (10, 100_000), 0.8),
    "very wide from 0": Shape(by_effect, (0.0, 1000.0), 0.8),
    "few whole numbers": Shape(by_n(1.0), (6, 10), 0.8),
    "three whole numbers": Shape(by_n(1.5), (2, 4), 0.8),
    "crosses twice": Shape(by_effect, (-1.5, 2.0), 0.8, first_root_below=1e-9),
    "narrow peak": Shape(lambda x: 0.9 * np.exp(-(((x - 6.3) / 0.5) ** 2)), (4.0, 12.0), 0.7, first_root_below=6.3),
}


def covered(shape, seeds, level=0.95):
    """The share of intervals that hold the root. Every one must be finite."""
    found = [shape.solve(seed, level) for seed in range(seeds)]
    assert [seed for seed, s in enumerate(found) if not np.isfinite([s.value, s.lower, s.upper]).all()] == []
    assert {s.again is not None for s in found} == {shape.first_root_below is not None}
    return np.mean([s.lower <= shape.root <= s.upper for s in found])


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_500_seeds_all_find_the_root_and_cover_it(name):
    assert covered(SHAPES[name], 500) == pytest.approx(0.95, abs=3.5 * (0.95 * 0.05 / 500) ** 0.5)


def test_every_shape_is_solved_closely():
    for name, shape in SHAPES.items():
        found = shape.solve(0)
        se = (found.upper - found.lower) / 3.92
        assert abs(found.value - shape.root) < 4 * se < np.ptp(shape.between), name


def test_the_interval_has_the_level_that_is_asked_for():
    assert covered(SHAPES["few replications"], 200, 0.6) == pytest.approx(0.6, abs=3.5 * (0.6 * 0.4 / 200) ** 0.5)


def test_one_wild_point_does_not_shut_the_root_out():
    class Misleading(Shape):
        def read(self, x, normals):
            """The first batch at each point a little below the root is 3.5 SEs too high."""
            reading = super().read(x, normals)
            is_wild = len(normals) == self.replications and 0.9 * self.root < x < self.root
            return reading._replace(value=self.target + 3.5 * reading.mcse) if is_wild else reading

    shape = Misleading(by_effect, (0.1, 2.0), 0.8, replications=150)
    for seed in range(20):
        found = shape.solve(seed)
        assert found.value == pytest.approx(shape.root, rel=0.08)
        assert np.isfinite([found.lower, found.upper]).all()


def test_the_second_crossing_is_bracketed():
    shape = SHAPES["crosses twice"]
    low, high = shape.solve(0).again
    assert 0 < low < -shape.root < high


@pytest.mark.parametrize(("between", "target"), [((10, 100_000), 0.03), ((10, 60), 0.2), ((0.5, 60.0), 0.2001)])
def test_a_measure_without_noise_is_interpolated(between, target):
    found = Shape(lambda n: n**-0.5, between, target, "none").solve(0)
    assert found.value == pytest.approx(target**-2, rel=1e-4)
    assert found.lower <= target**-2 <= found.upper < 1.1 * found.lower


def test_a_jump_is_bracketed():
    found = Shape(lambda x: 0.3 if x < 0.4321 else 0.9, (0.0, 1.0), 0.8).solve(0)
    assert found.verdict is Verdict.BRACKETED
    assert 0.42 < found.lower < 0.4321 <= found.upper < 0.44


@pytest.mark.parametrize(
    "shape",
    [
        Shape(by_n(0.1), (5, 100), 0.8),
        Shape(by_n(1.0), (30, 1000), 0.8),
        Shape(by_n(0.5), (5, 29), 0.8),
        Shape(lambda n: 0.77 * by_n(0.5)(n), (5, 2000), 0.8),
        Shape(lambda x: 0.77 * np.exp(-(x**2)), (-2.0, 3.0), 0.8),
        Shape(lambda n: n**-0.5, (10, 100), 0.01, "none"),
    ],
    ids=["far below", "far above", "just short", "levels off", "peaks", "no noise"],
)
def test_a_target_that_is_not_reached_has_no_root_in_the_range(shape):
    for seed in range(20):
        found = shape.solve(seed)
        assert found.verdict in (Verdict.NOT_REACHED, Verdict.ONLY_NEAR) or found.lower > shape.between[1]


def test_a_curve_that_only_tends_to_the_target_has_no_upper_limit():
    shape = Shape(lambda n: 0.95 - 1 / n**2, (3, 10_000), 0.95)
    assert np.mean([np.isfinite(shape.solve(seed).upper) for seed in range(40)]) <= 0.1


def test_values_at_which_every_fit_fails_are_passed_over():
    class Failing(Shape):
        def read(self, x, normals):
            return Reading(np.nan, np.nan, 0) if x < self.root - 2 else super().read(x, normals)

    shape = Failing(by_n(1.0), (2, 100_000), 0.8)
    assert shape.solve(0).value == pytest.approx(shape.root, rel=0.05)


@pytest.mark.parametrize("ends", [(0, 1), (-3, 2), (-100, -0.1), (1e-9, 1e9), (1e6, 1e6 + 1)])
def test_the_candidates_span_the_range(ends):
    values = lattice(*ends, whole=False)
    assert (values[0], values[-1]) == ends
    assert len(values) > 1000
    assert np.diff(values).max() < 0.0025 * np.ptp(ends)


def test_whole_candidates_lie_inside_the_range():
    assert lattice(2.5, 6.5, whole=True) == [3, 4, 5, 6]
