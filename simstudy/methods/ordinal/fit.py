"""A fitted cumulative link model: its coefficients, and its predictions by g-computation."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.distinct import distinct_rows
from simstudy.methods.ordinal.model import OrdinalModel, Target, distinct_variables
from simstudy.methods.ordinal.uncertainty import DeltaMethod, Posterior
from simstudy.methods.results import ModelFit
from simstudy.tables import Category, Variables, as_numbers, column_of, match_columns, read_table

_VALUES_AT_ONCE = 4_000_000


class OrdinalFit(ModelFit):
    """The result of :func:`cumulative_link`: estimates by name, with predictions and contrasts.

    ``plot`` draws ``predictive_check``, ``categories``, ``people``, ``people_by_category``, ``covariate_grid``,
    ``cumulative_log_odds`` and ``dirichlet``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import cumulative_link, ordinal_trial
    >>> data = ordinal_trial(np.random.default_rng(1)).data
    >>> fit = cumulative_link(data, "y ~ treated + x", "treated", link="probit")
    >>> fit.predict().shape
    (350, 5)
    >>> round(fit.contrast(at={"x": 0})["mean_score_cate"].value, 2)
    0.35
    """

    report = "simstudy.methods.ordinal.report"

    def __init__(
        self, model: OrdinalModel, uncertainty: DeltaMethod | Posterior, estimands: Sequence[str] | None
    ) -> None:
        direction = f"a positive coefficient moves {model.outcome} toward {model.categories[-1]}"
        super().__init__({}, [f"Cumulative {model.link}; {direction}.", *model.notes])
        self.model, self.uncertainty = model, uncertainty
        self.baselines = [design.baselines() for design in model.designs]
        self.add(self.estimates(parameter_stacks(model, uncertainty.parameters())))
        self._add_shares()
        if model.specific:
            # This raises a FitError if the category-specific curves cross for someone in the sample.
            uncertainty.averages(model.shape, model.columns, model.weight[None])
        if estimands and set(estimands) <= self.keys():
            return
        if model.treatment or model.target is not None:
            self.add(self.contrast(None, model.target))
        if model.at is not None:
            self.add(self.contrast(model.at, model.target))
        if model.empty:
            self.notes.append(f"No one is in category {', '.join(map(str, model.empty))}, so the model leaves it out.")

    def contrast(self, at: Mapping[str, object] | None = None, target: Target | None = None) -> dict[str, Estimate]:
        """What the options ``at`` and ``target`` give, without fitting again.

        Parameters
        ----------
        at : mapping, optional
            Values of covariates. Those left out keep their distribution.
        target : DataFrame, mapping or path, optional
            The population to average over. By default, the sample.

        Returns
        -------
        dict of str to Estimate
            The treatment's effects and the predictions in each arm, or with no treatment just the predictions.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.ordinal import cumulative_link, ordinal_trial
        >>> fit = cumulative_link(ordinal_trial(np.random.default_rng(1)).data, "y ~ treated + x", "treated")
        >>> round(fit.contrast(at={"x": 1})["mean_score_cate"].value, 2)
        0.4
        """
        found = self.estimates(self.averages(at, target))
        effect, suffix = _name_endings(at)
        name = f"category_{effect}" if self.model.treatment else f"probability{suffix}"
        for category in self.model.empty:
            found[f"{name}[{category}]"] = Estimate(math.nan, failure=FitError(f"category {category} is empty"))
        return found

    def averages(self, at: Mapping[str, object] | None = None, target: Target | None = None) -> dict[str, Floats]:
        """The stacks behind :meth:`contrast`. Covariates that ``at`` leaves out keep their distribution."""
        model = self.model
        variables, shares, notes = population(model, target)
        if target is model.target:
            self.notes += [note for note in notes if note not in self.notes]
        if at is not None:
            if not isinstance(at, Mapping) or not at:
                raise InputError("at must give covariates their values, as in at={male: 1, pre: 3}.")
            if model.treatment in at:
                raise InputError(f"at cannot fix the treatment, {model.treatment}: both arms are predicted.")
            covariates = {name: variables[name] for name in model.covariates}
            variables = Variables(covariates, variables.rows).fixed(at)
        stacks = self._stacks(variables, shares[None], model.treatment, *_name_endings(at))
        return {name: stack[:, 0] for name, stack in stacks.items()}

    def predict(self, data: Data | None = None) -> pd.DataFrame:
        """Each row's probability of each category.

        Parameters
        ----------
        data : DataFrame or mapping, optional
            New rows with the predictors. By default, the fitted rows.

        Returns
        -------
        DataFrame
            A column for each category.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.ordinal import cumulative_link, ordinal_trial
        >>> fit = cumulative_link(ordinal_trial(np.random.default_rng(1)).data, "y ~ treated + x", "treated")
        >>> fit.predict({"treated": [0, 1], "x": [0, 0]}).round(2)
        y     1     2     3     4     5
        0  0.30  0.43  0.17  0.08  0.02
        1  0.18  0.40  0.24  0.15  0.04
        """
        rows, _, values = self._row_by_row(data, self.model.predictors, None)
        chances = values[:, -len(self.model.categories) :, 0]
        return pd.DataFrame(chances, rows, pd.Index(self.model.categories, name=self.model.outcome))

    def people(self, data: Data | None = None) -> pd.DataFrame:
        """For each row of the data, its predictions under both arms and their contrasts, with intervals.

        Parameters
        ----------
        data : DataFrame or mapping, optional
            New rows with the predictors. By default, the fitted rows.

        Returns
        -------
        DataFrame
            The columns ``row``, ``estimand``, ``estimate``, ``se``, ``lower`` and ``upper``.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.ordinal import cumulative_link, ordinal_trial
        >>> fit = cumulative_link(ordinal_trial(np.random.default_rng(1)).data, "y ~ treated + x", "treated")
        >>> fit.people({"x": [1.0]}).head(2).round(2)
           row           estimand  estimate    se  lower  upper
        0    0      latent_effect      0.66  0.20   0.27   1.05
        1    0  mean_score_effect      0.40  0.12   0.16   0.64
        """
        rows, names, values = self._row_by_row(data, self.model.covariates, self.model.treatment)
        table = pd.DataFrame({"row": pd.Index(rows).to_flat_index().repeat(len(names)), "estimand": names * len(rows)})
        return table.assign(**dict(zip(("estimate", "se", "lower", "upper"), values.reshape(-1, 4).T, strict=True)))

    def _add_shares(self) -> None:
        """Add each step's share of a monotonic effect, from the largest of the terms that use that predictor."""
        slopes = self.model.slopes
        cuts, q, p, _, _ = self.model.shape
        for number in sorted(set(slopes.simplex)):
            b = self.uncertainty.parameters()[:, cuts * q : cuts * q + p]
            sources = np.unique(slopes.source[np.append(slopes.simplex, -1)[slopes.share] == number])
            columns = np.flatnonzero(slopes.source == max(sources, key=lambda j: abs(self[slopes.names[j]].value)))
            shares = self.uncertainty.ratios(b[:, columns], b[:, columns].sum(axis=1), self.model.level)
            names = [f"share({factor.variables[0]})[{level}]" for factor, level in slopes.shares]
            self.add({names[slopes.share[column]]: share for column, share in zip(columns, shares, strict=True)})

    def estimates(self, stacks: Mapping[str, Floats]) -> dict[str, Estimate]:
        found = self.uncertainty.estimates(np.array(list(stacks.values())).T, self.model.level)
        return dict(zip(stacks, found, strict=True))

    def _stacks(
        self, variables: Variables, weight: Floats, treatment: str | None, effect: str = "", suffix: str = ""
    ) -> dict[str, Floats]:
        """Every estimand for each group of rows. With a treatment, each row is predicted under both arms."""
        model = self.model

        def named(means: Floats, latent: str, score: str, category: str) -> dict[str, Floats]:
            found = {latent: means[..., 0]} if model.treatment_shifts else {}
            found[score] = means[..., 1:] @ model.scores
            return found | {f"{category}[{level}]": means[..., k] for k, level in enumerate(model.categories, 1)}

        def predicted(rows: Variables) -> Floats:
            return self.uncertainty.averages(model.shape, model.columns_at(rows), weight)

        def levels(means: Floats, arm: str) -> dict[str, Floats]:
            return named(means, *(f"{scale}{arm}{suffix}" for scale in ("latent", "mean_score", "probability")))

        if treatment is None:
            return levels(predicted(variables), "")
        control, treated = (
            predicted(Variables(variables.columns | {treatment: np.full(len(variables), arm)}, variables.rows))
            for arm in (0.0, 1.0)
        )
        effects = named(treated - control, *(f"{scale}_{effect}" for scale in ("latent", "mean_score", "category")))
        return effects | levels(control, "_control") | levels(treated, "_treated")

    def _row_by_row(
        self, data: Data | None, names: list[str], treatment: str | None
    ) -> tuple[pd.Index, list[str], Floats]:
        """The rows' labels, the estimands, and for each pair its estimate, SE and limits."""
        model = self.model
        variables = model.variables if data is None else model.variables.read_alike(data, names)
        first, numbers = distinct_variables(variables, names)
        size = max(1, _VALUES_AT_ONCE // (len(self.uncertainty.parameters()) * 3 * (len(model.categories) + 2)))
        parts = []
        for start in range(0, len(first), size):
            rows = variables.take(first[start : start + size])
            stacks = self._stacks(rows, np.ones((len(rows), 1)), treatment, "effect")
            parts.append(np.stack(self.uncertainty.summary(np.stack(list(stacks.values()), -1), model.level), -1))
        return variables.labels(), list(stacks), np.concatenate(parts)[numbers]


def parameter_stacks(model: OrdinalModel, stack: Floats) -> dict[str, Floats]:
    """The stack of each coefficient and threshold. A monotonic term has its whole effect, then each level's."""
    cuts, q, p, _, _ = model.shape.tolist()
    b = stack[:, cuts * q : cuts * q + p]
    slopes = model.slopes
    found = {}
    for number, name in enumerate(slopes.names):
        columns = np.flatnonzero(slopes.source == number)
        totals = b[:, columns].cumsum(axis=1)
        found[name] = totals[:, -1]
        found |= {model.location[column]: totals[:, place] for place, column in enumerate(columns)}
    between = [f"{low}|{high}" for low, high in itertools.pairwise(model.categories)]
    for j, name in enumerate(model.specific, 1):
        found |= {f"{name}[{cut}]": -stack[:, k * q + j] for k, cut in enumerate(between)}
    found |= dict(zip(model.scale_names, stack[:, cuts * q + p :].T, strict=True))
    return found | {f"threshold[{cut}]": stack[:, k * q] for k, cut in enumerate(between)}


def _name_endings(at: Mapping[str, object] | None) -> tuple[str, str]:
    """How the names of effects, and of predictions, end."""
    return ("ate", "") if at is None else ("cate", "_at")


def population(model: OrdinalModel, target: Target | None = None) -> tuple[Variables, Floats, list[str]]:
    """Rows, their shares and notes.

    A target that has all the covariates is predicted directly. With only some, the sample's people in each
    of its cells share that cell's weight.
    """
    if target is None:
        first, numbers = distinct_variables(model.distinct, model.covariates)
        return model.distinct.take(first), np.bincount(numbers, model.weight) / model.weight.sum(), []
    table = _as_table(target, [*model.covariates, model.target_weight])
    given = [name for name in model.covariates if name in table]
    if not given:
        raise InputError(f"target has none of the covariates: {', '.join(model.covariates)}.")
    cells = model.variables.read_alike(table, given)
    weight = np.ones(1)
    if len(cells) > 1:
        if model.target_weight not in table:
            raise InputError(f"target has no column '{model.target_weight}'. Name its weights with target_weight=.")
        weight = as_numbers(np.asarray(column_of(table, model.target_weight)), model.target_weight)
    if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.sum() > 0):
        raise InputError("The target's weights must be numbers, none negative and not all 0.")
    notes = [f"Averages are over the target population, by {', '.join(given)}."]
    if unused := [str(name) for name in table if name not in (*given, model.target_weight)]:
        notes.append(f"The target's column(s) {', '.join(unused)} are not covariates of the model, and play no part.")
    if given == model.covariates:
        return cells, weight / weight.sum(), notes
    return model.distinct, _within_cells(model, cells, weight / weight.sum()), notes


def _as_table(target: Target, names: list[str]) -> Data:
    if isinstance(target, str | os.PathLike):
        return match_columns(read_table(target), names)
    if isinstance(target, Mapping):
        columns = [np.atleast_1d(column) for column in target.values()]
        if len({len(column) for column in columns} - {1}) > 1:
            raise InputError("The target's columns differ in length.")
        return dict(zip(target, np.broadcast_arrays(*columns), strict=True))
    if not hasattr(target, "columns"):
        raise InputError("target must be a file, a data frame or a mapping of columns.")
    return match_columns(target, names)


def _within_cells(model: OrdinalModel, cells: Variables, shares: Floats) -> Floats:
    both = [np.concatenate([part.numbers(name) for part in (cells, model.distinct)]) for name in cells.columns]
    first, numbers = distinct_rows(both)
    of_cell, of_row = numbers[: len(cells)], numbers[len(cells) :]
    wanted = np.bincount(of_cell, shares, len(first))
    held = np.bincount(of_row, model.weight, len(first))
    if len(empty := np.flatnonzero((shares > 0) & (held[of_cell] == 0))):
        cell = ", ".join(f"{name}={_shown(column, empty[0])}" for name, column in cells.columns.items())
        raise FitError(f"the sample has nobody in the target's cell {cell}; give the target every covariate")
    return np.asarray(model.weight * wanted[of_row] / held[of_row])


def _shown(column: Floats | Category, row: int) -> str:
    return str(column.levels[column.codes[row]]) if isinstance(column, Category) else f"{column[row]:g}"
