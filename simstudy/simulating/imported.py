"""Estimates that were made elsewhere."""

import os
import warnings
from typing import Any, Literal

import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.frames import ROLE_NAMES, Roles, candidate_factors, group_frame
from simstudy.measures.groups import RepeatedReplication
from simstudy.measures.options import OPTION_NAMES
from simstudy.simulating.analysis import Analysis
from simstudy.tables import ColumnReader, Table, read_file

FILE_OPTIONS = ("sheet", "study_level", "case", "missing", "encoding", "sep", "decimal")


def from_estimates(
    source: pd.DataFrame | str | os.PathLike[str],
    *,
    sheet: str | None = None,
    study_level: float = 0.95,
    case: Literal["merge", "keep"] | None = None,
    missing: Any = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    **roles: Any,
) -> Analysis:
    """Estimates made elsewhere, as a data frame or a file. The other keywords are those of :class:`Roles`.

    ``study_level`` is the level at which the table's own limits hold. ``sheet``, ``case``, ``missing``,
    ``encoding``, ``sep`` and ``decimal`` are as for :func:`simstudy.read_columns`.
    """
    for name in roles.keys() - ROLE_NAMES:
        raise InputError(f"Unknown option '{name}'. {nearest(name, [*ROLE_NAMES, *OPTION_NAMES, *FILE_OPTIONS])}")
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        labels = [name for role in ("estimator", "estimand", "by") for name in listed(roles.get(role, role))]
        table = read_file(source, sheet, encoding, sep, decimal, categories=labels)
    else:
        table = Table(pd.DataFrame(source))
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    # Estimates may be any number at all, so none is taken for a code unless ``missing`` says so.
    reader = ColumnReader(table, asks=is_file, case=case, missing=missing, asks_about_codes=False)
    return _Imported(reader, Roles(**roles), study_level)


class _Imported(Analysis):
    def __init__(self, reader: ColumnReader, roles: Roles, level: float) -> None:
        grouped = group_frame(reader, roles)
        super().__init__(lambda: iter([grouped]), level)
        self._frame, self._roles = reader.table.frame, roles

    def summary(self, **options: Any) -> pd.DataFrame:
        try:
            return super().summary(**options)
        except RepeatedReplication as error:
            factors = candidate_factors(self._frame, self._roles)
            advice = (
                f"Should by= or estimator= name {', '.join(factors[:8])}?" if factors else "Remove the repeated rows."
            )
            raise InputError(f"{error} {advice}") from None
