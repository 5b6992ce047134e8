"""Principal stratification for trials with noncompliance, after Stuart & Jo (2015)."""

from simstudy.methods.principal.calibration import calibrate, calibrated
from simstudy.methods.principal.estimators import (
    as_treated,
    average_effect_bounds,
    balke_pearl,
    er_joint,
    er_sensitivity,
    itt,
    per_protocol,
    pi_joint,
    pi_matching,
    pi_multiply_robust,
    pi_sensitivity,
    pi_weighting,
    wald,
)
from simstudy.methods.principal.scenario import principal

__all__ = [
    "as_treated",
    "average_effect_bounds",
    "balke_pearl",
    "calibrate",
    "calibrated",
    "er_joint",
    "er_sensitivity",
    "itt",
    "per_protocol",
    "pi_joint",
    "pi_matching",
    "pi_multiply_robust",
    "pi_sensitivity",
    "pi_weighting",
    "principal",
    "wald",
]
