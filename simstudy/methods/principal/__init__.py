"""Principal stratification for trials with noncompliance, after Stuart & Jo (2015)."""

from simstudy.methods.principal.bounds import average_effect_bounds, balke_pearl
from simstudy.methods.principal.calibration import calibrate, calibrated
from simstudy.methods.principal.instrument import as_treated, itt, per_protocol, wald
from simstudy.methods.principal.joint import er_joint, pi_joint
from simstudy.methods.principal.scenario import principal
from simstudy.methods.principal.scores import pi_matching, pi_multiply_robust
from simstudy.methods.principal.sensitivity import er_sensitivity, pi_sensitivity
from simstudy.methods.principal.weighting import pi_weighting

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
