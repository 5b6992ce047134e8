"""Numbers that stand for a missing answer, such as −99. Only the user can say whether one does."""

from collections.abc import Mapping, Sequence

import numpy as np

from simstudy.contract import InputError, listed, nearest
from simstudy.tables.categories import Floats
from simstudy.tables.columns import Level, alike
from simstudy.tables.spellings import NUMBER, spelling

_NINES = [float("9" * digits + decimals) for digits in range(1, 13) for decimals in ("", ".9", ".99", ".999")]
_ALL_NINES = [*_NINES, *(-code for code in _NINES)]
_COMPANIONS = 3  # 97 and 98 often go with 99


MissingOption = Level | Sequence[Level] | Mapping[str, Level | Sequence[Level]]


class MissingCodes:
    """The option ``missing``: codes or labels for all columns, or a mapping of column to those."""

    def __init__(self, missing: MissingOption) -> None:
        self.by_column = {str(k): listed(v) for k, v in missing.items()} if isinstance(missing, Mapping) else {}
        self.everywhere = [] if isinstance(missing, Mapping) else listed(missing)
        self.keeps_all = missing is not None and not self.by_column and not self.everywhere

    def spellings(self, name: str, value_labels: Mapping[float, str], named_only: bool = False) -> set[str]:
        """Of the column's missing values: each code with its label, and each label with its code."""
        own = [code for key in alike(self.by_column, name) for code in self.by_column[key]]
        spelt = set(map(spelling, own if named_only else [*own, *self.everywhere]))
        pairs = [{spelling(code), spelling(label)} for code, label in value_labels.items()]
        return spelt.union(*(pair for pair in pairs if pair & spelt))

    def refuse_unknown_columns(self, used: Sequence[str | None]) -> None:
        """A misspelt name would leave that column's codes among its values."""
        known = [name for name in used if name is not None]
        for name in self.by_column:
            if not alike(known, name):
                raise InputError(f"missing names '{name}', which is not a column that is used. {nearest(name, known)}")

    def is_settled(self, name: str) -> bool:
        """Whether the user has said all that there is to say of this column."""
        return self.keeps_all or bool(alike(self.by_column, name))


def without_codes(values: Floats, spellings: set[str]) -> Floats:
    codes = [float(text) for text in spellings if NUMBER.fullmatch(text)]
    # A file may hold 99.9 in single precision.
    return np.where(np.isin(values, [*codes, *np.array(codes, np.float32)]), np.nan, values) if codes else values


def question_codes(values: Floats, name: str, value_labels: Mapping[float, str]) -> None:
    """Raise an error that asks about the first value that may be a code."""
    present = values[~np.isnan(values)]
    labelled = np.isin(present, list(value_labels))
    if labelled.any() and not labelled.all() and not np.isin(present, (0, 1)).all():
        codes = np.unique(present[labelled]).tolist()
        held = ", ".join(f"{code:g} ('{value_labels[code]}')" for code in codes[:6])
        raise _question(name, f"the labelled code{'s' if len(codes) > 1 else ''} {held} among plain numbers", codes[:6])
    if (code := _far_nines(present)) is not None:
        raise _question(name, f"{code:.15g} in {_occurrences(present, code):,} rows, far from its other values", [code])


def _far_nines(values: Floats) -> float | None:
    """A repeated code such as 999 that lies further from the other values than they spread.

    A negative one also counts wherever nothing else is below 0.
    """
    if values.size == 0:
        return None
    low, high = values.min(), values.max()
    in_range = [code for code in _ALL_NINES if low - 0.01 <= code <= high + 0.01]
    repeated = [code for code in in_range if min(code - low, high - code) < 0.01 and _occurrences(values, code) > 1]
    if not repeated:
        return None
    ordinary = np.ones(len(values), bool)
    for code in in_range:
        # Other codes must not hide this one.
        if (abs(code) >= 99 or code in repeated) and _occurrences(values, code):
            ordinary &= np.abs(values - code) > (_COMPANIONS if abs(code) >= 99 else 1e-3)
    others = values[ordinary]
    if others.size == 0 or others.min() == others.max():
        return None
    for code in repeated:
        gap = max(others.min() - code, code - others.max())
        if gap > others.max() - others.min() or code < 0 <= others.min():
            return code
    return None


def _occurrences(values: Floats, code: float) -> int:
    """A file may hold the code in single precision."""
    return int(np.count_nonzero(np.isclose(values, code, 1e-7, 0)))


def _question(name: str, finding: str, codes: list[float]) -> InputError:
    listing = ",".join(f"{code:.15g}" for code in codes)
    return InputError(
        f"Column '{name}' holds {finding}. If that means a missing answer, say missing={listing}, or for this column "
        f"alone 'missing={{{name}: [{listing}]}}'. To keep such values, say 'missing=[]', or 'missing={{{name}: []}}'."
    )
