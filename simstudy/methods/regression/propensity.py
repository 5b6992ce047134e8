"""Propensity scores, and the overlap and balance that weights on them reach."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError, Role, listed
from simstudy.methods.formulas.design import DesignMatrix
from simstudy.methods.formulas.factors import Factors
from simstudy.methods.formulas.parsing import column_factor
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.logistic import logistic_coefficients
from simstudy.methods.numerics.regression import Logit, Scaling, full_rank_gram
from simstudy.methods.results import ModelFit
from simstudy.tables import Category, read_columns

IMBALANCE = 0.1
_CERTAIN = 1e-6


class Scored:
    """Observational data, with each row's fitted chance of treatment."""

    def __init__(
        self,
        data: Any,
        outcome: str,
        treatment: str,
        covariates: Any,
        treated: Any,
        categorical: Any,
        keep_missing: bool,
    ) -> None:
        self.outcome, self.treatment, self.covariates = outcome, treatment, list(dict.fromkeys(listed(covariates)))
        if not self.covariates or {outcome, treatment} & set(self.covariates):
            raise InputError("covariates must name the confounders, and neither the outcome nor the treatment.")
        roles = dict.fromkeys([outcome, *self.covariates], Role.FORMULA) | {treatment: Role.ARM}
        self.variables = variables = read_columns(
            data, roles, incomplete=[outcome] if keep_missing else [], treated=treated, categorical=categorical
        )
        self.y, self.treated, self.notes = variables[outcome], variables.indicator(treatment), list(variables.notes)
        if isinstance(self.y, Category):
            self.y = self.y.as_numbers(outcome)
        if self.treated.all() or not self.treated.any():
            raise FitError(f"there are no {'controls' if self.treated.all() else 'treated rows'}")
        design = DesignMatrix(Factors(variables), ((), *((column_factor(name),) for name in self.covariates)))
        self.logit = self._fit(Scaling(design.matrix(), True).design, design.names)
        self.score = self.logit.probability.round(10)  # so that scores which are equal in theory tie

    def _fit(self, design: Floats, names: list[str]) -> Logit:
        """Separation that only rules some controls out does no harm to the effect on the treated."""
        full_rank_gram(design, None, names)
        beta, converged = logistic_coefficients(design, 1.0 * self.treated)
        # Term by term, since a matrix product can give equal rows different last bits.
        logit = Logit(design, np.ones(len(self.y), bool), 1.0 * self.treated, sum(map(np.multiply, beta, design)))
        if not converged:
            if (
                logit.probability.max() > 1 - _CERTAIN
                or np.abs(design @ (self.treated - logit.probability)).max() > 1e-3
            ):
                name = names[1 + np.abs(beta[1:]).argmax()]
                raise FitError(
                    f"the covariates separate the arms: some treated rows have no comparable control (see '{name}')"
                )
            alone = np.count_nonzero(logit.probability < _CERTAIN)
            self.notes.append(f"{alone:,} control(s) are unlike any treated row, and have a score of 0.")
        return logit


class PropensityFit(ModelFit):
    report = "simstudy.methods.regression.propensity_report"

    def __init__(
        self, scored: Scored, att: Estimate, weight: Floats, notes: list[str], estimands: Sequence[str] | None
    ) -> None:
        super().__init__({"att": att}, [*scored.notes, *notes])
        self.scored, self.weight, self.pair = scored, weight, np.zeros(len(weight), np.int64)
        if estimands and set(estimands) <= self.keys():
            return
        treated, score, controls = scored.treated, scored.score, weight[~scored.treated]
        low, high = score[~treated].min(), score[~treated].max()
        found: dict[str, Any] = {
            "treated_used": np.count_nonzero(weight[treated]),
            "controls_used": np.count_nonzero(controls),
        }
        found["effective_controls"] = controls.sum() ** 2 / (controls @ controls)
        found["treated_outside_support"] = outside = np.count_nonzero((score[treated] < low) | (score[treated] > high))
        differences = self._differences()
        for place, when in enumerate(("before", "after")):
            found |= {f"smd_{when}[{name}]": pair[place] for name, pair in differences.items()}
        self.add({name: Estimate(float(value)) for name, value in found.items()})
        self.notes.append(
            f"Scores run from {score[treated].min():.3g} to {score[treated].max():.3g} among the {treated.sum():,} "
            f"treated, and from {low:.3g} to {high:.3g} among the {len(controls):,} controls. "
            f"{outside:,} treated row(s) lie outside the controls' range."
        )
        poor = [f"{name} ({after:.2f})" for name, (_, after) in differences.items() if abs(after) > IMBALANCE]
        self.notes.append(
            f"Balance is poor, so the effect may be confounded. "
            f"Standardised differences above {IMBALANCE}: {', '.join(poor)}."
            if poor
            else f"Balance is good: no standardised difference is above {IMBALANCE}."
        )

    def balance(self) -> pd.DataFrame:
        """Standardised mean differences, treated less controls."""
        return pd.DataFrame(self._differences(), ["before", "after"]).T.rename_axis("covariate")

    def rows(self) -> pd.DataFrame:
        """Each row's score and weight, and its pair if rows are paired."""
        scored = self.scored
        table = pd.DataFrame(
            {"treated": scored.treated, "score": scored.score, "weight": self.weight}, scored.variables.labels()
        )
        return table.assign(pair=pd.arrays.IntegerArray(self.pair, self.pair == 0)) if self.pair.any() else table

    def pairs(self) -> pd.DataFrame:
        """Numbered by the treated row's place in the data."""
        if not self.pair.any():
            raise InputError("These weights make no pairs. For 1:1 matching use rule=matchit or rule=random.")
        rows = self.rows().pipe(_flat_index).dropna().rename_axis("row").reset_index().set_index("pair").sort_index()
        treated, controls = (rows.loc[rows["treated"] == arm, ["row", "score"]] for arm in (True, False))
        return treated.add_prefix("treated_").join(controls.add_prefix("control_"))

    def _differences(self) -> dict[str, list[float]]:
        """In SDs of all the treated, or of everyone if that is 0. An indicator's SD is √(p(1 − p)). As MatchIt."""
        scored, treated = self.scored, self.scored.treated
        columns = {"score": scored.score}
        for name in scored.covariates:
            if isinstance(values := scored.variables[name], Category):
                values = values.observed()
                columns |= {f"{name}[{level}]": values.codes == k for k, level in enumerate(values.levels)}
            else:
                columns["score (the column)" if name == "score" else name] = values
        rows, found = np.flatnonzero(treated), {}
        in_treated = self.weight.take(rows).sum()
        signed = self.weight * np.where(treated, 1 / in_treated, 1 / (in_treated - self.weight.sum()))
        for name, column in columns.items():
            own = column.take(rows)
            (low, high), total = (own.min(), own.max()), own.sum()
            is_indicator = ((own == low) | (own == high)).all()
            sd = own.std(ddof=int(not is_indicator)) if low < high else column.std() or 1.0
            before = total / len(own) - (column.sum() - total) / (len(column) - len(own))
            found[name] = [before / sd, column @ signed / sd]
        return found


def _flat_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.to_flat_index())
