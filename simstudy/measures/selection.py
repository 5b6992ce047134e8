"""Measures of a vector as a whole, from what each replication counts over its elements.

Elements are not independent, so each measure is a mean or a share of replications. V and S are the numbers of null and
non-null elements that were rejected, as in Benjamini & Hochberg (1995), JRSS B 57, table 1.
"""

from typing import NamedTuple

import numpy as np

from simstudy.measures import statistic
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Matrix, Statistic


class Counts(NamedTuple):
    """Each has a row for each vector and a column for each replication. Or, before adding up, for each element."""

    attempted: Matrix
    failed: Matrix
    used: Matrix
    decisions: Matrix
    nulls: Matrix  # Only elements with a decision count among these and the next.
    non_nulls: Matrix
    false_discoveries: Matrix
    true_discoveries: Matrix
    intervals: Matrix
    misses: Matrix
    failed_as_misses: Matrix  # under failures=miss

    @property
    def complete(self) -> Matrix:
        """The replications in which every element can be used."""
        complete: Matrix = (self.used == self.attempted) & (self.used > 0)
        return complete

    @property
    def decided(self) -> Matrix:
        has_truth = (self.nulls + self.non_nulls).any(axis=1, keepdims=True)
        decided: Matrix = self.complete & (self.decisions > 0) & has_truth
        return decided


def events(r: Replications) -> Counts:
    """What each element adds to the counts."""
    nulls = r.used & r.decided & r.is_null
    non_nulls = r.used & r.decided & ~r.is_null & ~np.isnan(r.narrow_truth)
    intervals = r.used & r.judged
    misses = intervals & ~r.covers(r.narrow_truth)
    return Counts(
        attempted=r.attempted,
        failed=r.failed,
        used=r.used,
        decisions=r.used & r.decided,
        nulls=nulls,
        non_nulls=non_nulls,
        false_discoveries=nulls & r.rejects,
        true_discoveries=non_nulls & r.rejects,
        intervals=intervals,
        misses=misses,
        failed_as_misses=r.failed & r.failures_miss,
    )


def false_discovery_rate(c: Counts) -> Statistic:
    """The mean of V/max(V + S, 1)."""
    proportion = c.false_discoveries / np.maximum(c.false_discoveries + c.true_discoveries, 1)
    return statistic.mean(np.where(c.decided, proportion, np.nan))


def family_wise_error_rate(c: Counts) -> Statistic:
    return statistic.share(c.false_discoveries > 0, c.decided)


def true_positive_rate(c: Counts) -> Statistic:
    return statistic.mean(np.where(c.decided, c.true_discoveries / c.non_nulls, np.nan))


def false_positive_rate(c: Counts) -> Statistic:
    return statistic.mean(np.where(c.decided, c.false_discoveries / c.nulls, np.nan))


def exact_selection(c: Counts) -> Statistic:
    return statistic.share((c.false_discoveries == 0) & (c.true_discoveries == c.non_nulls), c.decided)


def simultaneous_coverage(c: Counts) -> Statistic:
    """The share in which every interval covers, of the replications that have any."""
    judged = c.complete & (c.intervals > 0)
    return statistic.share(
        judged & (c.misses == 0), judged | ((c.failed_as_misses > 0) & judged.any(axis=1, keepdims=True))
    )


def failure_rate(c: Counts) -> Statistic:
    """A vector has failed where any of its elements has."""
    return statistic.share(c.failed > 0, c.attempted > 0)
