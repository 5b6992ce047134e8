"""Bundled scenarios and estimators, one folder a pack. They use only the public contract."""
