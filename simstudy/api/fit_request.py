"""Estimators and their options, checked against each other before anything is fitted."""

import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.contract import MAY_BE_MISSING, InputError, nearest
from simstudy.study.build import SUPPLIED_TO_ESTIMATORS
from simstudy.study.config import load_group
from simstudy.study.signature import Signature, read_signature
from simstudy.study.targets import Importer

# fit applies these to the table itself, so that they serve every estimator.
OWN_OPTIONS = ("weights", "cluster", "treated", "categorical", "bootstrap", "level", "seed", "workers", "sheet")
# The roles of design.md: an option with one of these names must name columns.
ROLES = ("outcome", "assigned", "received", "covariates")


@dataclass(frozen=True)
class Method:
    name: str
    function: Any
    signature: Signature
    options: dict[str, Any]  # those that make it a variant

    def takes(self, option: str) -> bool:
        return self.signature.takes(option)

    def is_textual(self, option: str) -> bool:
        annotation = self.signature.annotations.get(option)
        annotation = typing.get_args(annotation)[0] if typing.get_origin(annotation) is typing.Annotated else annotation
        return annotation in (str, str | None) or type(self.signature.defaults.get(option)) is str

    def tolerates_missing(self, options: Mapping[str, Any]) -> set[str]:
        """The columns in which it deals with missing values itself."""
        marked = [key for key, kind in self.signature.annotations.items() if MAY_BE_MISSING in typing.get_args(kind)]
        return {options[key] for key in marked if key in options}

    def wants_list(self, option: str) -> bool:
        annotation = self.signature.annotations.get(option)
        kinds = [typing.get_origin(kind) or kind for kind in (annotation, *typing.get_args(annotation))]
        default = self.signature.defaults.get(option)
        return (
            option == "covariates"
            or isinstance(default, list | tuple)
            or any(kind in (list, Sequence) for kind in kinds)
        )


def read_methods(estimators: Any) -> list[Method]:
    """From functions, bundled names and ``module.function`` names, or from a mapping of labels to those."""
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        names = [e.rpartition(".")[2] if isinstance(e, str) else getattr(e, "__name__", "estimator") for e in listed]
        if len(set(names)) < len(names) or not names:
            raise InputError("fit needs one or more estimators, each with a name of its own.")
        estimators = dict(zip(names, listed, strict=True))
    methods, importer = [], Importer(None)
    for name, entry in estimators.items():
        if isinstance(entry, str) and "." not in entry:
            # A bundled config's roles are the bundled scenario's.
            entry = {key: value for key, value in load_group("estimators", entry)[entry].items() if key not in ROLES}
        function, options = importer.split(entry, name)
        methods.append(
            Method(name, function, read_signature(function, f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS), options)
        )
    return methods


def options_for(method: Method, options: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in options.items() if method.takes(key)}
    own = {key: [value] if isinstance(value, str) and method.wants_list(key) else value for key, value in own.items()}
    for key in own.keys() & method.options.keys():
        raise InputError(f"{method.name} fixes {key} itself.")
    try:
        checked = {key: method.signature.check(key, value, "") for key, value in (own | method.options).items()}
        method.signature.require(checked, "")
    except InputError as error:
        raise InputError(f"For {method.name}, {error}") from None
    return checked


def refuse_unknown(methods: list[Method], options: Mapping[str, Any]) -> None:
    for key in options:
        if not any(method.takes(key) for method in methods):
            known = [name for method in methods for name in method.signature.defaults]
            raise InputError(
                f"No estimator here has the option '{key}'. {nearest(key, dict.fromkeys([*known, *OWN_OPTIONS]))}"
            )
