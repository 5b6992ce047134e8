"""A table of estimates becomes a table of measures. Pure functions; knows no engine."""
