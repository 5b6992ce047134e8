"""The names of result columns that give way to a user's own."""

from collections.abc import Container

MEASURE_PREFIX = "measure."
EXTRA_PREFIX = "extra."


def free_name(name: str, taken: Container[str], prefix: str = MEASURE_PREFIX) -> str:
    """A parameter called ``size`` keeps its column, so the measure of that name becomes ``measure.size``."""
    return prefix + name if name in taken else name
