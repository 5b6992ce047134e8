"""What the fitted models of the packs have in common."""

import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from simstudy.contract import Estimate, Fit, InputError, Section, nearest


class ModelFit(Fit):
    """A fit with figures and a report. Those are in the module ``report``, as ``FIGURES`` and ``sections``.

    It is imported by name, so that a study neither loads it nor recomputes when it changes.
    """

    report: str

    def add(self, estimates: Mapping[str, Any]) -> None:
        for name in estimates.keys() & self.keys():
            raise InputError(f"A term is called '{name}', which is also the name of a result. Rename that column.")
        self.update(estimates)

    def add_coefficients(self, names: Iterable[str], values: Any, errors: Any, df: float | None = None) -> None:
        rows = zip(names, values.tolist(), errors.tolist(), strict=True)
        self.add({name: Estimate(value, se if se == se else None, df) for name, value, se in rows})

    def plot(self, kind: str, **options: Any) -> Any:
        """One of the fit's figures, as a Matplotlib figure."""
        from simstudy import style

        figures = importlib.import_module(self.report).FIGURES
        if kind not in figures:
            raise InputError(f"This fit has no figure '{kind}'. {nearest(kind, figures)}")
        with style.look():
            return figures[kind](self, **options)

    def sections(self, level: float) -> list[Section]:
        found: list[Section] = importlib.import_module(self.report).sections(self, level)
        return found


def reads(reader: Callable[..., Any], **fixed: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an estimator of a function of what ``reader`` makes of the data. It has the options of both."""
    shared = {name: option for name, option in inspect.signature(reader).parameters.items() if name not in fixed}

    def decorate(function: Callable[..., Any]) -> Any:
        _, *own = inspect.signature(function).parameters.values()
        own_names = frozenset(option.name for option in own)

        @functools.wraps(function)
        def estimator(*arguments: Any, **options: Any) -> Any:
            own_options = {name: options.pop(name) for name in own_names & options.keys()}
            return function(reader(*arguments, **options, **fixed), **own_options)

        keywords = [option.replace(kind=option.KEYWORD_ONLY) for option in own]
        estimator.__signature__ = inspect.Signature([*shared.values(), *keywords])  # type: ignore[attr-defined]
        return estimator

    return decorate
