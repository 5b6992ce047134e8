"""The effect on the treated by matching or weighting on the propensity score, with overlap and balance."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from simstudy.contract import MAY_BE_MISSING, Estimate, FitError, InputError, Role, listed
from simstudy.methods.formulas.design import DesignMatrix
from simstudy.methods.formulas.factors import Factors
from simstudy.methods.formulas.parsing import Data, column_factor
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers
from simstudy.methods.numerics.logistic import logistic_coefficients
from simstudy.methods.numerics.matching import Neighbours, greedy_pairs
from simstudy.methods.numerics.regression import Errors, LeastSquares, Logit, Scaling, estimate, full_rank_gram
from simstudy.methods.parameters import Arm, Number, Predictors
from simstudy.methods.results import ModelFit
from simstudy.tables import Category, read_columns

IMBALANCE = 0.1
_CERTAIN = 1e-6
_VARIANCE_NEIGHBOURS = 4


class PropensityScores:
    """Observational data, with each row's fitted chance of treatment."""

    def __init__(
        self,
        data: Data,
        outcome: str,
        treatment: str,
        covariates: Sequence[str],
        treated: Sequence[str],
        categorical: Sequence[str],
        keep_missing: bool,
    ) -> None:
        self.outcome = outcome
        self.treatment = treatment
        self.covariates = list(dict.fromkeys(listed(covariates)))
        if not self.covariates or {outcome, treatment} & set(self.covariates):
            raise InputError("covariates must name the confounders, and neither the outcome nor the treatment.")
        roles = dict.fromkeys([outcome, *self.covariates], Role.FORMULA) | {treatment: Role.ARM}
        self.variables = variables = read_columns(
            data, roles, incomplete=[outcome] if keep_missing else [], treated=treated, categorical=categorical
        )
        self.y = variables[outcome]
        self.treated = variables.indicator(treatment)
        self.notes = list(variables.notes)
        if isinstance(self.y, Category):
            self.y = self.y.as_numbers(outcome)
        if self.treated.all() or not self.treated.any():
            raise FitError(f"there are no {'controls' if self.treated.all() else 'treated rows'}")
        design = DesignMatrix(Factors(variables), ((), *((column_factor(name),) for name in self.covariates)))
        self.logit = self._fit(Scaling(design.matrix(), True).design, design.names)
        self.score = self.logit.probability.round(10)  # Scores that are equal in theory then tie.

    def _fit(self, design: Floats, names: list[str]) -> Logit:
        """Separation that only rules some controls out does no harm to the effect on the treated."""
        full_rank_gram(design, None, names)
        beta, converged = logistic_coefficients(design, 1.0 * self.treated)
        # Term by term, since a matrix product can give equal rows different last bits.
        logit = Logit(design, np.ones(len(self.y), bool), 1.0 * self.treated, sum(map(np.multiply, beta, design)))
        if not converged:
            gradient = design @ (self.treated - logit.probability)
            if logit.probability.max() > 1 - _CERTAIN or np.abs(gradient).max() > 1e-3:
                reason = f"some treated rows have no comparable control (see '{names[1 + np.abs(beta[1:]).argmax()]}')"
                raise FitError(f"the covariates separate the arms: {reason}")
            alone = np.count_nonzero(logit.probability < _CERTAIN)
            self.notes.append(f"{alone:,} control(s) are unlike any treated row, and have a score of 0.")
        return logit


class PropensityFit(ModelFit):
    """The result of :func:`ps_matching` or :func:`ps_weighting`.

    Beside ``att`` it holds ``treated_used``, ``controls_used``, ``effective_controls``, ``treated_outside_support``,
    and the standardised differences ``smd_before[covariate]`` and ``smd_after[covariate]``. ``plot`` draws
    ``overlap``, ``balance`` and ``outcome``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded, ps_matching
    >>> data = confounded(np.random.default_rng(1)).data
    >>> fit = ps_matching(data, "y", "treated", ["x1", "x2"], rule="matchit")
    >>> list(fit.pairs())
    ['treated_row', 'treated_score', 'control_row', 'control_score']
    """

    report = "simstudy.methods.regression.propensity_report"

    def __init__(
        self, scored: PropensityScores, att: Estimate, weight: Floats, notes: list[str], estimands: Sequence[str] | None
    ) -> None:
        super().__init__({"att": att}, [*scored.notes, *notes])
        self.scored = scored
        self.weight = weight
        self.pair = np.zeros(len(weight), np.int64)
        if estimands and set(estimands) <= self.keys():
            return
        treated = scored.treated
        score = scored.score
        controls = weight[~scored.treated]
        low, high = score[~treated].min(), score[~treated].max()
        found: dict[str, float | np.integer] = {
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
        if poor:
            listing = f"Standardised differences above {IMBALANCE}: {', '.join(poor)}."
            self.notes.append(f"Balance is poor, so the effect may be confounded. {listing}")
        else:
            self.notes.append(f"Balance is good: no standardised difference is above {IMBALANCE}.")

    def balance(self) -> pd.DataFrame:
        """Standardised mean differences, treated less controls.

        Returns
        -------
        DataFrame
            The columns ``before`` and ``after``, with a row for the score and for each covariate.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import confounded, ps_matching
        >>> fit = ps_matching(confounded(np.random.default_rng(1)).data, "y", "treated", ["x1", "x2"], "matchit")
        >>> fit.balance().round(2)
                   before  after
        covariate
        score        0.53   0.01
        x1           0.34  -0.03
        x2           0.52   0.03
        """
        return pd.DataFrame(self._differences(), ["before", "after"]).T.rename_axis("covariate")

    def rows(self) -> pd.DataFrame:
        """Each row's score and weight, and its pair if rows are paired.

        Returns
        -------
        DataFrame
            The columns ``treated``, ``score``, ``weight`` and perhaps ``pair``.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import confounded, ps_matching
        >>> fit = ps_matching(confounded(np.random.default_rng(1)).data, "y", "treated", ["x1", "x2"], "matchit")
        >>> fit.rows().head(2).round(2)
           treated  score  weight  pair
        0     True   0.14     1.0     1
        1    False   0.22     0.0  <NA>
        """
        columns = {"treated": self.scored.treated, "score": self.scored.score, "weight": self.weight}
        table = pd.DataFrame(columns, self.scored.variables.labels())
        return table.assign(pair=pd.arrays.IntegerArray(self.pair, self.pair == 0)) if self.pair.any() else table

    def pairs(self) -> pd.DataFrame:
        """The matched pairs, numbered by the treated row's place in the data.

        Returns
        -------
        DataFrame
            The row and the score of each pair's treated member and of its control.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import confounded, ps_matching
        >>> fit = ps_matching(confounded(np.random.default_rng(1)).data, "y", "treated", ["x1", "x2"], "matchit")
        >>> fit.pairs().head(2).round(2)
              treated_row  treated_score  control_row  control_score
        pair
        1               0           0.14          132           0.14
        2              27           0.15          467           0.15
        """
        if not self.pair.any():
            raise InputError("These weights make no pairs. For 1:1 matching use rule=matchit or rule=random.")
        rows = self.rows().dropna()
        rows = rows.set_axis(rows.index.to_flat_index()).reset_index(names="row").set_index("pair").sort_index()
        treated, controls = (rows.loc[rows["treated"] == arm, ["row", "score"]] for arm in (True, False))
        return treated.add_prefix("treated_").join(controls.add_prefix("control_"))

    def _differences(self) -> dict[str, list[float]]:
        """In SDs of all the treated, or of everyone if that is 0. An indicator's SD is √(p(1 − p)). As MatchIt."""
        scored = self.scored
        treated = self.scored.treated
        columns = {"score": scored.score}
        for name in scored.covariates:
            if isinstance(values := scored.variables[name], Category):
                values = values.observed()
                columns |= {f"{name}[{level}]": values.codes == k for k, level in enumerate(values.levels)}
            else:
                columns["score (the column)" if name == "score" else name] = values
        rows = np.flatnonzero(treated)
        found = {}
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


def ps_matching(
    data: Data,
    outcome: Annotated[str, Role.NUMBER, MAY_BE_MISSING],
    treatment: Arm,
    covariates: Predictors,
    rule: Literal["average", "matchit", "random"] = "average",
    standard_error: Literal["auto", "pooled", "ols"] = "auto",
    *,
    treated: Sequence[str] = (),
    categorical: Sequence[str] = (),
    rng: np.random.Generator | None = None,
    estimands: Sequence[str] | None = None,
) -> PropensityFit:
    """The effect on the treated, by nearest-neighbour matching on a logistic propensity score.

    The estimate is the mean, over the treated rows, of the outcome less that of the matched controls.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    outcome : str
        The numeric outcome.
    treatment : str
        The column of the two arms.
    covariates : sequence of str
        The confounders, which enter a logit of treatment as main effects.
    rule : {"average", "matchit", "random"}
        ``average`` takes the mean of the nearest controls, with replacement and with all ties, so row order plays no
        part. ``matchit`` is MatchIt's greedy 1:1 rule, in which ties go by row order and rows that lack only the
        outcome are matched too. ``random`` is 1:1 with ties broken by chance.
    standard_error : {"auto", "pooled", "ols"}
        For ``average``, Abadie and Imbens's with a variance for each control, or one for all rows if ``pooled``.
        For pairs, that of their differences, or the unpaired one if ``ols``.
    treated : sequence of str
        The label that means treated, if the treatment is not coded 0 and 1.
    categorical : sequence of str
        Numeric columns to treat as categories.
    rng : numpy.random.Generator, optional
        Breaks ties if the rule is ``random``. By default it has a fixed seed.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    PropensityFit
        ``att``, and the measures of overlap and balance that :class:`PropensityFit` lists.

    References
    ----------
    Abadie & Imbens (2006). Large sample properties of matching estimators for average treatment effects.
    Econometrica 74, 235-267.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded, ps_matching
    >>> data = confounded(np.random.default_rng(1)).data
    >>> fit = ps_matching(data, "y", "treated", ["x1", "x2"])
    >>> round(fit["att"].value, 2), round(fit["att"].se, 2)
    (1.08, 0.14)
    """
    if rule not in ("average", "matchit", "random") or standard_error not in ("auto", "pooled", "ols"):
        raise InputError("rule must be average, matchit or random, and standard_error auto, pooled or ols.")
    if rule == "average" and standard_error == "ols":
        raise InputError("standard_error=ols needs pairs: add rule=matchit or rule=random.")
    if rule != "average" and standard_error == "pooled":
        raise InputError("standard_error=pooled is for rule=average.")
    scored = PropensityScores(
        data, outcome, treatment, covariates, treated, categorical, keep_missing=rule == "matchit"
    )
    if rule == "average":
        spread = "one residual variance" if standard_error == "pooled" else "unequal variances"
        notes = [f"Nearest neighbours with replacement, ties averaged; the Abadie-Imbens SE, with {spread}."]
        fit = PropensityFit(scored, *_with_replacement(scored, standard_error == "pooled"), notes, estimands)
    else:
        tie_breaker = (rng or np.random.default_rng(1)) if rule == "random" else None
        fit = _paired(scored, tie_breaker, standard_error, estimands)
    fit.not_resampled = "the bootstrap is not valid for matching (Abadie & Imbens 2008); use ps_weighting"
    return fit


def _with_replacement(scored: PropensityScores, pooled: bool) -> tuple[Estimate, Floats]:
    """Abadie & Imbens's (2006) variance, with the score taken as known.

    It is [Σ_i (d_i − effect)² + Σ_j (K_j² − Σ_i w_ij²)·σ_j²]/n², over the n treated rows i with the matched
    differences d, and the controls j. Control j has the weight w_ij for row i, and K_j in all.
    """
    treated = scored.treated
    y = scored.y - scored.y.mean()
    matches = Neighbours(scored.score[treated], scored.score[~treated], 1)
    own = y[treated]
    if len(own) < 2:
        raise FitError("one treated row gives no SE")
    means = matches.means(y[~treated])
    effect = (own - means).mean()
    reuse = matches.weights()
    weight = 1.0 * treated
    scatter = ((own - means - effect) ** 2).sum()
    weight[~treated] = reuse
    if pooled:
        residual = (scatter + (matches.means(y[~treated] ** 2) - means**2).sum()) / (2 * len(own))
        total = scatter + residual * (reuse @ reuse - matches.share.sum())
        return Estimate(float(effect), math.sqrt(total) / len(own)), weight
    variances = _local_variances(scored.score[~treated], y[~treated], reuse > 0)
    scatter *= len(own) / (len(own) - 1)
    from_reuse = max(reuse**2 @ variances - matches.share @ matches.means(variances), 0.0)
    # These are Satterthwaite's degrees of freedom. Neighbourhoods overlap, so each reused control counts for only one.
    parts = reuse * np.maximum(reuse - 1, 0) * variances
    total = scatter + from_reuse
    noise = scatter**2 / (len(own) - 1) + parts @ parts
    df = float(total**2 / noise) if noise > 0 else None
    return Estimate(float(effect), math.sqrt(total) / len(own), df), weight


def _local_variances(score: Floats, outcome: Floats, wanted: Booleans) -> Floats:
    """For each wanted control, the outcome's variance over it and the controls nearest to it. The others get 0."""
    if len(score) < 2:
        raise FitError("one control gives no SE")
    near = Neighbours(score[wanted], score, _VARIANCE_NEIGHBOURS + 1)
    centred = outcome - outcome.mean()
    sizes, variances = np.empty(len(near.turn)), np.zeros(len(score))
    sizes[near.turn] = near.stop - near.start
    variances[wanted] = np.maximum(near.means(centred**2) - near.means(centred) ** 2, 0) * sizes / (sizes - 1)
    return variances


def _paired(
    scored: PropensityScores, rng: np.random.Generator | None, kind: str, estimands: Sequence[str] | None
) -> PropensityFit:
    order: Integers = np.arange(len(scored.y)) if rng is None else rng.permutation(len(scored.y))
    rows, controls = (order[side] for side in greedy_pairs(scored.score[order], scored.treated[order]))
    rows, controls = np.sort(rows), controls[rows.argsort()]
    pair = np.zeros(len(order), np.int64)
    pair[rows] = pair[controls] = np.arange(1, len(rows) + 1)
    used = (pair > 0) & ~np.isnan(scored.y)
    differences = scored.y[rows] - scored.y[controls]
    differences = differences[~np.isnan(differences)]
    if (complete := len(differences)) < 2:
        raise FitError("fewer than two pairs have both outcomes")
    if kind == "ols":
        regression = LeastSquares(np.array([np.ones(used.sum()), scored.treated[used]]), ["1", scored.treatment])
        value, residuals = regression.fit(scored.y[used])
        variance = Errors(regression, "classical").covariance(residuals, residuals)[1, 1]
        att = Estimate(value, math.sqrt(variance), regression.residual_df)
    else:
        att = Estimate(float(differences.mean()), math.sqrt(differences.var(ddof=1) / complete), complete - 1)
    described = "paired" if kind == "auto" else "unpaired least-squares"
    notes = [f"{len(rows):,} pairs, without replacement; the {described} SE."]
    if missing := np.count_nonzero(np.isnan(scored.y)):
        broken = len(rows) - complete
        notes.append(f"{missing:,} row(s) with no outcome took part in the matching; {broken:,} pair(s) lack one.")
    if unmatched := scored.treated.sum() - len(rows):
        notes.append(
            f"The controls ran out: {unmatched:,} treated row(s) are unmatched, "
            "so this is not the effect on all the treated."
        )
    if ties := len(scored.score) - len(np.unique(scored.score)):
        notes.append(f"{ties:,} scores repeat another, so the result depends on {'the seed' if rng else 'row order'}.")
    fit = PropensityFit(scored, att, (pair > 0).astype(float), notes, estimands)
    fit.pair = pair
    return fit


def ps_weighting(
    data: Data,
    outcome: Number,
    treatment: Arm,
    covariates: Predictors,
    known_weights: bool = False,
    *,
    treated: Sequence[str] = (),
    categorical: Sequence[str] = (),
    estimands: Sequence[str] | None = None,
) -> PropensityFit:
    """The effect on the treated, with each control weighed by its odds of treatment.

    The estimate is the treated rows' mean less Σ w·y / Σ w over the controls, where w = e/(1 − e) and e is the score.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    outcome : str
        The numeric outcome.
    treatment : str
        The column of the two arms.
    covariates : sequence of str
        The confounders, which enter a logit of treatment as main effects.
    known_weights : bool
        Whether the SE takes the weights as known, which is plain HC0. By default it stacks the logit's equations with
        those of the means.
    treated : sequence of str
        The label that means treated, if the treatment is not coded 0 and 1.
    categorical : sequence of str
        Numeric columns to treat as categories.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    PropensityFit
        ``att``, and the measures of overlap and balance that :class:`PropensityFit` lists.

    References
    ----------
    Hirano, Imbens & Ridder (2003). Efficient estimation of average treatment effects using the estimated propensity
    score. Econometrica 71, 1161-1189.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded, ps_weighting
    >>> data = confounded(np.random.default_rng(1)).data
    >>> fit = ps_weighting(data, "y", "treated", ["x1", "x2"])
    >>> round(fit["att"].value, 2), round(fit["att"].se, 2)
    (1.04, 0.1)
    """
    scored = PropensityScores(data, outcome, treatment, covariates, treated, categorical, keep_missing=False)
    arm = scored.treated.astype(np.int64)
    weight = np.exp(scored.logit.log_odds * ~scored.treated)
    totals = np.bincount(arm, weight)
    means = np.bincount(arm, weight * scored.y) / totals
    influence = (scored.y - means.take(arm)) * weight * ([-1, 1] / totals).take(arm)
    if not known_weights:
        # A control's weight is the exponential of its log odds, so it is its own derivative.
        influence += scored.logit.influence(influence * ~scored.treated)
    notes = [f"Controls are weighed by their odds; the {'HC0' if known_weights else 'stacked sandwich'} SE."]
    return PropensityFit(scored, estimate(means[1] - means[0], influence, None), weight, notes, estimands)
