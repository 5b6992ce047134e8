"""The check that a random-intercept model needs: that each term has one slope in all the groups."""

from collections.abc import Sequence

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.wording import p_value_text

_ALARM = 0.01
_NEGLIGIBLE = 1e-9  # A sum of squares below this share of a column's own is rounding error.


def varying_slopes(design: Floats, names: Sequence[str], outcome: Floats, codes: Integers, group: str) -> list[str]:
    """Warn of the terms whose slopes differ between groups, with Bonferroni's correction for the number tested.

    Parameters
    ----------
    design
        A row for each term, standardised.
    names
        The terms.
    outcome
        The outcome.
    codes
        Each row's group, numbered from 0.
    group
        The name of the column of groups.

    Returns
    -------
    list of str
        One warning, or none.
    """
    tested = slope_p_values(design, outcome, codes)
    found = [f"{names[j]} ({p_value_text(p * len(tested))})" for j, p in tested.items() if p * len(tested) < _ALARM]
    if not found:
        return []
    return [
        f"Slopes vary between the groups of {group}, for {', '.join(found)}. The model has no random slopes, so its "
        f"SEs for such terms are too small. ols with cluster={group} allows for that."
    ]


def slope_p_values(design: Floats, outcome: Floats, codes: Integers) -> dict[int, float]:
    """Test each term for parallel slopes, by the F test of the analysis of covariance.

    The smaller model has an intercept for each group and common slopes. The larger one gives one term a slope for
    each group. Both come from within-group sums of squares (Frisch-Waugh-Lovell), so the cost is linear in the rows.

    Parameters
    ----------
    design
        A row for each term, standardised.
    outcome
        The outcome.
    codes
        Each row's group, numbered from 0.

    Returns
    -------
    dict
        The p-value of each term that can be tested, by its place in the design.
    """
    from scipy import special

    sizes, columns = np.bincount(codes), np.vstack([design, outcome - outcome.mean()])
    columns -= np.array([np.bincount(codes, column) / sizes for column in columns])[:, codes]
    squares = np.einsum("ij,ij->i", columns, columns)
    terms = np.flatnonzero(squares[:-1] > _NEGLIGIBLE * len(codes)).tolist()
    columns = columns[[*terms, -1]] / np.sqrt(squares[[*terms, -1], None])
    within = columns @ columns.T
    common, common_rank = _unexplained(within)
    found = {}
    for place, term in enumerate(terms):
        products = np.array([np.bincount(codes, columns[place] * column) for column in columns])
        products = products[:, products[place] > _NEGLIGIBLE / len(sizes)]  # Only where it varies has it a slope.
        separate, rank = _unexplained(within - (products / products[place]) @ products.T)
        rank += products.shape[1]
        added, left = rank - common_rank, len(codes) - len(sizes) - rank
        if added > 0 and left > 0:
            ratio = max(common - separate, 0.0) / added / (max(separate, _NEGLIGIBLE * common) / left)
            found[term] = float(special.fdtrc(added, left, ratio))
    return found


def _unexplained(gram: Floats) -> tuple[float, int]:
    """The residual sum of squares of the last column on the others, and their rank."""
    sizes, axes = np.linalg.eigh(gram[:-1, :-1])
    kept = sizes > _NEGLIGIBLE
    return float(gram[-1, -1] - ((gram[-1, :-1] @ axes[:, kept]) ** 2 / sizes[kept]).sum()), int(kept.sum())
