"""The same estimators on real data."""
