"""Compiled numerics that the packs share."""
