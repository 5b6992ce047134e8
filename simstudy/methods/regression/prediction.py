"""Fits that predict numbers or classes, and how well they do."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.ranks import outranking, ranked
from simstudy.methods.regression.model import RegressionModel
from simstudy.methods.results import ModelFit
from simstudy.tables import Category, Variables, as_category


class PredictiveFit(ModelFit):
    """A subclass says what it predicts for the fitted rows (None) or for others."""

    report = "simstudy.methods.regression.report"

    def __init__(self, model: RegressionModel) -> None:
        super().__init__({}, model.notes)
        self.model = model
        if model.held_out is not None:
            self.not_resampled = "copies of one row would be both fitted and held out; leave out train"

    def predicted(self, variables: Variables | None) -> Floats:
        raise NotImplementedError

    def _predicted_for(self, data: Data | None) -> tuple[Floats, pd.Index]:
        variables, index = self.model.rows_of(data)
        return self.predicted(None if data is None else variables), index

    def _held_out(self) -> Floats:
        try:
            return self.predicted(self.model.held_out)
        except InputError as error:  # a random split can leave a rare category out
            raise FitError(f"the held-out rows cannot be predicted: {error}".rstrip(".?")) from None


class NumberFit(PredictiveFit):
    def predict(self, data: Data | None = None) -> pd.Series:
        """The predicted mean of each row.

        Parameters
        ----------
        data : DataFrame or mapping, optional
            New rows with the predictors. By default, the fitted rows.

        Returns
        -------
        Series
            On the scale of the formula's left side.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import confounded, ols
        >>> fit = ols(confounded(np.random.default_rng(1)).data, "y ~ treated + x1")
        >>> fit.predict({"treated": [0, 1], "x1": [0, 0]}).round(2).tolist()
        [-0.06, 1.45]
        """
        return pd.Series(*self._predicted_for(data), name=self.model.outcome_name)

    def add_test_error(self) -> None:
        if self.model.held_out is not None:
            errors = self._held_out() - self.model.numbers(self.model.held_out)
            mse = float(errors @ errors) / len(errors)
            self.add({"test_rmse": Estimate(mse**0.5), "test_mse": Estimate(mse)})


class ClassFit(PredictiveFit):
    """``predicted`` has a class in each row."""

    classes: Category

    def predict(self, data: Data | None = None) -> pd.Series:
        """The most probable class.

        Parameters
        ----------
        data : DataFrame or mapping, optional
            New rows with the predictors. By default, the fitted rows.

        Returns
        -------
        Series
            A class for each row. Of equally probable ones, the first.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import multinomial, rare_class
        >>> fit = multinomial(rare_class(np.random.default_rng(1)).data, "y ~ x + d", train="train")
        >>> fit.predict({"x": [-2, 2], "d": [1, 1]}).tolist()
        ['A', 'B']
        """
        chances, index = self._predicted_for(data)
        likeliest = Category(_likeliest(chances), self.classes.levels)
        return pd.Series(likeliest.to_pandas(), index, name=self.model.outcome_name)

    def probabilities(self, data: Data | None = None) -> pd.DataFrame:
        """Each row's probability of each class.

        Parameters
        ----------
        data : DataFrame or mapping, optional
            New rows with the predictors. By default, the fitted rows.

        Returns
        -------
        DataFrame
            A column for each class.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import multinomial, rare_class
        >>> fit = multinomial(rare_class(np.random.default_rng(1)).data, "y ~ x + d", train="train")
        >>> fit.probabilities({"x": [-2, 2], "d": [1, 1]}).round(2)
              A     B     C
        0  0.62  0.37  0.01
        1  0.05  0.74  0.21
        """
        chances, index = self._predicted_for(data)
        return pd.DataFrame(chances.T, index, list(self.classes.levels))

    def scored(self, held_out: bool = False) -> tuple[Category, Floats]:
        """The observed classes, and their probabilities. A class seen only in held-out rows has probability 0."""
        if not held_out:
            return self.classes, self.predicted(None)
        if self.model.held_out is None:
            raise InputError("No rows were held out. Give train= a column or a share.")
        seen, chances = as_category(self.model.outcome(self.model.held_out)).observed(), self._held_out()
        levels = list(dict.fromkeys([*self.classes.levels, *seen.levels]))
        return seen.recoded(levels, self.model.outcome_name), np.pad(chances, ((0, len(levels) - len(chances)), (0, 0)))

    def confusion(self, held_out: bool = False) -> pd.DataFrame:
        """The number of rows for each observed and predicted class.

        Parameters
        ----------
        held_out : bool
            Whether to use the rows that ``train`` held out, and not the fitted rows.

        Returns
        -------
        DataFrame
            The observed classes are its rows, and the predicted ones its columns.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import multinomial, rare_class
        >>> fit = multinomial(rare_class(np.random.default_rng(1)).data, "y ~ x + d", train="train")
        >>> fit.confusion(held_out=True)
        predicted    A    B  C
        observed
        A          238  190  0
        B          164  331  0
        C           29   47  1
        """
        observed, chances = self.scored(held_out)
        axes = (pd.Index(observed.levels, name=name) for name in ("observed", "predicted"))
        return pd.DataFrame(_confusion(observed, chances), *axes)

    def add_accuracy(self, estimands: Sequence[str] | None) -> None:
        if estimands and set(estimands) <= self.keys():
            return
        for held_out in [False] if self.model.held_out is None else [False, True]:
            observed, chances = self.scored(held_out)
            table = _confusion(observed, chances)
            found = accuracy(table, observed.levels) | areas_under_roc(observed, chances)
            prefix = "test_" if held_out else ""
            self.add({prefix + name: Estimate(float(value)) for name, value in found.items()})
            counts = (", ".join(map(str, row)) for row in table.tolist())
            rows = "; ".join(f"{level}: {text}" for level, text in zip(observed.levels, counts, strict=True))
            self.notes.append(f"{'Held-out' if held_out else 'Fitted'} rows of each class, by predicted class. {rows}.")


def _likeliest(chances: Floats) -> Integers:
    """The first of equals. A pass for each class is several times as fast as argmax across them."""
    best = np.zeros(chances.shape[1], np.int64)
    highest = chances[0]
    for k in range(1, len(chances)):
        best += (chances[k] > highest) * (k - best)
        highest = np.maximum(highest, chances[k])
    return best


def _confusion(observed: Category, chances: Floats) -> Integers:
    size = len(observed.levels)
    return np.bincount(observed.codes * size + _likeliest(chances), minlength=size**2).reshape(size, size)


def accuracy(confusion: Integers, levels: Sequence[Hashable]) -> dict[str, float]:
    """A class that is never observed has no recall, and one that is never predicted has no precision."""
    right = np.diag(confusion)
    found = {"accuracy": right.sum() / confusion.sum()}
    for name, totals in (("recall", confusion.sum(axis=1)), ("precision", confusion.sum(axis=0))):
        found |= {f"{name}[{level}]": right[k] / totals[k] for k, level in enumerate(levels) if totals[k]}
    return found


def areas_under_roc(observed: Category, chances: Floats) -> dict[str, float]:
    """Each class against the rest; the plain and weighted means of those; and Hand & Till's (2001) mean over pairs."""
    counts = observed.counts()
    seen = np.flatnonzero(counts)
    sizes = counts[counts > 0]
    if len(seen) < 2:
        return {}
    members = {k: np.flatnonzero(observed.codes == k) for k in seen.tolist()}

    def against_each(k: int) -> list[float]:
        own = ranked(chances[k].take(members[k]))
        return [0.0 if j == k else outranking(own, ranked(chances[k].take(rows))) for j, rows in members.items()]

    if len(counts) == 2:
        return {"auc": against_each(1)[0]}
    pairs = np.array(list(map(against_each, members)))
    each = pairs @ sizes / (sizes.sum() - sizes)
    found = {f"auc[{observed.levels[k]}]": area for k, area in zip(seen, each, strict=True)}
    hand_till = pairs.sum() / (pairs.size - len(pairs))
    return found | {"auc_mean": each.mean(), "auc_weighted": each @ sizes / sizes.sum(), "auc_hand_till": hand_till}
