"""A fitted cumulative link model: its coefficients, and its predictions by g-computation."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.ordinal.model import Model, distinct_variables
from simstudy.methods.ordinal.population import population
from simstudy.methods.ordinal.uncertainty import DeltaMethod, Posterior
from simstudy.methods.results import ModelFit
from simstudy.tables import Variables

_VALUES_AT_ONCE = 4_000_000


class OrdinalFit(ModelFit):
    report = "simstudy.methods.ordinal.report"

    def __init__(self, model: Model, uncertainty: DeltaMethod | Posterior, estimands: Sequence[str] | None) -> None:
        direction = f"a positive coefficient moves {model.outcome} toward {model.categories[-1]}"
        super().__init__({}, [f"Cumulative {model.link}; {direction}.", *model.notes])
        self.model, self.uncertainty = model, uncertainty
        self.baselines = [design.baselines() for design in model.designs]
        self.add(self.estimates(parameter_stacks(model, uncertainty.parameters())))
        self._add_shares()
        if model.specific:  # refuses curves that cross
            uncertainty.averages(model.shape, model.columns, model.weight[None])
        if estimands and set(estimands) <= self.keys():
            return
        if model.treatment or model.target is not None:
            self.add(self.contrast(None, model.target))
        if model.at is not None:
            self.add(self.contrast(model.at, model.target))
        if model.empty:
            self.notes.append(f"No one is in category {', '.join(map(str, model.empty))}, so the model leaves it out.")

    def contrast(self, at: Mapping[str, Any] | None = None, target: Any = None) -> dict[str, Estimate]:
        """What the options ``at`` and ``target`` give, without fitting again."""
        found, (effect, suffix) = self.estimates(self.averages(at, target)), _words(at)
        name = f"category_{effect}" if self.model.treatment else f"probability{suffix}"
        for category in self.model.empty:
            found[f"{name}[{category}]"] = Estimate(math.nan, failure=FitError(f"category {category} is empty"))
        return found

    def averages(self, at: Mapping[str, Any] | None = None, target: Any = None) -> dict[str, Floats]:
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
            covariates = {name: variables[name] for name in model.predictors if name != model.treatment}
            variables = Variables(covariates, variables.rows).fixed(at)
        stacks = self._stacks(variables, shares[None], model.treatment, *_words(at))
        return {name: stack[:, 0] for name, stack in stacks.items()}

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Each row's probability of each category."""
        model = self.model
        rows, _, values = self._row_by_row(data, model.predictors, None)
        chances = values[:, -len(model.categories) :, 0]
        return pd.DataFrame(chances, rows, pd.Index(model.categories, name=model.outcome))

    def people(self, data: Any = None) -> pd.DataFrame:
        """For each row of the data, its predictions under both arms and their contrasts, with intervals."""
        treatment = self.model.treatment
        rows, names, values = self._row_by_row(data, [n for n in self.model.predictors if n != treatment], treatment)
        table = pd.DataFrame({"row": pd.Index(rows).to_flat_index().repeat(len(names)), "estimand": names * len(rows)})
        return table.assign(**dict(zip(("estimate", "se", "lower", "upper"), values.reshape(-1, 4).T, strict=True)))

    def _add_shares(self) -> None:
        slopes, (cuts, q, p, _, _) = self.model.slopes, self.model.shape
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

    def _row_by_row(self, data: Any, names: list[str], treatment: str | None) -> tuple[Any, list[str], Floats]:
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


def parameter_stacks(model: Model, stack: Floats) -> dict[str, Floats]:
    """The stack of each coefficient and threshold. A monotonic term has its whole effect, then each level's."""
    cuts, q, p, _, _ = model.shape.tolist()
    b, slopes, found = stack[:, cuts * q : cuts * q + p], model.slopes, {}
    for number, name in enumerate(slopes.names):
        columns = np.flatnonzero(slopes.source == number)
        totals = b[:, columns].cumsum(axis=1)
        found[name] = totals[:, -1]
        found |= {model.location[column]: totals[:, place] for place, column in enumerate(columns)}
    between = [f"{low}|{high}" for low, high in itertools.pairwise(model.categories)]
    for j, name in enumerate(model.specific, 1):
        found |= {f"{name}[{cut}]": -stack[:, k * q + j] for k, cut in enumerate(between)}
    found |= {f"log_scale[{name}]": stack[:, cuts * q + p + j] for j, name in enumerate(model.scale)}
    return found | {f"threshold[{cut}]": stack[:, k * q] for k, cut in enumerate(between)}


def _words(at: Any) -> tuple[str, str]:
    """How the names of effects, and of predictions, end."""
    return ("ate", "") if at is None else ("cate", "_at")
