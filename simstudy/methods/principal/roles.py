"""What the pack's estimators share: the options that name a trial's columns, and the result."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated

from numpy.typing import ArrayLike

from simstudy.contract import Fit, InputError, Role, block_of_one, listed
from simstudy.methods.parameters import Arm, Counts, Identifier, Number, Predictors
from simstudy.methods.principal.trial import Trial, Trials, read_trials
from simstudy.methods.results import ModelFit

_PARAMETERS = "Parameters\n----------\n"
_ROLE_HELP = {
    "data": "A data frame, or any mapping of columns. Rows that lack a value in a column that is used are dropped.",
    "outcome": "The column of the outcome Y.",
    "assigned": "The column of the random assignment Z, as 0 and 1 or as two labels.",
    "received": "The column of the treatment received S, as 0 and 1 or as two labels.",
    "covariates": "The columns of the baseline covariates X, each a number or a category.",
    "treated": "The labels that mean treatment in ``assigned`` and ``received``, where that is not plain.",
    "weights": "A column that counts the people for whom each row stands.",
    "cluster": "A column that identifies clusters, for cluster-robust SEs.",
}


class TrialFit(ModelFit):
    """A trial's estimates by estimand, with its notes, its figures and the sections of its report.

    ``plot`` draws ``"overlap"``, the principal scores and the balance that they achieve; ``"er_sensitivity"``, the
    CACE against the assumed NACE; and ``"pi_sensitivity"``, the CACE against the assumed deviation from principal
    ignorability. The last two take ``level``. All describe the trial, and use each method's default options.

    Parameters
    ----------
    fit
        The estimates and their notes.
    estimator
        The estimator's name.
    read
        Reads the trial again when a figure or a section needs it. It is None if ``received`` is unknown.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import principal, wald
    >>> fit = wald(principal(np.random.default_rng(1)).data, covariates=["x"])
    >>> fit.plot("pi_sensitivity").axes[0].get_ylabel()
    'CACE'
    """

    report = "simstudy.methods.principal.trial_report"

    def __init__(self, fit: Fit, estimator: str, read: Callable[[], Trials] | None) -> None:
        self.update(fit)
        vars(self).update(vars(fit))  # Reading the notes would run the fit's checks.
        self.estimator = estimator
        self.read = read

    def trial(self) -> Trial:
        """Read the trial that was fitted."""
        if self.read is None:
            raise InputError("A trial's figures need to know who took the treatment. Name that column with received=.")
        return self.read().trial()


def with_roles(
    *, block: bool = False, needs_received: bool = True, without: Collection[str] = ()
) -> Callable[[Callable[..., Fit]], Callable[..., TrialFit]]:
    """Make an estimator of a function of a :class:`Trial`. The column roles join its signature and its docstring.

    Parameters
    ----------
    block
        Whether the function takes a whole block, as :class:`Trials`.
    needs_received
        Whether it must know who took the treatment.
    without
        Roles to leave out of the signature, so that ``fit`` keeps them for the estimators that use them.
    """

    def decorate(function: Callable[..., Fit]) -> Callable[..., TrialFit]:
        def estimator(
            data: Mapping[str, ArrayLike],
            outcome: Number = "y",
            assigned: Arm = "z",
            received: Arm = "s",
            covariates: Predictors = (),
            *,
            treated: Sequence[str] = (),
            weights: Counts = None,
            cluster: Identifier = None,
            **options: object,
        ) -> TrialFit:
            offer_only = not needs_received and (received is None or (received == "s" and "s" not in data))
            names = {"outcome": outcome, "assigned": assigned, "received": assigned if offer_only else received}
            columns = data if block else block_of_one(data)
            read = functools.partial(read_trials, columns, names, listed(covariates), treated, weights, cluster)
            trials = read()
            fit = function(trials if block else trials.trial(), **options)
            if trials.notes:  # Reading a fit's notes runs its checks, which a study has no use for.
                fit.notes += trials.notes
            return TrialFit(fit, function.__name__, None if offer_only else read)

        shared = inspect.signature(estimator).parameters
        roles = {name: shared[name] for name in _ROLE_HELP if name not in without}
        if not needs_received:
            roles["received"] = roles["received"].replace(default=None, annotation=Annotated[str | None, Role.ARM])
        _, *own = inspect.signature(function).parameters.values()
        parameters = [*roles.values(), *(option.replace(kind=option.KEYWORD_ONLY) for option in own)]
        functools.update_wrapper(estimator, function)
        estimator.__signature__ = inspect.Signature(parameters, return_annotation=TrialFit)  # type: ignore[attr-defined]
        estimator.__doc__ = _with_role_help(inspect.getdoc(function) or "", roles)
        return estimator

    return decorate


def _with_role_help(docstring: str, roles: Collection[str]) -> str:
    if _PARAMETERS not in docstring:
        docstring = docstring.replace("Returns\n-------\n", f"{_PARAMETERS}\nReturns\n-------\n")
    return docstring.replace(_PARAMETERS, _PARAMETERS + "".join(f"{name}\n    {_ROLE_HELP[name]}\n" for name in roles))
