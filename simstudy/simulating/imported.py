"""Estimates that were made elsewhere."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.frames import candidate_factors, group_frame
from simstudy.measures.groups import RepeatedReplication
from simstudy.measures.options import OPTION_NAMES, Options
from simstudy.measures.roles import ROLE_NAMES, Columns, Roles
from simstudy.simulating.analysis import Analysis
from simstudy.tables import ColumnReader, MissingOption, Table, read_file

FILE_OPTIONS = ("sheet", "study_level", "case", "missing", "encoding", "sep", "decimal")


def from_estimates(
    source: pd.DataFrame | str | os.PathLike[str],
    *,
    estimate: Columns = None,
    se: Columns = None,
    variance: Columns = None,
    df: Columns | float = None,
    lower: Columns = None,
    upper: Columns = None,
    p_value: Columns = None,
    reject: Columns = None,
    truth: Columns | float | Mapping[Any, float] = None,
    estimator: Columns = None,
    estimand: Columns = None,
    element: str | None = None,
    replication: str | None = None,
    by: Columns = None,
    seconds: Columns = None,
    extras: Columns = None,
    two_rays: bool = False,
    study_level: float = 0.95,
    sheet: str | None = None,
    case: Literal["merge", "keep"] | None = None,
    missing: MissingOption = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    **unknown: object,
) -> Analysis:
    """Analyse estimates that were made elsewhere.

    A column that is not named is looked for under its argument's name. In a wide table, ``estimate`` lists a column for
    each estimator, as do ``se`` and the rest. Patterns such as ``b_*`` and ``se_*`` stand for such lists.

    Parameters
    ----------
    source
        A data frame, or a file's path.
    estimate, se, lower, upper, p_value
        The columns that hold these. Tests need no ``estimate``.
    reject
        The column of a test's decisions, or of whether each term was selected.
    variance
        A column to use in place of ``se``.
    df
        The degrees of freedom of t limits: a column or a number.
    truth
        A column, a number, or a number for each estimand or scenario, as in ``{"n=50": 0.4, "n=100": 0.5}``.
    estimator, estimand
        The column or columns of their labels, or for a wide table the labels themselves. If ``estimator`` is a column,
        or ``estimand`` lists labels, a wide table's columns are estimands.
    element
        The column that labels a vector's elements. If it is also ``estimand``, it holds names such as ``beta[3]``.
    replication
        The column that numbers the data sets, which paired comparisons need.
    by
        The columns that tell the cells apart.
    seconds
        The column of each fit's time.
    extras
        Further columns to summarise, or to use in ``given=``.
    two_rays
        Whether swapped limits stand for the set outside them.
    study_level
        The level at which the table's own limits hold.
    sheet, case, missing, encoding, sep, decimal
        As for :func:`simstudy.read_columns`.
    **unknown
        Any other keyword is an error that names the nearest option.

    Returns
    -------
    Analysis

    Examples
    --------
    >>> import pandas as pd, simstudy
    >>> table = pd.DataFrame({"b": [0.9, 1.1, 1.3, 1.1], "se": 0.1})
    >>> round(simstudy.from_estimates(table, estimate="b", truth=1).summary()["bias"].item(), 3)
    0.1
    """
    if unknown:
        name = next(iter(unknown))
        raise InputError(f"Unknown option '{name}'. {nearest(name, [*ROLE_NAMES, *OPTION_NAMES, *FILE_OPTIONS])}")
    arguments = locals()
    roles = Roles(**{name: arguments[name] for name in ROLE_NAMES})
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        labels = [*listed(estimator or "estimator"), *listed(estimand or "estimand"), *listed(by)]
        table = read_file(source, sheet, encoding, sep, decimal, categories=labels)
    else:
        table = Table(pd.DataFrame(source))
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    # Estimates may be any number at all, so none is taken for a code unless ``missing`` says so.
    reader = ColumnReader(table, asks=is_file, case=case, missing=missing, asks_about_codes=False)
    return _Imported(reader, roles, study_level)


class _Imported(Analysis):
    def __init__(self, reader: ColumnReader, roles: Roles, level: float) -> None:
        grouped = group_frame(reader, roles)
        super().__init__(lambda: iter([grouped]), level, grouped.extras, bool(grouped.in_vector.any()))
        self._frame = reader.table.frame
        self._roles = roles

    def _summarized(self, chosen: Options, as_stored: bool = True) -> pd.DataFrame:
        try:
            return super()._summarized(chosen, as_stored)
        except RepeatedReplication as error:
            factors = candidate_factors(self._frame, self._roles)
            advice = (
                f"Should by= or estimator= name {', '.join(factors[:8])}?" if factors else "Remove the repeated rows."
            )
            raise InputError(f"{error} {advice}") from None
