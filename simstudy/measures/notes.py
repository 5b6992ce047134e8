"""The notes column of a summary. It is stored as text, and only this file knows that text's form."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from simstudy.measures.statistic import Matrix

_SEPARATOR = "; "
NO_RELATIVE_BIAS = "a truth of 0, so no relative bias"


def left_the_textbook(measure: str) -> str:
    return f"the MCSE of {measure} is the delta method's and not the textbook's"


class Note(NamedTuple):
    text: str
    replications: int = 0  # how many it speaks of, or 0 if it speaks of the whole group

    def __str__(self) -> str:
        return f"{self.replications} {self.text}" if self.replications else self.text


def write_notes(notes: Iterable[Note]) -> str:
    return _SEPARATOR.join(map(str, notes))


def notes_column(remarks: Mapping[str, Matrix], groups: int) -> list[str]:
    """``remarks`` has, for each text, a flag or a count for each group."""
    found: list[list[Note]] = [[] for _ in range(groups)]
    for text, numbers in remarks.items():
        for group in np.flatnonzero(numbers).tolist():
            found[group].append(Note(text, 0 if numbers.dtype == bool else int(numbers[group])))
    return list(map(write_notes, found))


def read_notes(cell: str) -> list[Note]:
    notes = []
    for text in filter(None, cell.split(_SEPARATOR)):
        number, _, rest = text.partition(" ")
        notes.append(Note(rest, int(number)) if number.isdigit() else Note(text))
    return notes
