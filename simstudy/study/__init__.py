"""A config or a Python call becomes one checked, immutable Study."""
