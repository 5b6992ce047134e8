"""The values of a formula's factors, such as ``age``, ``log(income)`` or ``C(grade)``, for any rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.methods.formulas.parsing import Factor
from simstudy.tables import Category, Orders, Variables, as_category, read_column

# Those of formulaic's transforms that treat each row by itself, once they have seen the data.
_TRANSFORMS = (
    "np",
    "log",
    "log2",
    "log10",
    "exp",
    "I",
    "Q",
    "center",
    "scale",
    "standardize",
    "poly",
    "bs",
    "cr",
    "cc",
)


@dataclass(frozen=True)
class Monotonic:
    category: Category

    def __getitem__(self, rows: Any) -> "Monotonic":
        return Monotonic(self.category[rows])


class Factors:
    """Transforms such as ``scale(x)`` keep what they learnt from the data that this was made with."""

    def __init__(self, variables: Variables, orders: Orders | None = None) -> None:
        """``mo()`` is allowed if there are ``orders``."""
        self.variables, self.orders = variables, orders
        self.fitted: dict[Factor, Any] = {}
        self.learnt: dict[str, Any] = {}
        self.row_wise: set[Factor] = set()

    def __getitem__(self, factor: Factor) -> Any:
        """A vector, a matrix with a row for each of the data's, a Category or a Monotonic."""
        if factor not in self.fitted:
            self.fitted[factor] = self._evaluate(factor, self.variables)
        return self.fitted[factor]

    def at(self, factor: Factor, variables: Variables) -> Any:
        """For other rows."""
        fitted = self[factor]
        if factor.is_code and factor not in self.row_wise:
            for row in ([0], [-1]):
                if not _same(self._evaluate(factor, self.variables.take(row)), fitted[row]):
                    raise InputError(
                        f"'{factor.text}' depends on the other rows, so it has no value for new ones. "
                        "Use center() or scale(), or compute it beforehand."
                    )
            self.row_wise.add(factor)
        return self._evaluate(factor, variables)

    def _evaluate(self, factor: Factor, variables: Variables) -> Any:
        value = self._run(factor, variables) if factor.is_code else variables[factor.text]
        if isinstance(value, np.ndarray) and not np.isfinite(value).all():
            wrong = np.count_nonzero(~np.isfinite(value))
            raise FitError(f"'{factor.text}' is infinite or undefined in {wrong:,} row(s)")
        return value

    def _run(self, factor: Factor, variables: Variables) -> Any:
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.layered_mapping import LayeredMapping
        from formulaic.utils.stateful_transforms import stateful_eval

        def category(column: Any, baseline: Any = None) -> Category:
            found = as_category(read_column(column, factor.text, True))
            # Other rows are recoded to the fitted levels, and need not hold the baseline.
            return (
                found
                if baseline is None or variables is not self.variables
                else found.starting_at(baseline, factor.text)
            )

        def monotonic(column: Any) -> Monotonic:
            if self.orders is None:
                raise InputError("mo() serves only in the formula of a cumulative link model.")
            return Monotonic(self.orders.apply(read_column(column, factor.text), factor.variables[0], is_outcome=False))

        functions = {name: TRANSFORMS[name] for name in _TRANSFORMS}
        functions |= {"sqrt": np.sqrt, "C": category, "factor": category, "mo": monotonic}
        functions["Treatment"] = lambda reference: reference
        columns = {name: variables[name] for name in factor.variables}
        columns = {name: c.to_pandas() if isinstance(c, Category) else c for name, c in columns.items()}
        try:
            with np.errstate(all="ignore"):
                names = LayeredMapping(LayeredMapping(columns, name="data"), functions)
                value = stateful_eval(factor.text, names, None, self.learnt, None)
        except InputError:
            raise
        except (NameError, TypeError, ValueError, AttributeError, KeyError, RuntimeError) as error:
            hint = " A power is x**2." if "^" in factor.text else ""
            raise InputError(
                f"Cannot compute '{factor.text}': {str(error).splitlines()[0].rstrip('.')}.{hint}"
            ) from None
        if isinstance(value, Category | Monotonic):
            return value
        value = getattr(value, "__wrapped__", value)
        value = np.column_stack(list(value.values())) if isinstance(value, dict) else value
        if np.ndim(value) == 0 or len(value) != len(variables):
            raise InputError(f"'{factor.text}' must have one value for each row.")
        return np.asarray(value, float) if np.ndim(value) == 2 else read_column(value, factor.text)


def _same(one: Any, other: Any) -> bool:
    one, other = (getattr(value, "category", value) for value in (one, other))
    if isinstance(one, Category):
        return bool(one.levels[one.codes[0]] == other.levels[other.codes[0]])
    return bool(np.allclose(one, other, rtol=1e-9, atol=1e-12 * np.abs(other).max()))
