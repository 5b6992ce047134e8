"""Packing a finished study for a reader, and checking it on their machine."""
