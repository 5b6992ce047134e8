"""What a user wrote, and what a caller asks of it."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.contract import InputError

Start = Mapping[str, Any]
Starts = Start | Sequence[Start] | Callable[..., Start | Sequence[Start]]
Bounds = Mapping[str, tuple[float | None, float | None]]


@dataclass(slots=True)
class Request:
    """The options that every such estimator has."""

    cluster: str | None = None
    weights: str | None = None
    sampling_weights: str | None = None
    se: str = "sandwich"
    limits: str = "wald"
    level: float = 0.95
    estimands: Collection[str] | None = None

    def __post_init__(self) -> None:
        if self.se not in ("sandwich", "information"):
            raise InputError(f"se must be sandwich or information, not {self.se}.")
        if self.limits not in ("wald", "profile"):
            raise InputError(f"limits must be wald or profile, not {self.limits}.")
        if (self.cluster or self.sampling_weights) and (self.se != "sandwich" or self.limits != "wald"):
            raise InputError("With cluster= or sampling_weights=, only the sandwich and its Wald limits are valid.")


@dataclass(frozen=True, eq=False)
class Definition:
    """It holds no compiled code, so that it can be pickled, and a study's key for it never changes with use."""

    function: Callable[..., object]
    is_likelihood: bool
    start: Starts
    bounds: Bounds
    estimands: Callable[..., Mapping[str, object]] | None

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", "The function"))

    @property
    def estimands_take_data(self) -> bool:
        """Whether their second argument is the data, as against an option."""
        if self.estimands is None:
            return False
        rest = list(inspect.signature(self.estimands).parameters.values())[1:]
        is_positional = bool(rest) and rest[0].kind is not inspect.Parameter.KEYWORD_ONLY
        return is_positional and rest[0].name not in _keywords(self.function, 2)

    def keywords(self) -> dict[str, inspect.Parameter]:
        """The user's own options. The three functions share those that have one name."""
        if len(inspect.signature(self.function).parameters) < 2:
            raise InputError(f"{self.name} must take the parameters and then the data, as in f(p, data).")
        return {name: keyword for named in reversed(self._keywords_of_each()) for name, keyword in named.items()}

    def options_of_each(self, given: Mapping[str, object]) -> list[dict[str, object]]:
        """For the function, for ``start`` and for ``estimands``."""
        options = {name: given.get(name, keyword.default) for name, keyword in self.keywords().items()}
        for name, value in options.items():
            if value is inspect.Parameter.empty:
                raise InputError(f"{self.name} needs a value for {name}.")
        return [{name: options[name] for name in named} for named in self._keywords_of_each()]

    def _keywords_of_each(self) -> list[dict[str, inspect.Parameter]]:
        return [
            _keywords(self.function, 2),
            _keywords(self.start, 1) if callable(self.start) else {},
            _keywords(self.estimands, 1 + self.estimands_take_data) if self.estimands else {},
        ]


def _keywords(function: Callable[..., object], positional: int) -> dict[str, inspect.Parameter]:
    rest = list(inspect.signature(function, eval_str=True).parameters.values())[positional:]
    named = [keyword for keyword in rest if keyword.kind not in (keyword.VAR_KEYWORD, keyword.VAR_POSITIONAL)]
    return {keyword.name: keyword.replace(kind=keyword.KEYWORD_ONLY) for keyword in named}
