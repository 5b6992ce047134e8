"""The check that a normal joint model needs: its mixture takes a skewed outcome for a second stratum."""

import numpy as np

from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import fitted_means
from simstudy.methods.principal.trial import Trial, Trials
from simstudy.methods.wording import p_value_text

_ALARM = 0.01
_FEWEST_DF = 7  # D'Agostino's test needs 8 values, of which the mean takes one.


def skewness_warnings(trials: Trials, adjusted: bool, family: str) -> list[str]:
    """D'Agostino's (1970) test of skewness in each cell and in all together, with Bonferroni's correction."""
    from scipy import stats

    trial = trials.trial()
    if trial.full_compliance or (trial.binary and family != "normal"):
        return []
    cells = _residuals(trial, adjusted)
    if len(cells) > 1:  # Pooling finds a common skew best, but opposite skews would cancel in it.
        cells[" and ".join(cells)] = np.concatenate(list(cells.values()))
    found = {name: float(stats.skewtest(residuals).pvalue) * len(cells) for name, residuals in cells.items()}
    if not found or found[worst := min(found, key=found.__getitem__)] >= _ALARM:
        return []
    return [
        f"The residuals are skewed (skewness {stats.skew(cells[worst]):.2f} among known {worst}, "
        f"{p_value_text(found[worst])}). The joint model can take skew for a second stratum, which biases the CACE "
        "and its interval. wald needs no model for the outcome."
    ]


def _residuals(trial: Trial, adjusted: bool) -> dict[str, Floats]:
    """Standardised residuals in each cell that holds one stratum.

    The other cells are mixtures, which are skewed even where the model is right.
    """
    cells = {"never-takers": trial.cell(1, 0)}
    cells |= {"always-takers": trial.cell(0, 1)} if trial.two_sided else {"compliers": trial.cell(1, 1)}
    design = trial.design if adjusted else trial.design[:1]
    found = {}
    for name, rows in cells.items():
        if rows.sum() - len(design) >= _FEWEST_DF:
            residuals = (trial.y - fitted_means(design, trial.y, rows, False))[rows]
            if (sd := residuals.std()) > 1e-9 * trial.y.std():
                found[name] = residuals / sd
    return found
