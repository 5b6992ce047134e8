"""The Monte Carlo errors of a summary's rows taken together, since cells that share random numbers err together.

The replications are dealt into folds by their numbers. Folds are independent, so the correlation of two cells' measures
across the folds estimates that of their errors (batch means; Schmeiser 1982). Each error's size is still its MCSE.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.columns import key_columns
from simstudy.measures.groups import Grouped, numbered
from simstudy.measures.options import Options
from simstudy.measures.statistic import Floats, Integers, Matrix
from simstudy.measures.summary import summarize_parts

FEW_REPLICATIONS = 100
_FOLD = "fold number"  # No parameter's name has a space.
_FOLDS = (199, 97, 47, 23, 11, 5, 3, 2)  # primes, so that replications numbered in steps still fill them all
_SMALLEST_FOLD = 4
_MOST_GROUPS = 200_000
_FEWEST_FOLDS_TO_TELL = 20
_DRAWS = 199


class Noise:
    """``sharing`` names the parameters across which cells share random numbers. If it is None, any cells may."""

    def __init__(
        self,
        parts: Callable[[], Iterator[Grouped]],
        options: Options,
        summary: pd.DataFrame,
        sharing: Collection[str] | None,
    ) -> None:
        self._parts, self._options, self._summary = parts, options, summary
        self._is_known = sharing is not None
        parameters = key_columns(summary)[:-2]
        apart = [name for name in parameters if sharing is not None and name not in (*sharing, *self._splitting)]
        self._streams = pd.Series(numbered(summary[apart]), summary.index)
        most = min(summary["replications"].median() / _SMALLEST_FOLD, _MOST_GROUPS / len(summary))
        self._folds = next((count for count in _FOLDS if count <= most), _FOLDS[-1])

    def of_sums(self, rows: pd.DataFrame, measure: str, groups: Integers, weights: Floats | float = 1.0) -> Floats:
        """The MCSE of each group's weighted sum of a measure. ``rows`` are some of the summary's."""
        errors = self._errors(rows, measure, groups) * weights
        independent = np.sqrt(np.bincount(groups, errors**2))
        streams = numbered(pd.DataFrame({"group": groups, "stream": self._streams[rows.index].to_numpy()}))
        if (directions := self._directions(rows, measure, streams)) is None:
            return independent
        of_streams = pd.DataFrame(directions * errors[:, None]).groupby(streams).sum(skipna=False).to_numpy()
        group_of_stream = groups[np.unique(streams, return_index=True)[1]]
        unseen = np.bincount(groups, errors**2 * ~directions.any(axis=1))
        shared = np.sqrt(np.bincount(group_of_stream, (of_streams**2).sum(axis=1)) + unseen)
        return np.asarray(shared if self._folds >= _FEWEST_FOLDS_TO_TELL else np.maximum(shared, independent))

    def draws(self, rows: pd.DataFrame, measure: str) -> Floats:
        """Errors that these rows might have had, with a column for each draw."""
        rng = np.random.default_rng(0)
        streams = pd.factorize(self._streams[rows.index])[0]
        draws = rng.standard_normal((len(rows), _DRAWS))
        if (directions := self._directions(rows, measure, streams)) is not None:
            seen = np.count_nonzero(directions, axis=1) > 0
            for members in pd.Series(streams).groupby(streams).indices.values():
                members = members[seen[members]]
                draws[members] = directions[members] @ _orthogonal_draws(rng, self._folds)
        draws /= np.sqrt((draws**2).mean(axis=1, keepdims=True))
        return np.asarray(draws * self._errors(rows, measure, np.zeros(len(rows), np.int64))[:, None])

    @property
    def _splitting(self) -> list[str]:
        """The extra in ``given`` is a key, but has no say in the random numbers."""
        return key_columns(self._summary)[-3:-2] if self._options.given else []

    def _errors(self, rows: pd.DataFrame, measure: str, groups: Integers) -> Floats:
        """A cell with one replication has no MCSE, so its distance from its group's mean stands in, and errs high."""
        values, errors = rows[measure], rows[f"{measure}_mcse"]
        if (known := bundled_measure(measure)) and known.is_share:  # p(1 − p)/n is too small by the factor (n − 1)/n.
            trials = rows[
                "replications" if known.name == "failure_rate" or self._options.failures == "miss" else "used"
            ]
            errors = errors * np.sqrt(trials / (trials - 1)).where(trials.between(2, FEW_REPLICATIONS - 1), 1)
        sizes = values.groupby(groups).transform("count")
        distances = (values - values.groupby(groups).transform("mean")).abs() * np.sqrt(sizes / (sizes - 1))
        return np.asarray(errors.fillna(distances).where(values.notna(), 0.0))

    def _directions(self, rows: pd.DataFrame, measure: str, streams: Integers) -> Floats | None:
        """Each row's deviations over the folds, with a length of 1, or 0 if there are none. None if no rows share."""
        if streams.max() + 1 == len(rows) or self._in_folds is None or measure not in self._in_folds[1]:
            return None
        places, folded = self._in_folds
        table = np.full((len(self._summary), self._folds), np.nan)
        table[places, folded[_FOLD].to_numpy(int)] = folded[measure]
        own = pd.DataFrame(table[self._summary.index.get_indexer(rows.index)]).replace([np.inf, -np.inf], np.nan)
        deviations = own.sub(own.mean(axis="columns"), axis="index").fillna(0.0).to_numpy()
        lengths = np.sqrt((deviations**2).sum(axis=1, keepdims=True))
        directions = np.asarray(deviations / np.where(lengths > 0, lengths, 1.0))
        if self._is_known or self._folds >= _FEWEST_FOLDS_TO_TELL:
            return directions
        # Few folds give rough correlations, so a file's cells are taken as independent unless they clearly are not.
        together = (pd.DataFrame(directions).groupby(streams).sum().to_numpy() ** 2).sum()
        freedom = (streams.max() + 1) * (self._folds - 1)
        return directions if together > (lengths > 0).sum() * (1 + 2.3 / np.sqrt(2 * freedom)) ** 2 else None

    @functools.cached_property
    def _in_folds(self) -> tuple[Integers, pd.DataFrame] | None:
        """The summary of each fold, and the place in the whole summary of each of its rows."""
        if not self._is_known and "replication" not in next(self._parts()).columns:
            return None
        options = replace(self._options, mcse="robust")
        folded = summarize_parts(lambda: (_dealt(part, self._folds) for part in self._parts()), options)
        keys = key_columns(self._summary)
        numbers = numbered(pd.concat([self._summary[keys], folded[keys]]))[len(self._summary) :]
        return numbers[numbers < len(self._summary)], folded[numbers < len(self._summary)]


def _dealt(grouped: Grouped, folds: int) -> Grouped:
    def codes(columns: Mapping[str, Matrix]) -> Integers:
        return np.asarray((columns["replication"].astype(np.int64) - 1) % folds)

    def renumbered(part: Grouped) -> Grouped:
        """From 1 in each fold, as a vector's replications must be."""
        numbers = (part.columns["replication"].astype(np.int64) - 1) // folds + 1
        return replace(part, columns={**part.columns, "replication": numbers})

    dealt = grouped.split(_FOLD, np.arange(folds), codes)
    return replace(renumbered(dealt), fits=dealt.fits and renumbered(dealt.fits))


def _orthogonal_draws(rng: np.random.Generator, folds: int) -> Floats:
    """Waves of whole frequencies are orthogonal, so the draws have exactly the correlations that the folds have."""
    angles = 2 * np.pi * np.outer(rng.permutation(_DRAWS)[:folds], rng.permutation(_DRAWS)) / _DRAWS
    return np.asarray((np.cos(angles) + np.sin(angles)) * rng.choice([-1, 1], (folds, 1)))
