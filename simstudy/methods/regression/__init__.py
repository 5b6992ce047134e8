"""Regression, classification, random intercepts, trees and propensity scores."""

from simstudy.methods.regression.linear import ols

__all__ = ["ols"]
