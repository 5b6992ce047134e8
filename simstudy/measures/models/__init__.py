"""Smooth models of a measure over the ranges of a study."""
