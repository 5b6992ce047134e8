"""Estimators from a log-likelihood or from estimating equations, compiled by JAX."""
