"""What the fitted models of the packs have in common."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from simstudy.contract import Estimate, Fit, InputError, Section, nearest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ModelFit(Fit):
    """The result of every bundled pack's models: estimates by estimand, with figures and sections of a report.

    A subclass sets ``report`` to the name of a module that has ``FIGURES``, which maps each kind of figure to a
    function of the fit, and ``sections(fit, level)``. That module is imported only when one of them is asked for,
    so a study never loads Matplotlib for it.
    """

    report: str

    def add(self, estimates: Mapping[str, Estimate | float]) -> None:
        """Add estimates, none of which may have the name of one that is there."""
        if repeated := estimates.keys() & self.keys():
            name = min(repeated)
            raise InputError(f"A term is called '{name}', which is also the name of a result. Rename that column.")
        self.update(estimates)

    def plot(self, kind: str, **options: object) -> "Figure":
        """Draw one of the fit's figures.

        Parameters
        ----------
        kind
            The figure's name. The help of the fit's class or estimator lists them.
        **options
            That figure's options.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which ``savefig`` writes to a file.

        Examples
        --------
        >>> from simstudy.methods.regression import ols
        >>> fit = ols({"y": [1.0, 3.0, 2.0, 5.0], "x": [1, 2, 3, 4]}, "y ~ x")
        >>> fit.plot("residuals").axes[0].get_ylabel()
        'Residual'
        """
        from simstudy import style

        figures = importlib.import_module(self.report).FIGURES
        if kind not in figures:
            raise InputError(f"This fit has no figure '{kind}'. {nearest(kind, figures)}")
        with style.look():
            return figures[kind](self, **options)

    def sections(self, level: float) -> list[Section]:
        """List the parts that this fit adds to a report with intervals at this confidence level."""
        found: list[Section] = importlib.import_module(self.report).sections(self, level)
        return found
