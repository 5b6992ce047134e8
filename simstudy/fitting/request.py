"""Estimators and their options, checked against each other before anything is fitted."""

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import MAY_BE_MISSING, Estimators, InputError, Role, nearest
from simstudy.study.config import load_group
from simstudy.study.functions import ExternalFunction, as_function
from simstudy.study.signature import SUPPLIED_TO_ESTIMATORS, Signature, conform
from simstudy.study.targets import Importer

# fit applies these to the table itself, so that they serve every estimator.
OWN_OPTIONS = ("weights", "cluster", "treated", "categorical", "bootstrap", "level", "seed", "workers", "sheet")
# And these, unless an estimator has an option of that name for a purpose of its own.
READING_OPTIONS = ("order", "codes", "case", "missing", "encoding", "sep", "decimal")
# The types that are checked here. The other options are checked by the code that uses them.
_OWN_TYPES: dict[str, object] = {
    "level": Annotated[float, Gt(0), Lt(1)],
    "bootstrap": Annotated[int, Ge(0), Le(1_000_000)],
    "seed": Annotated[int, Ge(0)],
    "case": Literal["merge", "keep"],
    **dict.fromkeys(("treated", "categorical", "codes"), list[str]),
    **dict.fromkeys(("weights", "cluster", "encoding", "sep", "decimal"), str),
}
# What an option without an annotated role is taken for, by its name.
_USUAL_ROLES = {
    **dict.fromkeys(("outcome", "covariates"), Role.ANY),
    **dict.fromkeys(("assigned", "received", "treatment"), Role.ARM),
}


@dataclass(frozen=True)
class Method:
    name: str
    function: Callable[..., object]
    signature: Signature
    options: dict[str, object]  # those that make it a variant

    def role(self, option: str) -> Role | None:
        return self._annotated_role(option) or _USUAL_ROLES.get(option)

    def is_annotated(self, option: str) -> bool:
        return self._annotated_role(option) is not None

    @property
    def declares_roles(self) -> bool:
        return any(map(self.is_annotated, self.signature.defaults))

    @property
    def codes_arms_itself(self) -> bool:
        """Then it gets the arms' labels, for its report, and is told which means 1."""
        return "treated" in self.signature.defaults and self.declares_roles

    @property
    def keeps_labels(self) -> bool:
        """R's models code factors and logical values themselves, and its users compare with labels."""
        return isinstance(self.function, ExternalFunction)

    @property
    def takes_weights_itself(self) -> bool:
        """They may then be sampling weights. Counts of people are expanded for it."""
        return "weights" in self.signature.defaults and self.role("weights") is not Role.COUNTS

    def has_choices(self, option: str) -> bool:
        return typing.get_origin(self._type(option)) is Literal

    def is_textual(self, option: str) -> bool:
        return self._type(option) in (str, str | None) or type(self.signature.defaults.get(option)) is str

    def tolerates_missing(self, options: Mapping[str, Any]) -> set[str]:
        """The columns in which it deals with missing values itself."""
        marked = [key for key, kind in self.signature.annotations.items() if MAY_BE_MISSING in typing.get_args(kind)]
        return {options[key] for key in marked if key in options}

    def wants_list(self, option: str) -> bool:
        annotation = self._type(option)
        kinds = [typing.get_origin(kind) or kind for kind in (annotation, *typing.get_args(annotation))]
        has_list_default = isinstance(self.signature.defaults.get(option), list | tuple)
        return option == "covariates" or has_list_default or any(kind in (list, Sequence) for kind in kinds)

    def _type(self, option: str) -> Any:
        annotation = self.signature.annotations.get(option)
        return typing.get_args(annotation)[0] if typing.get_origin(annotation) is Annotated else annotation

    def _annotated_role(self, option: str) -> Role | None:
        parts = [self.signature.annotations.get(option)]
        for part in parts:  # grows, for Annotated[str, Role.ARM] | None
            if isinstance(part, Role):
                return part
            parts += typing.get_args(part)
        return None


def is_for_the_reader(option: str, methods: list[Method]) -> bool:
    claimed = (option in method.signature.defaults and method.role(option) is not Role.ORDER for method in methods)
    return option in READING_OPTIONS and not any(claimed)


def read_methods(estimators: Estimators) -> list[Method]:
    """From functions, bundled names and ``module.function`` names, or from a mapping of labels to those."""
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        names = list(map(_name_of, listed))
        if len(set(names)) < len(names) or not names:
            raise InputError("fit needs one or more estimators, each with a name of its own.")
        estimators = dict(zip(names, listed, strict=True))
    methods = []
    importer = Importer(None)
    for name, entry in estimators.items():
        is_bundled = isinstance(entry, str) and "." not in entry
        section = load_group("estimators", str(entry))[str(entry)] if is_bundled else entry
        function, options = importer.split(section, name)
        signature = as_function(function).signature(f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS)
        method = Method(name, function, signature, options)
        if is_bundled:  # the columns in its config are the bundled scenario's
            method = replace(method, options={key: value for key, value in options.items() if not method.role(key)})
        methods.append(method)
    return methods


def _name_of(estimator: object) -> str:
    if isinstance(estimator, str):
        return estimator.rpartition("::" if "::" in estimator else ".")[2]
    return str(getattr(estimator, "__name__", "estimator"))


def options_for(method: Method, options: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in options.items() if method.signature.takes(key)}
    own = {key: [value] if isinstance(value, str) and method.wants_list(key) else value for key, value in own.items()}
    if fixed := own.keys() & method.options.keys():
        raise InputError(f"{method.name} fixes {min(fixed)} itself.")
    try:
        return {key: method.signature.check(key, value, "") for key, value in (own | method.options).items()}
    except InputError as error:
        raise InputError(f"For {method.name}, {error}") from None


def split_options(methods: list[Method], options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that ``fit`` applies itself, and those for the estimators. None may be unknown or lacking."""
    keys = [key for key in (*OWN_OPTIONS, *READING_OPTIONS) if key in OWN_OPTIONS or is_for_the_reader(key, methods)]
    own = {key: conform(options[key], _OWN_TYPES.get(key), key) for key in keys if options.get(key) is not None}
    # An estimator that asks for an order also gets it, since only it knows which numbers are its outcome.
    shared = [key for key in READING_OPTIONS if any(method.role(key) is Role.ORDER for method in methods)]
    others = {key: value for key, value in options.items() if key not in keys or key in shared}
    for key in others:
        if not any(method.signature.takes(key) for method in methods):
            known = [name for method in methods for name in method.signature.defaults]
            hint = nearest(key, [*known, *OWN_OPTIONS, *READING_OPTIONS])
            raise InputError(f"No estimator here has the option '{key}'. {hint}")
    for method in methods:
        given = [*others, *own.keys() & {"weights", "cluster"}, *method.options]
        method.signature.require(given, f"For {method.name}, ")
    return {"level": 0.95, "seed": 1} | own, others
