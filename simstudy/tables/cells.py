"""What every format needs to know of a table's cells and headings."""

import itertools
import re

NUMERIC = re.compile(r"[-+<]?(\d[\d,]*\.?\d*(e[-+]?\d+)?|inf)( \(<?[\d.e+?-]+\))?[ *†]*")


def spans(headers: list[list[str]], level: int) -> list[tuple[str, int, int]]:
    """The (heading, first column, width) of each run of columns that share this and the higher levels."""
    paths = list(zip(*headers[: level + 1], strict=True))
    runs = [list(run) for _, run in itertools.groupby(range(len(paths)), key=paths.__getitem__)]
    return [(headers[level][run[0]], run[0], len(run)) for run in runs]
