"""A table of measures becomes laid-out tables, figures and HTML."""
