"""Regression, classification, random intercepts, trees and propensity scores."""

from simstudy.methods.regression.linear import ols
from simstudy.methods.regression.logit import logistic, multinomial
from simstudy.methods.regression.mixed import random_intercept
from simstudy.methods.regression.propensity import ps_matching, ps_weighting
from simstudy.methods.regression.scenarios import confounded, grouped, rare_class, surface
from simstudy.methods.regression.trees import tree

__all__ = [
    "confounded",
    "grouped",
    "logistic",
    "multinomial",
    "ols",
    "ps_matching",
    "ps_weighting",
    "random_intercept",
    "rare_class",
    "surface",
    "tree",
]
