"""Principal stratification for trials with noncompliance, after Stuart & Jo (2015)."""

from simstudy.methods.principal.joint import er_joint
from simstudy.methods.principal.scenario import principal
from simstudy.methods.principal.weighting import pi_weighting

__all__ = ["er_joint", "pi_weighting", "principal"]
