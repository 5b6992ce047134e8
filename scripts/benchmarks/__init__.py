"""Timings of simstudy beside its peers."""
