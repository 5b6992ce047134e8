"""Ordered outcomes: cumulative link models, and association in ordered tables."""

from simstudy.methods.ordinal.association import linear_by_linear
from simstudy.methods.ordinal.bayes import cumulative_link_bayes
from simstudy.methods.ordinal.maximum_likelihood import cumulative_link
from simstudy.methods.ordinal.scenarios import ordinal_levels, ordinal_survey, ordinal_table, ordinal_trial

__all__ = [
    "cumulative_link",
    "cumulative_link_bayes",
    "linear_by_linear",
    "ordinal_levels",
    "ordinal_survey",
    "ordinal_table",
    "ordinal_trial",
]
